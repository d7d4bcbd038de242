// An ordered stage, such as a scatter whose indices may repeat. Threads share it in ways that keep the order of the
// updates to each element. Each thread goes through all the indices, some of them in each pass, and takes only its own
// batch, its own strip of each window, or the windows that land on its own pages.
#include "compiler/cpu/nest.h"
#include "compiler/kernel/rewriter.h"

enum {
  LEAST_STRIP_BYTES = 128,
  LINE_BYTES = 64,
  TILES_PER_PASS = 32,
  PAGE_BYTES = 4096,
  ROWS_PER_PASS = 8192,
  MOST_OWNERS = 8
};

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
  r.exists = kir_in_range(r.counters[last], extent);
  return kir_finish_rewrite(&r);
}

static void emit_tile(ll_scope *s, const void *context, ll_value group, ll_value pass) {
  const plan *p = context;
  ll_value first = NULL, end = NULL;
  ll_take_range(s->f, pass, p->group_tiles, TILES_PER_PASS, &first, &end);
  ll_region tiles = ll_begin_loop(s->f, first, NULL, 0);
  p->nest.emit_tile(s, p->nest.plan, ll_scale_add(s->f, group, p->group_tiles, tiles.counter), ll_index(s->f, 0));
  ll_end_loop(s->f, &tiles, 1, end);
}

// Loop 0 counts the windows, and the others are within one.
typedef struct owners {
  int count;  // A power of two.
  ll_tiling window;
  int lanes;
} owners;

static void emit_stores(ll_scope *s, const ll_walk *walk) {
  (void)walk;
  ll_emit_stores(s);
}

// It first lists its own windows, with no branch to mispredict, so that their misses of the cache can then overlap.
static void emit_owner(ll_scope *outer, const void *context, ll_value owner, ll_value pass) {
  const owners *o = context;
  ll_function *f = outer->f;
  const kir_store *store = outer->stage->stores.items;
  ll_value first = NULL, end = NULL, count = ll_index(f, 0);
  ll_take_range(f, pass, outer->stage->loops[0].extent, ROWS_PER_PASS, &first, &end);
  ll_region rows = ll_begin_loop(f, first, &count, 1);
  ll_scope s = ll_inner_scope(outer);
  for (size_t loop = 0; loop < s.stage->loop_count; loop++) ll_bind(&s, loop, loop ? ll_index(f, 0) : rows.counter);
  ll_value page_elements = ll_index(f, PAGE_BYTES / (int64_t)td_type_size(store->value->type));
  ll_value page = LLVMBuildUDiv(f->builder, ll_emit(&s, store->index), page_elements, "");
  ll_value is_own =
      LLVMBuildICmp(f->builder, LLVMIntEQ, LLVMBuildURem(f->builder, page, ll_index(f, o->count), ""), owner, "");
  ll_store(f, TD_S64, rows.counter, ll_address(f, TD_S64, f->scratch, count), NULL);
  count = ll_scale_add(f, LLVMBuildZExt(f->builder, is_own, LLVMTypeOf(count), ""), 1, count);
  ll_end_loop(f, &rows, 1, end);

  ll_region has_any = ll_begin_if(f, ll_less(f, ll_index(f, 0), count), NULL, 0);
  ll_region listed = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  s = ll_inner_scope(outer);
  ll_bind(&s, 0, ll_load(f, TD_S64, 1, ll_address(f, TD_S64, f->scratch, listed.counter), NULL));
  ll_walk walk = ll_enter_tile(&s, &o->window, NULL);
  walk.lanes = o->lanes;
  walk.hoists = true;
  walk.body = emit_stores;
  ll_emit_walk(&s, &walk);
  ll_end_loop(f, &listed, 1, count);
  ll_end_if(f, &has_any);
}

// Listing the windows pays where the updates miss the cache.
static bool should_have_owners(const td_target *target, const kir_stage *stage, uint64_t independent) {
  uint64_t window = kir_loops_of_kind(stage, KIR_PARALLEL) & ~KIR_BIT(0);
  return target->cores > 1 && !stage->accumulators.count && independent == window && stage->loop_count &&
         stage->loops[0].extent >= ROWS_PER_PASS && kir_trip_count(stage, window) < 2 * LEAST_STRIP_BYTES &&
         stage->stores.items[0].buffer->bytes > 2 * td_cache_share_bytes(target);
}

static cpu_schedule schedule_owners(const td_target *target, const kir_stage *stage, uint64_t window) {
  size_t last = stage->loop_count - 1;
  owners o = {TD_MIN(ll_power_of_two_above(target->cores + 1) / 2, MOST_OWNERS),
              ll_order_loops(stage, window, LL_NO_LOOP), 1};
  if (last && ll_may_vectorize(stage, last))
    o.lanes = ll_power_of_two_above(TD_MIN(stage->loops[last].extent, target->vector_bytes / 4));
  return (cpu_schedule){stage,
                        o.count,
                        ROWS_PER_PASS * sizeof(int64_t),
                        emit_owner,
                        TD_COPY(stage->arena, owners, &o, 1),
                        kir_ceil_div(stage->loops[0].extent, ROWS_PER_PASS)};
}

cpu_schedule cpu_schedule_ordered(const td_target *target, const kir_stage *stage) {
  uint64_t independent = stage->accumulators.count ? 0 : find_independent_loops(stage);
  size_t count = 0;
  const kir_stage *turned = independent ? put_independent_first(target, stage, independent, &count) : stage;
  if (!count && should_have_owners(target, stage, independent)) return schedule_owners(target, stage, independent);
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
