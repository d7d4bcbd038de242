// A sum of products without the tensor cores, in square tiles. For each few steps, a block computes both factors into
// shared memory, and each thread adds to a small square of sums in registers. The factors are any expressions, so a
// convolution needs no patch matrix.
#include <stdlib.h>

#include "compiler/cuda/block.h"
#include "compiler/kernel/analysis.h"
#include "compiler/plan/gpu_splits.h"

enum {
  SIDE = TD_GPU_TILE_SIDE,
  DEPTH = 16,
  OWN = 4,                                    // The side of a thread's square.
  PIECES = SIDE * DEPTH / GPU_BLOCK_THREADS,  // What a thread computes of each factor.
  PITCH = SIDE + OWN,                         // Keeps vectors aligned, and spreads a step's stores over the banks.
};

// The rows, or the columns.
typedef struct side {
  const kir_node *factor;
  ll_tiling loops;
  ll_value origin;
  int64_t offset;  // In shared memory.
  ll_value values[PIECES], slots[PIECES];
} side;

typedef struct product {
  td_type type;
  side rows, columns;
  ll_tiling steps;
  ll_value shared, thread;
} product;

static bool runs_along(const kir_node *node, size_t loop, bool *seen) {
  if (seen[node->id]) return false;
  seen[node->id] = true;
  if (node->kind == KIR_LOAD) return llabs(kir_factor(node->operands[0], loop)) == 1;
  for (size_t i = 0; i < node->count; i++) {
    if (runs_along(node->operands[i], loop, seen)) return true;
  }
  return false;
}

// Points past the side's end repeat its last; their sums are not stored. Steps past the end are zero.
static void compute_factor(const ll_scope *outer, const product *p, side *which, ll_value first_step) {
  ll_function *f = outer->f;
  bool steps_are_dense =
      runs_along(which->factor, outer->stage->loop_count - 1, TD_NEW(f->arena, bool, outer->stage->node_count));
  int64_t width = steps_are_dense ? DEPTH : SIDE;
  ll_value fast = LLVMBuildURem(f->builder, p->thread, ll_index(f, width), "");
  ll_value first_slow = LLVMBuildUDiv(f->builder, p->thread, ll_index(f, width), "");
  for (int64_t i = 0; i < PIECES; i++) {
    ll_value slow = ll_offset(f, first_slow, i * GPU_BLOCK_THREADS / width);
    ll_value step = steps_are_dense ? fast : slow, point = steps_are_dense ? slow : fast;
    ll_value whole_step = ll_scale_add(f, step, 1, first_step);
    ll_scope s = ll_inner_scope(outer);
    ll_bind_flat(&s, which->loops.loops, which->loops.count,
                 ll_min(f, ll_scale_add(f, point, 1, which->origin), ll_index(f, which->loops.tile_points - 1)));
    ll_bind_flat(&s, p->steps.loops, p->steps.count, ll_min(f, whole_step, ll_index(f, p->steps.tile_points - 1)));
    ll_value value = ll_emit(&s, which->factor);
    which->values[i] = LLVMBuildSelect(f->builder, ll_less(f, whole_step, ll_index(f, p->steps.tile_points)), value,
                                       LLVMConstNull(LLVMTypeOf(value)), "");
    which->slots[i] = ll_offset(f, ll_scale_add(f, step, PITCH, point), which->offset);
  }
}

static void share_factor(ll_function *f, const product *p, const side *which) {
  for (int i = 0; i < PIECES; i++) gpu_store_shared(f, p->type, which->values[i], p->shared, which->slots[i]);
}

static void multiply(ll_function *f, const product *p, ll_value row, ll_value column, ll_value *sums) {
  ll_region steps = ll_begin_loop(f, ll_index(f, 0), sums, OWN);
  ll_value a = gpu_load_shared(f, p->type, OWN, p->shared,
                               ll_offset(f, ll_scale_add(f, steps.counter, PITCH, row), p->rows.offset));
  ll_value b = gpu_load_shared(f, p->type, OWN, p->shared,
                               ll_offset(f, ll_scale_add(f, steps.counter, PITCH, column), p->columns.offset));
  for (int i = 0; i < OWN; i++) {
    sums[i] = ll_binary(f, TD_OP_ADD, p->type, ll_binary(f, TD_OP_MULTIPLY, p->type, ll_pick_lanes(f, a, OWN, i, 0), b),
                        sums[i]);
  }
  ll_end_loop(f, &steps, 1, ll_index(f, DEPTH));
}

