#include "compiler/llvm/walk.h"

static int64_t extent_at(const kir_stage *stage, const ll_tiling *tiling, size_t position) {
  return stage->loops[tiling->loops[position]].extent;
}

ll_tiling ll_order_loops(const kir_stage *stage, uint64_t loops, size_t innermost) {
  ll_tiling tiling = {.run = 1, .run_count = 1, .tile_count = 1, .tile_points = 1};
  for (size_t i = 0; i < stage->loop_count; i++) {
    if (!(loops & KIR_BIT(i))) continue;
    if (i != innermost) tiling.loops[tiling.count++] = i;
    if (__builtin_mul_overflow(tiling.tile_points, stage->loops[i].extent, &tiling.tile_points))
      tiling.tile_points = INT64_MAX;
  }
  if (innermost != LL_NO_LOOP && (loops & KIR_BIT(innermost))) tiling.loops[tiling.count++] = innermost;
  if (tiling.count) tiling.run = extent_at(stage, &tiling, 0);
  return tiling;
}

void ll_cut_tiles(const kir_stage *stage, ll_tiling *tiling, double points, int lanes) {
  if (!tiling->count) return;
  int64_t inner = 1;
  size_t cut = tiling->count - 1;
  points = TD_MAX(points, lanes);
  while (cut > 0 && (double)inner * (double)extent_at(stage, tiling, cut) <= points)
    inner *= extent_at(stage, tiling, cut--);
  int64_t extent = extent_at(stage, tiling, cut), granule = cut == tiling->count - 1 ? lanes : 1;
  int64_t longest = (int64_t)TD_MIN(points / (double)inner, (double)extent);
  int64_t even = kir_ceil_div(extent, kir_ceil_div(extent, longest));
  tiling->cut = cut;
  tiling->run = TD_MIN(kir_ceil_div(even, granule) * granule, extent);
  tiling->tile_count = tiling->run_count = kir_ceil_div(extent, tiling->run);
  tiling->tile_points = tiling->run * inner;
  for (size_t i = 0; i < cut; i++) tiling->tile_count *= extent_at(stage, tiling, i);
}

ll_walk ll_enter_tile(ll_scope *s, const ll_tiling *tiling, ll_value tile) {
  ll_function *f = s->f;
  ll_walk walk = {tiling, ll_index(f, 0), ll_index(f, tiling->run)};
  size_t outer = tiling->cut - tiling->neighbours;
  for (size_t i = tiling->cut; i-- > outer;) {
    ll_value counter = NULL;
    tile = ll_take_range(f, tile, extent_at(s->stage, tiling, i), 1, &counter, NULL);
    ll_bind(s, tiling->loops[i], counter);
  }
  if (tiling->run_count > 1) {
    ll_value run_count = ll_index(f, tiling->run_count);
    ll_value run = outer ? LLVMBuildURem(f->builder, tile, run_count, "") : tile;
    int64_t extent = extent_at(s->stage, tiling, tiling->cut);
    walk.first = ll_scale_add(f, run, tiling->run, walk.first);
    walk.end = ll_offset(f, walk.first, tiling->run);
    if (extent % tiling->run) walk.end = ll_min(f, walk.end, ll_index(f, extent));
    tile = LLVMBuildUDiv(f->builder, tile, run_count, "");
  }
  ll_bind_flat(s, tiling->loops, outer, tile);
  return walk;
}

ll_value ll_position_in_tile(const ll_scope *s, const ll_walk *walk) {
  const ll_tiling *tiling = walk->tiling;
  ll_value position = LLVMBuildSub(s->f->builder, s->counters[tiling->loops[tiling->cut]], walk->first, "");
  for (size_t i = tiling->cut + 1; i < tiling->count; i++) {
    position = ll_scale_add(s->f, position, extent_at(s->stage, tiling, i), s->counters[tiling->loops[i]]);
  }
  return position;
}

static void walk_from(ll_scope *s, const ll_walk *walk, size_t position);

