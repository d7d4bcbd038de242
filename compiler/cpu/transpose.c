// A stage that stores along one loop and loads along another. A tile is a rectangle of the two. Each such load is first
// read along its own loop and transposed into scratch; then the stage runs along the loop that is stored.
#include "compiler/cpu/routines.h"
#include "compiler/cpu/schedule.h"
#include "compiler/kernel/analysis.h"
#include "compiler/kernel/rewriter.h"

enum { MAX_LANES = 16, READ_SIDE = 64, WRITE_SIDE = 256, PREFETCHED_ROWS = 4 };

typedef struct plan {
  kir_transpose transpose;
  ll_tiling outer;
  int lanes;
  int64_t read_side, write_side;  // Whole vectors.
} plan;

typedef struct rectangle {
  ll_value first_read, end_read, first_write, end_write;
} rectangle;

// One vector more than is needed, so that rows do not share cache sets.
static int64_t pitch(const plan *p) {
  return p->write_side + p->lanes;
}

// Scratch starts with the rows that are about to be transposed.
static int64_t transposed_offset(const plan *p, size_t load) {
  return (p->lanes * p->read_side + (int64_t)load * p->read_side * pitch(p)) * (int64_t)sizeof(uint64_t);
}

static ll_value transposed_at(ll_function *f, const plan *p, size_t load, ll_value index) {
  ll_value start = ll_address(f, TD_U8, f->scratch, ll_index(f, transposed_offset(p, load)));
  return ll_address(f, p->transpose.loads[load]->type, start, index);
}

// `offset` counts from `first`.
static void bind_vector(ll_scope *s, const plan *p, size_t loop, ll_value first, ll_value offset) {
  ll_function *f = s->f;
  int64_t extent = s->stage->loops[loop].extent;
  ll_value counter = ll_scale_add(f, first, 1, offset),
           left = LLVMBuildSub(f->builder, ll_index(f, extent), counter, "");
  ll_value mask = extent % p->lanes ? ll_lanes_below(f, p->lanes, ll_min(f, left, ll_index(f, p->lanes))) : NULL;
  ll_bind_lanes(s, loop, counter, p->lanes, mask);
}

static void prefetch_ahead(ll_scope *s, const kir_access *access, size_t loop, int64_t distance) {
  ll_value address =
      access->buffer->bytes > td_cached_bytes(s->f->target) ? ll_address_ahead(s, access, loop, distance) : NULL;
  if (address) ll_prefetch(s->f, address);
}

static void transpose_load(const ll_scope *outer, const plan *p, const rectangle *r, size_t number) {
  ll_function *f = outer->f;
  const kir_node *load = p->transpose.loads[number];
  ll_value read_count = LLVMBuildSub(f->builder, r->end_read, r->first_read, "");
  ll_region groups = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_value first_row = ll_scale_add(f, r->first_write, 1, groups.counter);
  ll_region rows = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_scope s = ll_inner_scope(outer);
  ll_bind(&s, p->transpose.write_loop, ll_scale_add(f, first_row, 1, rows.counter));
  ll_region vectors = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  bind_vector(&s, p, p->transpose.read_loop, r->first_read, vectors.counter);
  ll_value place = ll_address(f, load->type, f->scratch, ll_scale_add(f, rows.counter, p->read_side, vectors.counter));
  ll_store(f, load->type, ll_emit_lanes(&s, load), place, NULL);
  prefetch_ahead(&s, &(kir_access){load->buffer, load->type, load->operands[0]}, p->transpose.write_loop, p->lanes);
  ll_end_loop(f, &vectors, p->lanes, read_count);
  // Rows past the last keep what scratch held. They become lanes that are never stored.
  ll_end_loop(f, &rows, 1, ll_min(f, ll_index(f, p->lanes), LLVMBuildSub(f->builder, r->end_write, first_row, "")));
  cpu_call_transpose(f, load->type, p->lanes, f->scratch, p->read_side, transposed_at(f, p, number, groups.counter),
                     pitch(p), read_count);
  ll_end_loop(f, &groups, p->lanes, LLVMBuildSub(f->builder, r->end_write, r->first_write, ""));
}

static void emit_tile(ll_scope *s, const void *context, ll_value tile, ll_value pass) {
  (void)pass;
  ll_function *f = s->f;
  const plan *p = context;
  const kir_loop *loops = s->stage->loops;
  rectangle r;
  tile = ll_take_range(f, tile, loops[p->transpose.write_loop].extent, p->write_side, &r.first_write, &r.end_write);
  tile = ll_take_range(f, tile, loops[p->transpose.read_loop].extent, p->read_side, &r.first_read, &r.end_read);
  ll_bind_flat(s, p->outer.loops, p->outer.count, tile);
  ll_hoist(s);
  for (size_t i = 0; i < p->transpose.count; i++) transpose_load(s, p, &r, i);

  ll_region rows = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_scope inner = ll_inner_scope(s);
  ll_bind(&inner, p->transpose.read_loop, ll_scale_add(f, r.first_read, 1, rows.counter));
  ll_hoist(&inner);
  ll_region vectors = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  bind_vector(&inner, p, p->transpose.write_loop, r.first_write, vectors.counter);
  for (size_t i = 0; i < p->transpose.count; i++) {
    ll_value place = transposed_at(f, p, i, ll_scale_add(f, rows.counter, pitch(p), vectors.counter));
    inner.values[p->transpose.loads[i]->id] = ll_load(f, p->transpose.loads[i]->type, p->lanes, place, NULL);
  }
  ll_emit_stores(&inner);
  kir_accesses accesses = kir_list_accesses(s->stage);
  for (size_t i = 0; i < accesses.count; i++) {
    prefetch_ahead(&inner, &accesses.items[i], p->transpose.read_loop, PREFETCHED_ROWS);
  }
  ll_end_loop(f, &vectors, p->lanes, LLVMBuildSub(f->builder, r.end_write, r.first_write, ""));
  ll_end_loop(f, &rows, 1, LLVMBuildSub(f->builder, r.end_read, r.first_read, ""));
}

