// An ordered stage, such as a scatter whose indices may repeat. Points that differ in a batch, or in their column of a
// window, never meet. Threads share those, and each goes through all the indices in order, some of them in each pass.
#include "compiler/cpu/nest.h"
#include "compiler/kernel/rewriter.h"

enum { LEAST_STRIP_BYTES = 128, LINE_BYTES = 64, TILES_PER_PASS = 32 };

typedef struct plan {
  cpu_schedule nest;
  int64_t group_tiles;  // So many tiles of the nest in a row must run in order.
} plan;

// Whether the index has the loop's counter as one of its digits.
static bool tells_counter(kir_node *index, size_t loop) {
  int64_t factor = kir_factor(index, loop);
  for (size_t i = 0; factor > 0 && i <= index->count; i++) {
    if (i < index->count && index->factors[i] <= factor) continue;
    kir_node *digit = kir_quotient(i < index->count ? kir_modulus(index, index->factors[i]) : index, factor);
    if (digit->count == 1 && kir_factor(digit, loop) == 1) return true;
  }
  return false;
}

// An ordered stage reloads only what it stores.
static uint64_t find_independent_loops(const kir_stage *stage) {
  uint64_t loops = kir_loops_of_kind(stage, KIR_PARALLEL);
  for (const kir_store *store = stage->stores.items; store < TD_END(stage->stores); store++) {
    for (size_t loop = 0; loop < stage->loop_count; loop++)
      loops &= tells_counter(store->index, loop) ? loops : ~KIR_BIT(loop);
  }
  return loops;
}

// The independent loops go first. The last loop keeps its place, for its vectors, but is cut into strips if threads
// would else lack work. Sets how many of the first loops are independent.
static kir_stage *put_independent_first(const td_target *target, const kir_stage *stage, uint64_t independent,
                                        size_t *count) {
  size_t last = stage->loop_count - 1;
  uint64_t outer = independent & ~KIR_BIT(last);
  int64_t extent = stage->loops[last].extent, size = (int64_t)td_type_size(stage->stores.items[0].value->type),
          strips = 1;
  if (independent != outer)
    strips = TD_MIN((int64_t)(target->cores / kir_trip_count(stage, outer)), extent * size / LEAST_STRIP_BYTES);
  int64_t width = strips > 1 ? TD_ROUND_UP(kir_ceil_div(extent, strips), LINE_BYTES / size) : extent;

  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  for (uint64_t rest = outer; rest; rest &= rest - 1)
    kir_keep_loops(&r, (size_t)__builtin_ctzll(rest), (size_t)__builtin_ctzll(rest) + 1);
  kir_node *strip = kir_add_loop(r.to, KIR_PARALLEL, kir_ceil_div(extent, width));
  *count = r.to->loop_count;
  for (size_t loop = 0; loop < last; loop++) {
    if (!(outer & KIR_BIT(loop))) kir_keep_loops(&r, loop, loop + 1);
  }
  r.counters[last] = kir_scale_add(strip, width, kir_add_loop(r.to, KIR_PARALLEL, width));
  kir_node *exists = kir_in_range(r.counters[last], extent);
  for (const kir_store *store = stage->stores.items; store < TD_END(stage->stores); store++) {
    kir_add_store(r.to, store->buffer, kir_translate(&r, store->index), kir_translate(&r, store->value),
                  store->guard ? kir_and(kir_translate(&r, store->guard), exists) : exists);
  }
  kir_finish(r.to);
  return r.to;
}

static void emit_tile(ll_scope *s, const void *context, ll_value group, ll_value pass) {
  const plan *p = context;
  ll_value first = NULL, end = NULL;
  ll_take_range(s->f, pass, p->group_tiles, TILES_PER_PASS, &first, &end);
  ll_region tiles = ll_begin_loop(s->f, first, NULL, 0);
  p->nest.emit_tile(s, p->nest.plan, ll_scale_add(s->f, group, p->group_tiles, tiles.counter), ll_index(s->f, 0));
  ll_end_loop(s->f, &tiles, 1, end);
}

cpu_schedule cpu_schedule_ordered(const td_target *target, const kir_stage *stage) {
  uint64_t independent = stage->accumulators.count ? 0 : find_independent_loops(stage);
  size_t count = 0;
  const kir_stage *turned = independent ? put_independent_first(target, stage, independent, &count) : stage;
  cpu_schedule nest = cpu_schedule_nest(target, count ? turned : stage, true);
  const ll_tiling *tiling = &((const cpu_nest *)nest.plan)->parallel;
  int64_t groups = 1;
  for (size_t i = 0; i <= tiling->cut && i < tiling->count && tiling->loops[i] < count; i++)
    groups *= i < tiling->cut ? nest.stage->loops[tiling->loops[i]].extent : tiling->run_count;
  nest.is_ordered = groups == 1;
  if (groups == 1 || groups == nest.tile_count) return nest;
  plan p = {nest, nest.tile_count / groups};
  return (cpu_schedule){nest.stage,
                        groups,
                        nest.scratch_bytes,
                        emit_tile,
                        TD_COPY(stage->arena, plan, &p, 1),
                        kir_ceil_div(p.group_tiles, TILES_PER_PASS)};
}
