// Chooses a nest's vector loops, their widths and its tiles.
#include <stdlib.h>

#include "compiler/cpu/nest.h"
#include "compiler/kernel/analysis.h"
#include "compiler/kernel/loops.h"

// Nanoseconds, as estimated. The truth can be tens of times more, with operands that miss the caches or take a
// function's slow path.
static const double longest_tile_cost = 400e3, pass_cost = 100e3;

// As many as fill a register with the widest values that differ along these loops.
static int native_lanes(const td_target *target, const kir_stage *stage, uint64_t loops) {
  size_t widest = 1;
  for (size_t i = 0; i < stage->stores.count; i++)
    widest = TD_MAX(widest, td_type_size(stage->stores.items[i].value->type));
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (!stage->accumulators.count && !(node->loops & loops)) continue;
    if (node->kind == KIR_IN_RANGE || node->kind == KIR_QUOTIENT || node->kind == KIR_MODULUS ||
        node->kind == KIR_CLAMP)
      widest = TD_MAX(widest, 4);
    if (node->kind == KIR_LOAD || node->kind == KIR_APPLY || node->kind == KIR_CONSTANT)
      widest = TD_MAX(widest, td_type_size(node->type));
  }
  return target->vector_bytes / (int)TD_MIN(widest, 4);
}

typedef struct choice {
  size_t loop;
  int lanes;
  uint64_t folded_loops;
  // Cycles for one run of the code outside the reduction, and for one step of the reduction.
  double each_point, each_step;
  double worst_access;
} choice;

static bool is_in_step(const kir_stage *stage, const kir_node *node) {
  return node->loops & (kir_loops_of_kind(stage, KIR_REDUCTION) | KIR_EACH_TIME);
}

static double access_cost(const choice *c, const kir_node *index, bool is_store) {
  return c->folded_loops ? ll_folded_access_cost(index, is_store, c->loop, c->folded_loops, c->lanes)
                         : ll_access_cost(index, is_store, c->loop, c->lanes);
}

static choice estimate_folded(const kir_stage *stage, size_t loop, uint64_t folded_loops, int lanes) {
  choice c = {loop, lanes, folded_loops};
  c.each_step = 1;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    double cost = node->kind == KIR_LOAD ? access_cost(&c, node->operands[0], false) : 0.5 * kir_op_count(node);
    *(is_in_step(stage, node) ? &c.each_step : &c.each_point) += cost;
    if (node->kind == KIR_LOAD) c.worst_access = TD_MAX(c.worst_access, cost);
  }
  for (size_t i = 0; i < stage->stores.count; i++) {
    double cost = access_cost(&c, stage->stores.items[i].index, true);
    *(stage->is_scan ? &c.each_step : &c.each_point) += cost;
    c.worst_access = TD_MAX(c.worst_access, cost);
  }
  return c;
}

static choice estimate(const kir_stage *stage, size_t loop, int most_lanes) {
  return estimate_folded(stage, loop, 0,
                         loop == LL_NO_LOOP ? 1 : ll_power_of_two_above(TD_MIN(most_lanes, stage->loops[loop].extent)));
}

// The points of the loop in one vector.
static int step_of(const kir_stage *stage, const choice *c) {
  return c->lanes / (int)kir_trip_count(stage, c->folded_loops);
}

// Vectors for each point of the loops in the lanes.
static double share(const kir_stage *stage, const choice *c) {
  int64_t extent = c->lanes > 1 ? stage->loops[c->loop].extent : 1;
  return (double)kir_ceil_div(extent, step_of(stage, c)) / (double)extent / kir_trip_count(stage, c->folded_loops);
}

// For each point of the parallel loops.
static double cycles(const kir_stage *stage, const choice *parallel, const choice *reduction) {
  const double folding_alone = 10, folding_together = 3, scanning = 4;
  double steps = kir_trip_count(stage, kir_loops_of_kind(stage, KIR_REDUCTION));
  double outside = parallel->each_point * share(stage, parallel);
  if (reduction->lanes == 1) return outside + parallel->each_step * steps * share(stage, parallel);
  double inside = (reduction->each_step + (stage->is_scan ? scanning : 0)) * steps * share(stage, reduction);
  if (parallel->lanes == 1) return outside + inside + folding_alone * (double)stage->accumulators.count;
  // More code, and the last vector's spare lanes are reduced too: so only for a clear gain.
  return outside + (inside + folding_together * (double)stage->accumulators.count) * 1.15 * share(stage, parallel) *
                       parallel->lanes;
}