static int64_t side_for(int64_t extent, int64_t most, int lanes) {
  return TD_ROUND_UP(kir_ceil_div(extent, kir_ceil_div(extent, most)), lanes);
}

// Loops that together make a dense run of an index, innermost first.
typedef struct dense_run {
  size_t count, loops[KIR_MAX_LOOPS];
  int64_t length;
} dense_run;

static void extend_run(const kir_node *index, dense_run *run, int64_t wanted, uint64_t *taken) {
  const kir_stage *stage = index->stage;
  for (size_t loop = 0; loop < stage->loop_count && run->length < wanted; loop++) {
    if (*taken & KIR_BIT(loop) || stage->loops[loop].kind != KIR_PARALLEL || kir_factor(index, loop) != run->length)
      continue;
    *taken |= KIR_BIT(loop);
    run->loops[run->count++] = loop;
    run->length *= stage->loops[loop].extent;
    extend_run(index, run, wanted, taken);
  }
}

static size_t add_run_loop(kir_rewriter *r, const dense_run *run) {
  kir_node *rest = kir_add_loop(r->to, KIR_PARALLEL, run->length);
  for (size_t i = 0; i < run->count; i++) {
    int64_t extent = r->from->loops[run->loops[i]].extent;
    r->counters[run->loops[i]] = kir_modulus(rest, extent);
    rest = kir_quotient(rest, extent);
  }
  return r->to->loop_count - 1;
}

// For a plain move whose innermost dimensions are short: each side of the rectangle is several of them.
static kir_transpose join_short_sides(const kir_stage *stage) {
  enum { LEAST_SIDE = 12 };
  const kir_store *store = stage->stores.items;
  if (stage->stores.count != 1 || stage->accumulators.count || store->value->kind != KIR_LOAD ||
      !kir_is_linear_in(store->index, UINT64_MAX) || !kir_is_linear_in(store->value->operands[0], UINT64_MAX))
    return (kir_transpose){0};
  dense_run read = {.length = 1}, write = {.length = 1};
  uint64_t taken = 0;
  for (int64_t wanted = 2; wanted <= MAX_LANES; wanted *= 2) {
    extend_run(store->index, &write, wanted, &taken);
    extend_run(store->value->operands[0], &read, wanted, &taken);
  }
  if (TD_MIN(read.length, write.length) < LEAST_SIDE) return (kir_transpose){0};
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  for (size_t loop = 0; loop < stage->loop_count; loop++) {
    if (!(taken & KIR_BIT(loop))) kir_keep_loops(&r, loop, loop + 1);
  }
  kir_transpose joined = {.read_loop = add_run_loop(&r, &read), .count = 1};
  joined.write_loop = add_run_loop(&r, &write);
  joined.loads[0] = kir_finish_rewrite(&r)->stores.items[0].value;
  return joined;
}

cpu_schedule cpu_schedule_transpose(const td_target *target, const kir_stage *stage) {
  if (stage->is_ordered || kir_trip_count(stage, UINT64_MAX) < 1024) return (cpu_schedule){0};
  plan p = {kir_find_transpose(stage, 1), .lanes = TD_MIN(target->vector_bytes / 4, MAX_LANES)};
  if (!p.transpose.count) p.transpose = join_short_sides(stage);
  if (!p.transpose.count) p.transpose = kir_find_transpose(stage, 2);
  if (!p.transpose.count) return (cpu_schedule){0};
  stage = p.transpose.loads[0]->stage;
  if (!ll_may_vectorize(stage, p.transpose.write_loop)) return (cpu_schedule){0};
  for (size_t i = 0; i < p.transpose.count; i++)
    p.lanes = TD_MIN(p.lanes, target->vector_bytes / (int)td_type_size(p.transpose.loads[i]->type));
  uint64_t sides = KIR_BIT(p.transpose.read_loop) | KIR_BIT(p.transpose.write_loop);
  p.outer = ll_order_loops(stage, kir_loops_of_kind(stage, KIR_PARALLEL) & ~sides, LL_NO_LOOP);
  int64_t reads = stage->loops[p.transpose.read_loop].extent, writes = stage->loops[p.transpose.write_loop].extent;
  p.read_side = side_for(reads, READ_SIDE, p.lanes);
  p.write_side = side_for(writes, WRITE_SIDE, p.lanes);
  int64_t tile_count = p.outer.tile_points * kir_ceil_div(reads, p.read_side) * kir_ceil_div(writes, p.write_side);
  return (cpu_schedule){stage, tile_count, transposed_offset(&p, p.transpose.count), emit_tile,
                        TD_COPY(stage->arena, plan, &p, 1)};
}
