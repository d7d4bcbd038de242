// A stage that only moves elements. Long runs go to memcpy, which need not read the lines that it overwrites. A
// transpose goes from its source straight to its result, in squares that overlap where they do not fit evenly.
#include "compiler/cpu/routines.h"
#include "compiler/cpu/schedule.h"
#include "compiler/kernel/rewriter.h"

enum {
  LEAST_RUN_BYTES = 2048,
  TILE_BYTES = 128 << 10,
  CONFLICTING_PITCH_BYTES = 2048,
  LINE_BYTES = 64,
  READ_SIDE = 64,
  WRITE_SIDE = 256,
  MOST_LANES = 16,
  LEAST_LANES = 4
};

// The load whose value is stored, if it is a plain one.
static const kir_node *moved_load(const kir_store *store) {
  const kir_node *load = store->value;
  return load->kind == KIR_LOAD && load->count == 1 && !store->guard && !(load->loops & KIR_EACH_TIME) ? load : NULL;
}

static bool is_even_pair(kir_node *first, const kir_node *second) {
  return !kir_modulus(first, 2)->max && kir_scale_offset(first, 1, 1) == second;
}

const kir_stage *cpu_join_moved_pairs(const kir_stage *stage) {
  const kir_store *stores = stage->stores.items;
  if (stage->stores.count != 2 || stage->accumulators.count || stage->is_ordered) return stage;
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  const kir_node *real = moved_load(stores), *imaginary = moved_load(stores + 1);
  if (!real || !imaginary || real->type != TD_F32 || imaginary->type != TD_F32 || real->buffer != imaginary->buffer ||
      stores[0].buffer != stores[1].buffer)
    return stage;
  kir_keep_loops(&r, 0, stage->loop_count);
  kir_node *from = kir_translate(&r, real->operands[0]), *to = kir_translate(&r, stores[0].index);
  if (!is_even_pair(from, kir_translate(&r, imaginary->operands[0])) ||
      !is_even_pair(to, kir_translate(&r, stores[1].index)))
    return stage;
  kir_add_store(r.to, stores[0].buffer, kir_quotient(to, 2), kir_load(real->buffer, TD_U64, kir_quotient(from, 2)),
                NULL);
  kir_finish(r.to);
  return r.to;
}

typedef struct plan {
  const kir_node *load;
  size_t read_loop, write_loop;  // Along which the load and the store are dense.
  ll_tiling others;
  int64_t read_side, write_side;
  int lanes;
} plan;

static ll_value source(ll_scope *s, const plan *p) {
  return ll_element_address(s, p->load->buffer, p->load->type, ll_emit(s, p->load->operands[0]));
}

static ll_value target(ll_scope *s, const plan *p) {
  const kir_store *store = s->stage->stores.items;
  return ll_element_address(s, store->buffer, p->load->type, ll_emit(s, store->index));
}

typedef struct tile {
  const plan *p;
  ll_value first_read, end_read, first_write, end_write;
} tile;

// The two may be the very same memory.
static void copy_run(ll_scope *s, const ll_walk *walk) {
  const tile *t = walk->context;
  ll_function *f = s->f;
  ll_bind(s, t->p->write_loop, t->first_write);
  ll_value count = LLVMBuildSub(f->builder, t->end_write, t->first_write, "");
  LLVMBuildMemMove(f->builder, target(s, t->p), 1, source(s, t->p), 1,
                   ll_scale_add(f, count, (int64_t)td_type_size(t->p->load->type), ll_index(f, 0)));
}

static void transpose_strip(ll_scope *s, const tile *t, ll_value first_read, ll_value columns) {
  ll_function *f = s->f;
  const plan *p = t->p;
  ll_bind(s, p->read_loop, first_read);
  ll_region rows = ll_begin_loop(f, t->first_write, NULL, 0);
  ll_bind(s, p->write_loop, ll_min(f, rows.counter, ll_offset(f, t->end_write, -p->lanes)));
  cpu_call_transpose(f, p->load->type, p->lanes, source(s, p), kir_factor(p->load->operands[0], p->write_loop),
                     target(s, p), kir_factor(s->stage->stores.items[0].index, p->read_loop), columns);
  ll_end_loop(f, &rows, p->lanes, t->end_write);
}

// Rows of the result that fall into the same sets of the cache are written only one square's worth at a time.
static void transpose_rectangle(ll_scope *s, const ll_walk *walk) {
  const tile *t = walk->context;
  const plan *p = t->p;
  ll_function *f = s->f;
  ll_value last_read = ll_offset(f, t->end_read, -p->lanes);
  int64_t size = (int64_t)td_type_size(p->load->type);
  int64_t pitch = kir_factor(s->stage->stores.items[0].index, p->read_loop) * size;
  // A line that several squares fill must stay for longer.
  if (pitch % (CONFLICTING_PITCH_BYTES * p->lanes * size / LINE_BYTES)) {
    ll_value first_read = ll_min(f, t->first_read, last_read);
    transpose_strip(s, t, first_read, LLVMBuildSub(f->builder, t->end_read, first_read, ""));
    return;
  }
  ll_region strips = ll_begin_loop(f, t->first_read, NULL, 0);
  transpose_strip(s, t, ll_min(f, strips.counter, last_read), ll_index(f, p->lanes));
  ll_end_loop(f, &strips, p->lanes, t->end_read);
}