static bool may_gather_lanes(const kir_stage *stage, const choice *parallel, const choice *reduction) {
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    if (stage->accumulators.items[i].term->type == TD_PRED) return false;
  }
  return !stage->is_scan && parallel->lanes <= reduction->lanes;
}

static void choose_if_faster(const kir_stage *stage, choice new_parallel, choice new_reduction, choice *parallel,
                             choice *reduction) {
  if (cycles(stage, &new_parallel, &new_reduction) >= cycles(stage, parallel, reduction)) return;
  *parallel = new_parallel;
  *reduction = new_reduction;
}

static void choose_vector_loops(const td_target *target, const kir_stage *stage, choice *parallel, choice *reduction) {
  choice scalar = *parallel = *reduction = estimate(stage, LL_NO_LOOP, 1);
  for (size_t loop = stage->loop_count; loop--;) {
    bool is_reduction = stage->loops[loop].kind == KIR_REDUCTION;
    if (!ll_may_vectorize(stage, loop) || (stage->is_scan && is_reduction && loop + 1 < stage->loop_count)) continue;
    choice c = estimate(stage, loop, native_lanes(target, stage, KIR_BIT(loop)));
    choose_if_faster(stage, is_reduction ? scalar : c, is_reduction ? c : scalar, parallel, reduction);
    for (size_t rows = loop; is_reduction && c.lanes > 1 && rows--;) {
      if (stage->loops[rows].kind != KIR_PARALLEL || !ll_may_vectorize(stage, rows)) continue;
      choice gathered = estimate(stage, rows, c.lanes);
      if (may_gather_lanes(stage, &gathered, &c)) choose_if_faster(stage, gathered, c, parallel, reduction);
    }
  }
}

// Where the last parallel loops are short, a vector can hold them whole, for a few points of the loop before them.
static void try_folding(const kir_stage *stage, int lanes, choice *parallel, choice *reduction) {
  choice scalar = estimate(stage, LL_NO_LOOP, 1);
  uint64_t folded = 0;
  for (size_t loop = stage->loop_count; loop-- && !stage->is_ordered;) {
    if (stage->loops[loop].kind != KIR_PARALLEL) continue;
    double row = kir_trip_count(stage, folded);
    if (row > lanes || !ll_may_vectorize(stage, loop)) return;
    if (folded && row * (double)stage->loops[loop].extent >= lanes && (2 * row <= lanes || (folded & (folded - 1)))) {
      choose_if_faster(stage, estimate_folded(stage, loop, folded, lanes), scalar, parallel, reduction);
    }
    folded |= KIR_BIT(loop);
  }
}

// With vectors along the loop before a short last one, each point of that would store a few lanes of the same lines.
// Writing it out also settles the tests of where in it a point is.
static bool should_unroll(const kir_stage *stage, const choice *parallel) {
  enum { MOST_NODES = 300 };
  size_t last = stage->loop_count - 1;
  if (stage->accumulators.count || stage->is_ordered || stage->stores.count != 1 || parallel->loop + 1 != last)
    return false;
  const kir_node *index = stage->stores.items[0].index;
  int64_t extent = stage->loops[last].extent;
  bool gains = !parallel->folded_loops;
  for (size_t i = 0; i < stage->live.count; i++)
    gains |= stage->live.items[i]->kind == KIR_IN_RANGE && stage->live.items[i]->loops == KIR_BIT(last);
  return gains && extent <= LL_MAX_DENSE_STRIDE && extent * (int64_t)stage->live.count <= MOST_NODES &&
         kir_factor(index, last) == 1 && kir_factor(index, parallel->loop) == extent;
}