static void emit_iteration(const ll_scope *s, const ll_walk *walk, size_t position, ll_value counter, int lanes,
                           ll_value mask) {
  ll_scope inner = ll_inner_scope(s);
  ll_bind_lanes(&inner, walk->tiling->loops[position], counter, lanes, mask);
  walk_from(&inner, walk, position + 1);
}

// The lanes that one point of the vector loop takes.
static int row_lanes(const ll_scope *s, const ll_walk *walk) {
  return (int)kir_trip_count(s->stage, walk->folded_loops);
}

// One vector, for `count` points of the last loop.
static void emit_vector(const ll_scope *s, const ll_walk *walk, size_t position, ll_value first, int count) {
  ll_scope inner = *s;
  inner.folded_loops = walk->folded_loops;
  inner.used_lanes = count * row_lanes(s, walk);
  for (uint64_t rest = walk->folded_loops; rest; rest &= rest - 1)
    ll_bind(&inner, (size_t)__builtin_ctzll(rest), ll_index(s->f, 0));
  int lanes = walk->keeps_lanes ? walk->lanes : ll_power_of_two_above(inner.used_lanes);
  emit_iteration(&inner, walk, position, first, lanes,
                 lanes == inner.used_lanes ? NULL : ll_lanes_below(s->f, lanes, ll_index(s->f, inner.used_lanes)));
}

static void emit_masked_loop(const ll_scope *s, const ll_walk *walk, size_t position, ll_value first, ll_value end) {
  ll_region loop = ll_begin_loop(s->f, first, walk->carried, walk->carried_count);
  ll_value mask = ll_lanes_below(s->f, walk->lanes, LLVMBuildSub(s->f->builder, end, loop.counter, ""));
  emit_iteration(s, walk, position, loop.counter, walk->lanes, mask);
  ll_end_loop(s->f, &loop, walk->lanes, end);
}

// Extents are known, so the short vector that ends a loop has a constant mask, and only the last run has it.
static void emit_vector_loop(const ll_scope *s, const ll_walk *walk, size_t position, bool is_cut) {
  ll_function *f = s->f;
  int step = walk->lanes / row_lanes(s, walk);
  int64_t extent = extent_at(s->stage, walk->tiling, position), rest = extent % step;
  ll_value whole = ll_index(f, extent - rest), first = is_cut ? walk->first : ll_index(f, 0);
  if (walk->masks_all && rest && extent > rest && extent <= INT32_MAX) {
    emit_masked_loop(s, walk, position, first, is_cut ? walk->end : ll_index(f, extent));
    return;
  }
  ll_value end = !is_cut ? whole : rest ? ll_min(f, walk->end, whole) : walk->end;
  bool may_be_empty = is_cut && (extent - rest) % walk->tiling->run == 0 && rest;
  ll_region guard =
      may_be_empty ? ll_begin_if(f, ll_less(f, first, end), walk->carried, walk->carried_count) : (ll_region){0};
  if (is_cut ? walk->tiling->run == step : extent - rest == step) {
    emit_vector(s, walk, position, first, step);
  } else if (extent > rest) {
    ll_region loop = ll_begin_loop(f, first, walk->carried, walk->carried_count);
    emit_vector(s, walk, position, loop.counter, step);
    ll_end_loop(f, &loop, step, end);
  }
  if (may_be_empty) ll_end_if(f, &guard);
  if (!rest) return;

  if (is_cut) guard = ll_begin_if(f, ll_less(f, whole, walk->end), walk->carried, walk->carried_count);
  emit_vector(s, walk, position, whole, (int)rest);
  if (is_cut) ll_end_if(f, &guard);
}

