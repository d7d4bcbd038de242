// The loops of a product of a matrix and a few vectors, for a matrix whose rows are dense.
#include "compiler/cpu/matvec.h"

#include "compiler/cpu/kernel.h"

// Some rows and some vectors, whose sums are in registers: by row, then by vector, then by matrix.
typedef struct group {
  const cpu_matvec *p;
  ll_value first_row, slot;  // The second counts within a vector of rows.
  ll_value first_vector;
  ll_function *runs;  // For each vector, the function with its buffers.
} group;

static size_t sum_count(const cpu_matvec *p) {
  return (size_t)p->rows * (size_t)p->vectors * p->stage->accumulators.count;
}

// Vectors past the last one repeat it.
static void bind_vector(const cpu_matvec *p, ll_scope *s, ll_value number) {
  int64_t count = p->vector_loops.tile_points;
  if (count % p->vectors) number = ll_min(s->f, number, ll_index(s->f, count - 1));
  ll_bind_flat(s, p->vector_loops.loops, p->vector_loops.count, number);
}

static void multiply(const group *g, const cpu_weights *w, const ll_scope *block, const ll_scope *at, ll_value step,
                     int offset, ll_value *sums) {
  const cpu_matvec *p = g->p;
  ll_function *f = at->f;
  size_t count = p->stage->accumulators.count, width = (size_t)p->vectors * count;
  ll_value *factors = TD_NEW(f->arena, ll_value, width), weights[KIR_MAX_MATRICES];
  for (int v = 0; v < p->vectors; v++) {
    ll_scope s = cpu_scope_at(p, block, at);
    s.f = &g->runs[v];
    bind_vector(p, &s, ll_offset(f, g->first_vector, v));
    for (size_t i = 0; i < count; i++)
      factors[(size_t)v * count + i] = cpu_match_lanes(w, ll_emit_lanes(&s, p->form.vectors[i]));
  }
  for (int row = 0; row < p->rows; row++) {
    cpu_emit_weights(w, row, at, step, offset, weights);
    for (size_t i = 0; i < width; i++, sums++) {
      ll_value next = LL_CALL(f, "llvm.fmuladd", weights[i % count], factors[i], *sums);
      *sums = at->mask ? LLVMBuildSelect(f->builder, at->mask, next, *sums, "") : next;
    }
  }
}

// Writes out `count` steps of the dense loop.
static void take_steps(const group *g, const cpu_weights *w, const ll_scope *block, ll_value step, int count,
                       ll_value *sums) {
  const cpu_matvec *p = g->p;
  ll_function *f = block->f;
  cpu_prefetch_weights(w, step, count);
  for (int offset = 0; offset < count; offset += p->lanes) {
    ll_value mask = count - offset < p->lanes ? ll_lanes_below(f, p->lanes, ll_index(f, count - offset)) : NULL;
    ll_scope at = *block;
    ll_bind_lanes(&at, p->form.dense_loop, ll_offset(f, step, offset), p->lanes, mask);
    for (int64_t field = 0; field < p->unpacking.tile_points; field++) {
      ll_bind_flat(&at, p->unpacking.loops, p->unpacking.count, ll_index(f, field));
      multiply(g, w, block, &at, step, offset, sums);
    }
  }
}

static void multiply_block(ll_scope *s, const ll_walk *walk) {
  const group *g = walk->context;
  const cpu_matvec *p = g->p;
  ll_function *f = s->f;
  ll_value place = p->blocks.count ? ll_scale_add(f, g->slot, p->block_room, ll_position_in_tile(s, walk)) : NULL;
  cpu_weights w = cpu_enter_block(p, s, g->first_row, place);
  int stride = p->unpacking.count ? p->lanes : 2 * p->lanes;
  int64_t extent = p->stage->loops[p->form.dense_loop].extent;
  int64_t looped =
      extent > 2 * (int64_t)stride || extent * p->rows > 16 * (int64_t)p->lanes ? extent / stride * stride : 0;
  if (looped) {
    ll_region steps = ll_begin_loop(f, ll_index(f, 0), walk->carried, walk->carried_count);
    take_steps(g, &w, s, steps.counter, stride, walk->carried);
    ll_end_loop(f, &steps, stride, ll_index(f, looped));
  }
  if (looped < extent) take_steps(g, &w, s, ll_index(f, looped), (int)(extent - looped), walk->carried);
}

// For ll_fold_queue. There is one for each vector, and within that for each matrix.
static ll_value queue_at(const cpu_matvec *p, ll_function *f, ll_value queue, ll_value place) {
  return ll_address(f, TD_F32, f->scratch, ll_scale_add(f, queue, 2 * (int64_t)p->lanes * p->lanes, place));
}