// With one short row in each lane, every step would load the same vectors again to pick its own elements.
static bool reduces_short_rows(const kir_stage *stage) {
  enum { MOST_NODES = 300, LEAST_ROWS = 64 };
  size_t last = stage->loop_count - 1;
  if (stage->loop_count < 2 || kir_loops_of_kind(stage, KIR_REDUCTION) != KIR_BIT(last) || stage->is_scan ||
      stage->is_ordered || !ll_may_vectorize(stage, last - 1) || stage->loops[last - 1].extent < LEAST_ROWS)
    return false;
  int64_t extent = stage->loops[last].extent;
  bool has_rows = false;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *load = stage->live.items[i];
    has_rows |= load->kind == KIR_LOAD && kir_factor(load->operands[0], last) == 1 &&
                kir_factor(load->operands[0], last - 1) == extent;
  }
  return has_rows && extent <= LL_MAX_DENSE_STRIDE && extent * (int64_t)stage->live.count <= MOST_NODES;
}

// Tiles that differ only in a short loop, and so use the same lines of memory, run one after another.
static size_t count_neighbours(const kir_stage *stage, const ll_tiling *tiling) {
  kir_accesses accesses = kir_list_accesses(stage);
  size_t count = 0;
  for (bool shares = !stage->is_ordered && tiling->run_count > 1; shares && count < tiling->cut; count += shares) {
    shares = false;
    for (const kir_access *a = accesses.items; a < TD_END(accesses); a++) {
      int64_t factor = llabs(kir_factor(a->index, tiling->loops[tiling->cut - 1 - count]));
      shares |= factor && factor < llabs(kir_factor(a->index, tiling->loops[tiling->cut]));
    }
  }
  return count;
}

// Lanes are counted for 32 bits, so a value of 64 fills two registers already. A few such, as in the counter of a
// random generator, do not count.
static bool has_wide_values(const kir_stage *stage) {
  enum { RARE_SHARE = 16 };
  int ops = 0, wide_ops = 0;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind != KIR_APPLY || !node->loops) continue;
    ops += kir_op_count(node);
    wide_ops += td_type_size(node->type) == 8 ? kir_op_count(node) : 0;
  }
  if (RARE_SHARE * wide_ops > ops) return true;
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    if (td_type_size(stage->accumulators.items[i].term->type) == 8) return true;
  }
  return false;
}

// A reduction waits on its last step, and a long formula on itself. Several registers at a time keep the core busy.
static int register_count(const kir_stage *stage, bool is_along_sum) {
  bool reduces = kir_loops_of_kind(stage, KIR_REDUCTION), is_wide = has_wide_values(stage);
  int size = 0;
  for (size_t i = 0; i < stage->live.count; i++)
    size += !reduces || is_in_step(stage, stage->live.items[i]) ? kir_op_count(stage->live.items[i]) : 0;
  double trips = kir_trip_count(stage, UINT64_MAX);
  // More registers are more code, which only a long run pays for.
  if (!reduces && (size < 10 || size > (is_wide ? 60 : 400))) return 1;
  if (!reduces) return trips >= 1 << 18 && !is_wide ? 4 : trips >= 1 << (size >= 24 ? 15 : 18) ? 2 : 1;
  if (trips < 512 || stage->is_scan) return 1;
  // A plain sum, as of a vector times a matrix, has registers to spare, and then reads memory in longer runs.
  bool is_plain_sum = !is_along_sum && stage->accumulators.count == 1 &&
                      stage->accumulators.items[0].combiner == TD_OP_ADD && size <= 8;
  for (size_t i = 0; i < stage->live.count; i++) is_plain_sum &= stage->live.items[i]->kind != KIR_IN_RANGE;
  bool is_long = kir_trip_count(stage, kir_loops_of_kind(stage, KIR_REDUCTION)) >= 16 && trips >= 1 << 18;
  return (is_plain_sum && is_long ? 8 : size <= 24 ? 4 : size <= 48 ? 2 : 1) >> is_wide;
}

static void widen(const td_target *target, const kir_stage *stage, choice *c) {
  if (c->lanes == 1) return;
  if (c->worst_access >= 2 * LL_MAX_MASKED_STRIDE) {
    c->lanes = TD_MIN(c->lanes, target->vector_bytes / 4);
    return;
  }
  for (int more = register_count(stage, stage->loops[c->loop].kind == KIR_REDUCTION);
       more > 1 && 2 * c->lanes <= stage->loops[c->loop].extent; more /= 2)
    c->lanes *= 2;
}