// The sums go through shared memory, so that the rest of the stage is emitted once and its stores are coalesced.
static void finish(const ll_scope *outer, const product *p) {
  ll_function *f = outer->f;
  ll_region pieces = ll_begin_loop(f, p->thread, NULL, 0);
  ll_value row = ll_scale_add(f, LLVMBuildUDiv(f->builder, pieces.counter, ll_index(f, SIDE), ""), 1, p->rows.origin);
  ll_value column =
      ll_scale_add(f, LLVMBuildURem(f->builder, pieces.counter, ll_index(f, SIDE), ""), 1, p->columns.origin);
  ll_value inside = ll_less(f, row, ll_index(f, p->rows.loops.tile_points));
  ll_region exists = ll_begin_if(
      f, LLVMBuildAnd(f->builder, inside, ll_less(f, column, ll_index(f, p->columns.loops.tile_points)), ""), NULL, 0);
  ll_scope s = ll_inner_scope(outer);
  ll_bind_flat(&s, p->rows.loops.loops, p->rows.loops.count, row);
  ll_bind_flat(&s, p->columns.loops.loops, p->columns.loops.count, column);
  ll_value sum = gpu_load_shared(f, p->type, 1, p->shared, pieces.counter);
  ll_bind_accumulators(&s, KIR_REDUCED, &sum);
  ll_emit_stores(&s);
  ll_end_if(f, &exists);
  ll_end_loop(f, &pieces, GPU_BLOCK_THREADS, ll_index(f, SIDE * SIDE));
}

gpu_launch gpu_emit_product(ll_scope *s, const gpu_place *place) {
  ll_function *f = s->f;
  const kir_stage *stage = s->stage;
  td_gpu_tiling tiling = td_gpu_tile_product(f->target, stage);
  if (!tiling.count) return (gpu_launch){0};
  kir_contraction c = tiling.product;
  product p = {stage->accumulators.items[0].term->type,
               {c.a, ll_order_loops(stage, c.rows, LL_NO_LOOP)},
               {c.b, ll_order_loops(stage, c.columns, LL_NO_LOOP), .offset = DEPTH * PITCH},
               ll_order_loops(stage, c.summed, LL_NO_LOOP),
               .thread = place->thread};
  p.shared = gpu_shared_array(f, SIDE * SIDE * (int64_t)td_type_size(p.type));
  ll_tiling batch = ll_order_loops(stage, c.batch | c.broadcast, LL_NO_LOOP);
  ll_value number = ll_take_range(f, place->block, p.columns.loops.tile_points, SIDE, &p.columns.origin, NULL);
  ll_bind_flat(s, batch.loops, batch.count,
               ll_take_range(f, number, p.rows.loops.tile_points, SIDE, &p.rows.origin, NULL));
  ll_value row = NULL, column = NULL, sums[OWN];
  ll_take_range(f, ll_take_range(f, place->thread, SIDE, OWN, &column, NULL), SIDE, OWN, &row, NULL);
  for (int i = 0; i < OWN; i++) sums[i] = LLVMConstNull(ll_type(f, p.type, OWN));

  // A turn multiplies what the one before it shared, while its own loads are on their way.
  ll_region blocks = ll_begin_loop(f, ll_index(f, 0), sums, OWN);
  compute_factor(s, &p, &p.rows, blocks.counter);
  compute_factor(s, &p, &p.columns, blocks.counter);
  ll_region later = ll_begin_if(f, LLVMBuildIsNotNull(f->builder, blocks.counter, ""), sums, OWN);
  multiply(f, &p, row, column, sums);
  ll_end_if(f, &later);
  gpu_barrier(f);
  share_factor(f, &p, &p.rows);
  share_factor(f, &p, &p.columns);
  gpu_barrier(f);
  ll_end_loop(f, &blocks, DEPTH, ll_index(f, p.steps.tile_points));
  multiply(f, &p, row, column, sums);
  gpu_barrier(f);

  for (int i = 0; i < OWN; i++)
    gpu_store_shared(f, p.type, sums[i], p.shared, ll_scale_add(f, ll_offset(f, row, i), SIDE, column));
  gpu_barrier(f);
  finish(s, &p);
  return (gpu_launch){(int64_t)tiling.count, 1};
}
