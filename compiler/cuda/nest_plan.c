// Chooses a nest's vectors and teams.
#include <stdlib.h>

#include "compiler/cuda/nest.h"
#include "compiler/kernel/analysis.h"
#include "compiler/kernel/loops.h"
#include "compiler/target/cost.h"

enum {
  ACCESS_BYTES = 16,
  // A thread of a team sums at least this much on its own, if the GPU is busy anyway.
  STEPS_PER_MEMBER = 16,
  // Teams of several warps keep a value of each accumulator in shared memory.
  MAX_SHARED_ACCUMULATORS = 2,
  MAX_SHARED_BYTES_PER_THREAD = 64,
  // So that a block still reads whole cache lines.
  LEAST_COLUMNS = 8,
  MAX_COLUMN_TEAM = 64,
  LEAST_COLUMN_STEPS = 4,
  MAX_VECTOR_NODES = 2048,
};

// Enough to keep the GPU busy.
static int64_t plenty_of_threads(const td_target *target) {
  return (int64_t)td_busy_tiles(target) * GPU_BLOCK_THREADS / 2;
}

static bool is_dense(const kir_node *index, size_t loop) {
  return llabs(kir_factor(index, loop)) == 1 && kir_is_linear(index, loop);
}

// How many loads and stores run along the loop. Those within the reduction count for more.
static double dense_accesses(const kir_stage *stage, size_t loop) {
  kir_accesses accesses = kir_list_accesses(stage);
  double weight = 0;
  for (size_t i = 0; i < accesses.count; i++) {
    const kir_node *index = accesses.items[i].index;
    if (is_dense(index, loop)) weight += kir_trip_count(stage, index->loops);
  }
  return weight;
}

static size_t densest_loop(const kir_stage *stage, kir_loop_kind kind) {
  size_t best = LL_NO_LOOP;
  for (size_t loop = stage->loop_count; loop--;) {
    if (stage->loops[loop].kind != kind) continue;
    bool is_better = best == LL_NO_LOOP ||
                     (stage->loops[loop].extent >= 8 && dense_accesses(stage, loop) > dense_accesses(stage, best));
    if (is_better) best = loop;
  }
  return best;
}

// An access that is not aligned is taken apart into narrow ones that lie far apart. The cache forgives that in a few
// loads, but not in a store.
static bool are_mostly_wide(kir_accesses accesses, size_t loop, int lanes) {
  double wide = 0, narrow = 0;
  for (const kir_access *access = accesses.items; access < TD_END(accesses); access++) {
    if (!(access->index->loops & KIR_BIT(loop))) continue;
    bool is_wide = ll_is_aligned(access->index, loop, lanes);
    // LLVM 19 loads 16 bytes as four words, whatever their alignment.
    if (!is_wide && (!access->load || lanes == ACCESS_BYTES)) return false;
    double count = kir_trip_count(access->index->stage, access->index->loops);
    *(is_wide ? &wide : &narrow) += TD_MIN(count, (double)kir_element_count(access->buffer, access->type));
  }
  return wide >= narrow;
}

// As many as make one wide access, if the code stays small.
static int widest_lanes(const kir_stage *stage, size_t loop) {
  if (loop == LL_NO_LOOP || !ll_may_vectorize(stage, loop) || (stage->follows && loop == 0)) return 1;
  kir_accesses accesses = kir_list_accesses(stage);
  // Of the accesses that a reduction makes most often.
  size_t widest = 0;
  double most = 0;
  for (const kir_access *a = accesses.items; a < TD_END(accesses); a++) {
    double count = kir_trip_count(stage, a->index->loops & kir_loops_of_kind(stage, KIR_REDUCTION));
    if (!(a->index->loops & KIR_BIT(loop)) || count < most) continue;
    widest = TD_MAX(count > most ? 0 : widest, td_type_size(a->type));
    most = count;
  }
  int lanes = widest ? (int)(ACCESS_BYTES / widest) : 1;
  while (lanes > 1 && ((size_t)lanes * stage->live.count > MAX_VECTOR_NODES || !are_mostly_wide(accesses, loop, lanes)))
    lanes /= 2;
  return lanes;
}

static gpu_space make_space(const td_target *target, const kir_stage *stage, kir_loop_kind kind, size_t innermost,
                            int lanes) {
  gpu_space result = {ll_order_loops(stage, kir_loops_of_kind(stage, kind), innermost), lanes};
  // A single long loop may end in a short vector. Others would lose their alignment from row to row.
  bool may_end_short =
      kind == KIR_PARALLEL && stage->loop_count == 1 && result.order.tile_points >= plenty_of_threads(target);
  while (result.lanes > 1 && !may_end_short && stage->loops[innermost].extent % result.lanes) result.lanes /= 2;
  result.count = kir_ceil_div(result.order.tile_points, result.lanes);
  return result;
}