// Where masks are free, one loop with a mask is half the code of a loop and its tail.
static bool masks_all(const td_target *target, const kir_stage *stage, const choice *c) {
  return target->has_avx512 && !c->folded_loops && c->worst_access <= 1 &&
         share(stage, c) * c->lanes <= (c->lanes > 16 ? 1.15 : 2);
}

// With few results and a short step, more accumulators are the only way to overlap steps.
static bool should_interleave(const kir_stage *stage, const choice *parallel, int lanes, int ways) {
  int64_t extent = stage->loop_count ? stage->loops[stage->loop_count - 1].extent : 0;
  return kir_is_reorderable(stage) && !stage->is_scan && stage->accumulators.count == 1 && parallel->each_step < 5 &&
         parallel->lanes <= 2 * lanes && extent >= 8 * ways && extent % ways == 0;
}

cpu_nest cpu_plan_scalars(const kir_stage *stage) {
  return (cpu_nest){stage,
                    .parallel_lanes = 1,
                    .reduction_lanes = 1,
                    .unrolls = true,
                    .parallel = ll_order_loops(stage, kir_loops_of_kind(stage, KIR_PARALLEL), LL_NO_LOOP),
                    .reduction = ll_order_loops(stage, kir_loops_of_kind(stage, KIR_REDUCTION), LL_NO_LOOP)};
}

cpu_nest cpu_plan_nest(const td_target *target, const kir_stage *stage, bool is_alone) {
  enum { WAYS = 4, MOST_SCALAR_OPS = 48 };
  // What counts in so small a stage is how soon a store reaches the next load. That takes a few cycles between scalars,
  // and several times as long if either is masked or they differ in width.
  if (kir_scalar_op_count(stage) <= MOST_SCALAR_OPS) return cpu_plan_scalars(stage);
  if (reduces_short_rows(stage)) stage = kir_unroll_reduction(stage);
  stage = kir_split_last_loop(stage, target->vector_bytes / 8);
  int lanes = native_lanes(target, stage, UINT64_MAX);
  choice parallel, reduction;
  choose_vector_loops(target, stage, &parallel, &reduction);
  try_folding(stage, lanes, &parallel, &reduction);
  if (should_unroll(stage, &parallel)) return cpu_plan_nest(target, kir_unroll_last_loop(stage), is_alone);
  if (!parallel.folded_loops) widen(target, stage, reduction.lanes > 1 ? &reduction : &parallel);
  parallel.lanes = reduction.lanes > 1 ? TD_MIN(parallel.lanes, reduction.lanes) : parallel.lanes;
  double point_cost = kir_stage_cost(target, stage) /
                      kir_trip_count(stage, ~(kir_loops_of_kind(stage, KIR_REDUCTION) | parallel.folded_loops));
  if (reduction.lanes > 1 && point_cost * parallel.lanes > longest_tile_cost) parallel = estimate(stage, LL_NO_LOOP, 1);
  cpu_nest n = {stage,
                .parallel_lanes = parallel.lanes,
                .reduction_lanes = reduction.lanes,
                .folded_loops = parallel.folded_loops,
                .masks_parallel = masks_all(target, stage, &parallel),
                .masks_reduction = masks_all(target, stage, &reduction)};
  if (reduction.lanes == 1 && should_interleave(stage, &parallel, lanes, WAYS))
    n.stage = kir_interleave_reduction(stage, WAYS);
  n.parallel = ll_order_loops(n.stage, kir_loops_of_kind(stage, KIR_PARALLEL) & ~n.folded_loops, parallel.loop);
  n.reduction = ll_order_loops(n.stage, kir_loops_of_kind(stage, KIR_REDUCTION), reduction.loop);
  if (is_alone) {
    double points = (double)n.parallel.tile_points * td_tile_cost(target) / kir_stage_cost(target, stage);
    ll_cut_tiles(stage, &n.parallel, points, step_of(stage, &parallel));
    n.parallel.neighbours = count_neighbours(stage, &n.parallel);
    double tile_cost = point_cost * (double)n.parallel.tile_points;
    if (tile_cost > longest_tile_cost) {
      double steps = kir_trip_count(n.stage, kir_loops_of_kind(n.stage, KIR_REDUCTION));
      ll_cut_tiles(n.stage, &n.reduction, steps * pass_cost / tile_cost, n.reduction_lanes);
    }
  }
  return n;
}