// Fills the queues with the partial sums of one vector of rows.
static void sum_rows(group g, const ll_scope *s) {
  const cpu_matvec *p = g.p;
  ll_function *f = s->f;
  size_t count = p->stage->accumulators.count, width = (size_t)p->vectors * count;
  ll_region groups = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  g.slot = groups.counter;
  g.first_row = ll_scale_add(f, g.slot, 1, g.first_row);
  ll_scope inner = ll_inner_scope(s);
  ll_walk walk = ll_enter_tile(&inner, &p->blocks, NULL);
  walk.carried_count = sum_count(p);
  walk.carried = TD_NEW(f->arena, ll_value, walk.carried_count);
  ll_value *starts = ll_start_accumulators(&inner, p->lanes);
  for (size_t i = 0; i < walk.carried_count; i++) walk.carried[i] = starts[i % count];
  walk.body = multiply_block;
  walk.context = &g;
  ll_emit_walk(&inner, &walk);
  ll_value first = queue_at(p, f, ll_index(f, 0), ll_scale_add(f, g.slot, p->lanes, ll_index(f, 0)));
  for (size_t i = 0; i < walk.carried_count; i++) {
    int64_t place = (int64_t)(i % width * 2 * (size_t)p->lanes + i / width) * p->lanes;
    ll_store(f, TD_F32, walk.carried[i], ll_address(f, TD_F32, first, ll_index(f, place)), NULL);
  }
  ll_end_loop(f, &groups, p->rows, ll_index(f, p->lanes));
}

// `skipped` rows of the queues lie before those of the scope. It is NULL for none.
static void store_results(const group *g, const ll_scope *s, ll_value skipped) {
  const cpu_matvec *p = g->p;
  ll_function *f = s->f;
  ll_value end = p->serves_runs
                     ? cpu_count_runs(f)
                     : ll_min(f, ll_index(f, p->vectors),
                              ll_scale_add(f, g->first_vector, -1, ll_index(f, p->vector_loops.tile_points)));
  ll_region vectors = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_value totals[KIR_MAX_MATRICES];
  int64_t count = (int64_t)p->stage->accumulators.count;
  for (int64_t i = 0; i < count; i++) {
    ll_value queue = queue_at(p, f, ll_scale_add(f, vectors.counter, count, ll_index(f, i)), ll_index(f, 0));
    totals[i] = ll_fold_queue(f, TD_OP_ADD, TD_F32, p->lanes, queue);
    if (!skipped) continue;
    ll_store(f, TD_F32, totals[i], queue, NULL);
    totals[i] = ll_load(f, TD_F32, p->lanes, ll_address(f, TD_F32, queue, skipped), NULL);
  }
  ll_scope result = ll_inner_scope(s);
  ll_function run = p->serves_runs ? cpu_enter_run(f, vectors.counter) : *f;
  result.f = &run;
  bind_vector(p, &result, ll_scale_add(f, vectors.counter, 1, g->first_vector));
  ll_bind_accumulators(&result, KIR_REDUCED, totals);
  ll_emit_stores(&result);
  ll_end_loop(f, &vectors, 1, end);
}

// A short last vector of rows starts early, so that all its rows exist.
static void multiply_rows(ll_scope *s, const ll_walk *walk) {
  const cpu_matvec *p = walk->context;
  ll_function *f = s->f;
  int64_t extent = p->stage->loops[p->form.row_loop].extent;
  group g = {p, s->counters[p->form.row_loop], .runs = TD_NEW(f->arena, ll_function, (size_t)p->vectors)};
  ll_value skipped = NULL;
  if (extent % p->lanes) {
    g.first_row = ll_min(f, g.first_row, ll_index(f, extent - p->lanes));
    skipped = ll_scale_add(f, g.first_row, -1, s->counters[p->form.row_loop]);
  }
  for (int v = 0; v < p->vectors; v++) g.runs[v] = p->serves_runs ? cpu_enter_run(f, ll_index(f, v)) : *f;
  ll_scope scalars = ll_inner_scope(s);
  scalars.vector_loop = LL_NO_LOOP;
  scalars.lanes = 1;
  scalars.mask = NULL;
  cpu_emit_block_values(p, &scalars, g.first_row);
  cpu_emit_table_constants(p, &scalars);
  ll_region vectors = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  g.first_vector = p->vector_loops.tile_points > p->vectors ? vectors.counter : ll_index(f, 0);
  sum_rows(g, &scalars);
  store_results(&g, s, skipped);
  ll_end_loop(f, &vectors, p->vectors, ll_index(f, p->vector_loops.tile_points));
}

static void emit_tile(ll_scope *s, const void *plan, ll_value tile, ll_value pass) {
  (void)pass;
  const cpu_matvec *p = plan;
  ll_walk walk = ll_enter_tile(s, &p->parallel, tile);
  walk.lanes = p->lanes;
  walk.keeps_lanes = walk.masks_all = true;
  walk.body = multiply_rows;
  walk.context = (void *)p;
  ll_emit_walk(s, &walk);
}

cpu_schedule cpu_schedule_matvec(const td_target *target, const kir_stage *stage, bool is_alone) {
  cpu_matvec *p = TD_NEW(stage->arena, cpu_matvec, 2), *shared = p + 1;
  *p = cpu_plan_matvec(target, stage, is_alone, false);
  cpu_schedule schedule = {stage,
                           p->parallel.tile_count,
                           p->scratch_bytes,
                           emit_tile,
                           p,
                           .writes_in_order = true,
                           .cost = cpu_matvec_cost(target, p)};
  // Runs gain by widening a weight once for all. One of f32 they simply find in the cache.
  if (!is_alone || p->vector_loops.count || p->form.weight_bits >= 32) return schedule;
  *shared = cpu_plan_matvec(target, stage, is_alone, true);
  schedule.shared_plan = shared;
  schedule.scratch_bytes = shared->scratch_bytes;
  for (size_t i = 0; i < p->matrix_nodes.count; i++) {
    const kir_node *node = p->matrix_nodes.items[i];
    if (node->kind == KIR_LOAD) TD_PUSH(stage->arena, &schedule.shared_buffers, node->buffer);
  }
  return schedule;
}