static void share_rows(const td_target *target, const kir_stage *stage, size_t along, int64_t wanted, gpu_nest *n) {
  // Short rows need their threads more than wide loads, unless there are many.
  int lanes = widest_lanes(stage, along);
  bool is_long = n->steps.count >= 4 * GPU_WARP;
  if (!is_long && n->units.count * (n->steps.count / lanes) < wanted) lanes = 1;
  n->steps = make_space(target, stage, KIR_REDUCTION, along, lanes);
  if (is_long && n->steps.order.count == 1)
    n->steps = (gpu_space){n->steps.order, lanes, n->steps.order.tile_points / lanes};
  int most = stage->accumulators.count <= MAX_SHARED_ACCUMULATORS ? GPU_BLOCK_THREADS : GPU_WARP;
  for (; 2 * n->team <= TD_MIN(most, n->steps.count); n->team *= 2) {
    bool is_narrow = n->team < 8 || (n->team < GPU_WARP && n->steps.count >= n->team * STEPS_PER_MEMBER);
    if (n->units.count * n->team >= wanted && !is_narrow) break;
  }
}

static void share_columns(const td_target *target, const kir_stage *stage, size_t across, gpu_nest *n) {
  size_t bytes = 0;
  for (size_t i = 0; i < stage->accumulators.count; i++) bytes += td_type_size(stage->accumulators.items[i].term->type);
  if (bytes > MAX_SHARED_BYTES_PER_THREAD) return;
  int lanes = widest_lanes(stage, across);
  while ((size_t)lanes * bytes > MAX_SHARED_BYTES_PER_THREAD) lanes /= 2;
  n->units = make_space(target, stage, KIR_PARALLEL, across, lanes);
  // Where that leaves multiprocessors idle, a block reads only one sector of each row.
  int most = GPU_BLOCK_THREADS / LEAST_COLUMNS;
  if (n->units.count < (int64_t)LEAST_COLUMNS * target->cores && n->units.lanes >= 4) most = GPU_BLOCK_THREADS / 2;
  if (n->units.count < LEAST_COLUMNS) most = TD_MAX(most, MAX_COLUMN_TEAM);
  while (2 * n->team <= TD_MIN(most, n->steps.count / LEAST_COLUMN_STEPS) &&
         n->units.count * n->team < plenty_of_threads(target)) {
    n->team *= 2;
  }
  n->reads_columns = n->team > 1;
}

gpu_nest gpu_plan_nest(const td_target *target, const kir_stage *stage, bool is_alone) {
  size_t across = densest_loop(stage, KIR_PARALLEL);
  size_t along = kir_is_reorderable(stage) ? densest_loop(stage, KIR_REDUCTION) : LL_NO_LOOP;
  int64_t wanted = is_alone ? plenty_of_threads(target) : GPU_BLOCK_THREADS;
  gpu_nest n = {make_space(target, stage, KIR_PARALLEL, across, 1), make_space(target, stage, KIR_REDUCTION, along, 1),
                1};
  bool may_share = along != LL_NO_LOOP;
  bool reads_rows = may_share && stage->loops[along].extent >= 8 &&
                    (across == LL_NO_LOOP || dense_accesses(stage, along) > dense_accesses(stage, across));
  // The stages of a part have no shared memory to spare for columns.
  bool may_share_columns = may_share && is_alone && across != LL_NO_LOOP && n.steps.count >= GPU_WARP;
  if (!reads_rows && may_share_columns) {
    share_columns(target, stage, across, &n);
  } else if (reads_rows || (may_share && n.units.count * 4 <= wanted && n.steps.count >= GPU_WARP)) {
    share_rows(target, stage, along, wanted, &n);
  } else if (n.steps.count == 1 || n.units.count >= wanted) {  // Otherwise threads matter more than wide loads.
    n.units = make_space(target, stage, KIR_PARALLEL, across, widest_lanes(stage, across));
  }
  return n;
}

const kir_stage *gpu_join_odd_rows(const td_target *target, const kir_stage *stage) {
  if (stage->loop_count < 2 || stage->accumulators.count || stage->follows ||
      kir_trip_count(stage, UINT64_MAX) > INT32_MAX)
    return stage;
  int lanes = gpu_plan_nest(target, stage, true).units.lanes;
  if (lanes >= 4) return stage;
  const kir_stage *flat = kir_flatten_loops(stage);
  return gpu_plan_nest(target, flat, true).units.lanes > 2 * lanes ? flat : stage;
}

gpu_nest gpu_plan_scan(const td_target *target, const kir_stage *stage) {
  size_t along = stage->loop_count - 1;
  gpu_nest n = {make_space(target, stage, KIR_PARALLEL, LL_NO_LOOP, 1),
                make_space(target, stage, KIR_REDUCTION, LL_NO_LOOP, 1), 1};
  bool reads_rows = n.steps.count > 1 && is_dense(stage->stores.items[0].index, along);
  if (n.steps.count == 1 || (!reads_rows && n.units.count >= plenty_of_threads(target) / STEPS_PER_MEMBER)) return n;
  if (reads_rows) n.steps = make_space(target, stage, KIR_REDUCTION, along, widest_lanes(stage, along));
  while (n.team < TD_MIN(GPU_BLOCK_THREADS, n.steps.count) &&
         (n.team < GPU_WARP || n.units.count * n.team < plenty_of_threads(target))) {
    n.team *= 2;
  }
  return n;
}