static void walk_from(ll_scope *s, const ll_walk *walk, size_t position) {
  const ll_tiling *tiling = walk->tiling;
  if (position == tiling->count) {
    walk->body(s, walk);
    return;
  }
  if (walk->hoists) ll_hoist(s);
  bool is_cut = position == tiling->cut && tiling->run_count > 1;
  if (position == tiling->count - 1 && walk->lanes > 1) {
    emit_vector_loop(s, walk, position, is_cut);
  } else if (walk->unrolls) {
    for (int64_t i = 0; i < extent_at(s->stage, tiling, position); i++)
      emit_iteration(s, walk, position, ll_index(s->f, i), 1, NULL);
  } else if (is_cut && tiling->run == 1) {
    emit_iteration(s, walk, position, walk->first, 1, NULL);
  } else {
    ll_region loop = ll_begin_loop(s->f, is_cut ? walk->first : ll_index(s->f, 0), walk->carried, walk->carried_count);
    emit_iteration(s, walk, position, loop.counter, 1, NULL);
    ll_end_loop(s->f, &loop, 1, is_cut ? walk->end : ll_index(s->f, extent_at(s->stage, tiling, position)));
  }
}

void ll_emit_walk(ll_scope *s, const ll_walk *walk) {
  walk_from(s, walk, walk->tiling->cut);
}

void ll_accumulate(ll_scope *s, const ll_walk *walk) {
  ll_bind_accumulators(s, KIR_ACCUMULATOR, walk->carried);
  for (size_t i = 0; i < walk->carried_count; i++) {
    const kir_accumulator *accumulator = &s->stage->accumulators.items[i];
    ll_value next = ll_emit_lanes(s, accumulator->term);
    if (accumulator->combiner != KIR_IN_ORDER)
      next = ll_binary(s->f, accumulator->combiner, accumulator->term->type, walk->carried[i], next);
    walk->carried[i] =
        walk->lanes > 1 && s->mask ? LLVMBuildSelect(s->f->builder, s->mask, next, walk->carried[i], "") : next;
  }
}

ll_value *ll_start_accumulators(ll_scope *s, int lanes) {
  ll_value *values = TD_NEW(s->f->arena, ll_value, s->stage->accumulators.count);
  for (size_t i = 0; i < s->stage->accumulators.count; i++) {
    values[i] = ll_splat(s->f, ll_emit(s, s->stage->accumulators.items[i].start), lanes);
  }
  return values;
}

// Taking two vectors from the front, and combining their even lanes with their odd ones, gives one for the back that
// stands for twice as many. The last stands for all.
ll_value ll_fold_queue(ll_function *f, td_opcode combiner, td_type type, int lanes, ll_value queue) {
  int *picks = TD_NEW(f->arena, int, 2 * (size_t)lanes);
  for (int i = 0; i < 2 * lanes; i++) picks[i] = i % lanes * 2 + i / lanes;
  ll_region pairs = ll_begin_loop(f, ll_index(f, 0), NULL, 0);
  ll_value two[2];
  for (int k = 0; k < 2; k++)
    two[k] = ll_load(f, type, lanes,
                     ll_address(f, type, queue, ll_scale_add(f, pairs.counter, 2, ll_index(f, k * lanes))), NULL);
  ll_value even = ll_shuffle(f, two[0], two[1], lanes, picks);
  ll_value folded = ll_binary(f, combiner, type, even, ll_shuffle(f, two[0], two[1], lanes, picks + lanes));
  ll_store(f, type, folded, ll_address(f, type, queue, ll_offset(f, pairs.counter, lanes * lanes)), NULL);
  ll_end_loop(f, &pairs, lanes, ll_index(f, (lanes - 1) * lanes));
  return folded;
}

ll_value ll_take_range(ll_function *f, ll_value number, int64_t total, int64_t size, ll_value *first, ll_value *end) {
  ll_value count = ll_index(f, kir_ceil_div(total, size));
  *first = ll_scale_add(f, LLVMBuildURem(f->builder, number, count, ""), size, ll_index(f, 0));
  if (end) *end = total % size ? ll_min(f, ll_offset(f, *first, size), ll_index(f, total)) : ll_offset(f, *first, size);
  return LLVMBuildUDiv(f->builder, number, count, "");
}