static void emit_tile(ll_scope *s, const void *context, ll_value number, ll_value pass) {
  (void)pass;
  const plan *p = context;
  const kir_loop *loops = s->stage->loops;
  tile t = {p};
  number = ll_take_range(s->f, number, loops[p->write_loop].extent, p->write_side, &t.first_write, &t.end_write);
  if (p->lanes)
    number = ll_take_range(s->f, number, loops[p->read_loop].extent, p->read_side, &t.first_read, &t.end_read);
  ll_walk walk = ll_enter_tile(s, &p->others, number);
  walk.body = p->lanes ? transpose_rectangle : copy_run;
  walk.context = &t;
  ll_emit_walk(s, &walk);
}

// LL_NO_LOOP if there is none.
static size_t find_dense_loop(const kir_node *index) {
  for (size_t loop = index->stage->loop_count; loop--;) {
    if (kir_factor(index, loop) == 1 && index->stage->loops[loop].kind == KIR_PARALLEL) return loop;
  }
  return LL_NO_LOOP;
}

static int64_t even_side(int64_t extent, int64_t most, int64_t unit) {
  return TD_ROUND_UP(kir_ceil_div(extent, kir_ceil_div(extent, most)), unit);
}

static const kir_stage *reverse_loop(const kir_stage *stage, size_t loop) {
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&r, 0, stage->loop_count);
  r.counters[loop] = kir_scale_offset(r.counters[loop], -1, stage->loops[loop].extent - 1);
  return kir_finish_rewrite(&r);
}

cpu_schedule cpu_schedule_copy(const td_target *target, const kir_stage *stage) {
  const cpu_schedule none = {0};
  const kir_store *store = stage->stores.items;
  if (stage->stores.count != 1 || stage->accumulators.count || stage->is_ordered || !moved_load(store)) return none;
  plan p = {store->value, find_dense_loop(store->value->operands[0]), find_dense_loop(store->index)};
  for (size_t loop = 0; p.read_loop == LL_NO_LOOP && loop < stage->loop_count; loop++) {
    if (loop != p.write_loop && stage->loops[loop].kind == KIR_PARALLEL &&
        kir_factor(p.load->operands[0], loop) == -1 && kir_is_linear(p.load->operands[0], loop))
      return cpu_schedule_copy(target, reverse_loop(stage, loop));
  }
  uint64_t sides = KIR_BIT(p.read_loop) | KIR_BIT(p.write_loop);
  if (p.read_loop == LL_NO_LOOP || p.write_loop == LL_NO_LOOP || !kir_is_linear_in(store->index, sides) ||
      !kir_is_linear_in(p.load->operands[0], sides))
    return none;
  int64_t size = (int64_t)td_type_size(p.load->type), reads = 1, writes = stage->loops[p.write_loop].extent;
  if (p.read_loop == p.write_loop) {
    if (writes * size < LEAST_RUN_BYTES) return none;
    p.read_side = 1;
    p.write_side = even_side(writes, TILE_BYTES / size, 64);
  } else {
    reads = stage->loops[p.read_loop].extent;
    // A nest interleaves a few planes in whole vectors.
    if (writes < 2 * LEAST_LANES && kir_factor(store->index, p.read_loop) == writes) return none;
    for (p.lanes = TD_MIN(target->vector_bytes / (int)size, MOST_LANES); p.lanes > TD_MIN(reads, writes);) p.lanes /= 2;
    if (TD_MIN(reads, writes) <= LEAST_LANES || p.lanes < LEAST_LANES || kir_trip_count(stage, UINT64_MAX) < 1024)
      return none;
    p.write_side = even_side(writes, WRITE_SIDE * TD_MAX(READ_SIDE / reads, 1), p.lanes);
    p.read_side = even_side(reads, READ_SIDE * TD_MAX(WRITE_SIDE / writes, 1), p.lanes);
  }
  p.others = ll_order_loops(stage, kir_loops_of_kind(stage, KIR_PARALLEL) & ~sides, LL_NO_LOOP);
  ll_cut_tiles(stage, &p.others, (double)TILE_BYTES / (double)(size * p.read_side * p.write_side), 1);
  int64_t tile_count = p.others.tile_count * kir_ceil_div(reads, p.read_side) * kir_ceil_div(writes, p.write_side);
  return (cpu_schedule){
      stage, tile_count, 0, emit_tile, TD_COPY(stage->arena, plan, &p, 1), .writes_in_order = !p.lanes};
}
