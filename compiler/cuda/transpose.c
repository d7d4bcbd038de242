// A stage that reads along one loop and writes along another. A block takes a square of the two: it loads the square
// along the first into shared memory, and computes and stores along the second.
#include "compiler/cuda/block.h"
#include "compiler/kernel/analysis.h"

enum {
  SIDE = GPU_WARP,
  PITCH = SIDE + 1,  // So that a column touches every bank.
  POINTS = SIDE * SIDE / GPU_BLOCK_THREADS,
};

typedef struct transpose {
  kir_transpose transpose;
  ll_value squares[KIR_MAX_TRANSPOSED_LOADS];
  ll_value read_origin, write_origin;
} transpose;

// One of a thread's points of the square.
typedef struct point {
  ll_scope s;
  ll_value exists, slot;
} point;

// A warp takes a row of the square, first along the loop that is read and then along the one that is written.
static point find_point(const ll_scope *outer, const transpose *t, ll_value thread, int64_t number, bool is_reading) {
  ll_function *f = outer->f;
  ll_value lane = LLVMBuildURem(f->builder, thread, ll_index(f, SIDE), "");
  ll_value row = ll_offset(f, LLVMBuildUDiv(f->builder, thread, ll_index(f, SIDE), ""), number * SIDE / POINTS);
  ll_value read = is_reading ? lane : row, write = is_reading ? row : lane;
  point p = {ll_inner_scope(outer), .slot = ll_scale_add(f, write, PITCH, read)};
  const kir_loop *loops = outer->stage->loops;
  ll_bind(&p.s, t->transpose.read_loop, ll_scale_add(f, read, 1, t->read_origin));
  ll_bind(&p.s, t->transpose.write_loop, ll_scale_add(f, write, 1, t->write_origin));
  p.exists = LLVMBuildAnd(
      f->builder, ll_less(f, p.s.counters[t->transpose.read_loop], ll_index(f, loops[t->transpose.read_loop].extent)),
      ll_less(f, p.s.counters[t->transpose.write_loop], ll_index(f, loops[t->transpose.write_loop].extent)), "");
  return p;
}

// The value stays in the point's scope.
static ll_value load_ahead(point *p, const kir_node *load) {
  ll_value value = LLVMConstNull(ll_type(p->s.f, load->type, 1));
  ll_scope inner = ll_inner_scope(&p->s);
  ll_region exists = ll_begin_if(p->s.f, p->exists, &value, 1);
  value = ll_emit(&inner, load);
  ll_end_if(p->s.f, &exists);
  return p->s.values[load->id] = value;
}

static void fill_squares(const ll_scope *s, const transpose *t, ll_value thread) {
  for (int64_t number = 0; number < POINTS; number++) {
    point p = find_point(s, t, thread, number, true);
    for (size_t i = 0; i < t->transpose.count; i++)
      gpu_store_shared(s->f, t->transpose.loads[i]->type, load_ahead(&p, t->transpose.loads[i]), t->squares[i], p.slot);
  }
}

// What is read in place is loaded first, or each such load would wait for the store before it.
static void empty_squares(const ll_scope *s, const transpose *t, ll_value thread) {
  point points[POINTS];
  kir_accesses accesses = kir_list_accesses(s->stage);
  for (int64_t number = 0; number < POINTS; number++) {
    points[number] = find_point(s, t, thread, number, false);
    for (const kir_access *access = accesses.items; access < TD_END(accesses); access++) {
      if (access->load && kir_is_read_in_place(s->stage, access)) load_ahead(&points[number], access->load);
    }
  }
  gpu_barrier(s->f);
  for (point *p = points; p < points + POINTS; p++) {
    ll_region exists = ll_begin_if(s->f, p->exists, NULL, 0);
    for (size_t i = 0; i < t->transpose.count; i++)
      p->s.values[t->transpose.loads[i]->id] =
          gpu_load_shared(s->f, t->transpose.loads[i]->type, 1, t->squares[i], p->slot);
    ll_emit_stores(&p->s);
    ll_end_if(s->f, &exists);
  }
}

gpu_launch gpu_emit_transpose(ll_scope *s, const gpu_place *place) {
  ll_function *f = s->f;
  transpose t = {kir_find_transpose(s->stage, 1)};
  if (!t.transpose.count) return (gpu_launch){0};
  for (size_t i = 0; i < t.transpose.count; i++)
    t.squares[i] = gpu_shared_array(f, SIDE * PITCH * (int64_t)td_type_size(t.transpose.loads[i]->type));
  int64_t read_extent = s->stage->loops[t.transpose.read_loop].extent,
          write_extent = s->stage->loops[t.transpose.write_loop].extent;
  ll_tiling others =
      ll_order_loops(s->stage, ~(KIR_BIT(t.transpose.read_loop) | KIR_BIT(t.transpose.write_loop)), LL_NO_LOOP);
  ll_value number = ll_take_range(f, place->block, write_extent, SIDE, &t.write_origin, NULL);
  ll_bind_flat(s, others.loops, others.count, ll_take_range(f, number, read_extent, SIDE, &t.read_origin, NULL));
  fill_squares(s, &t, place->thread);
  empty_squares(s, &t, place->thread);
  return (gpu_launch){others.tile_points * kir_ceil_div(read_extent, SIDE) * kir_ceil_div(write_extent, SIDE), 1};
}
