#include "compiler/plan/gpu_splits.h"

#include <math.h>
#include <stdlib.h>

#include "compiler/kernel/analysis.h"
#include "compiler/kernel/tensor_cores.h"
#include "compiler/target/cost.h"

enum {
  LEAST_SIDE = 16,
  LARGEST_SIDE = 128,
  LEAST_TILE_STEPS = 128,
  LEAST_TENSOR_STEPS = 512,
  ROW_STEPS = 8192,
  BLOCK_COLUMNS = 64,
  LEAST_COLUMN_STEPS = 512,
  // No thread adds up more than this, which bounds the rounding error.
  LONGEST_SUM = 8192,
};

static double count_tiles(const kir_stage *stage, td_gpu_tiling t) {
  uint64_t batch = kir_loops_of_kind(stage, KIR_PARALLEL) & ~(t.product.rows | t.product.columns);
  return kir_trip_count(stage, batch) * ceil(kir_trip_count(stage, t.product.rows) / (double)t.rows) *
         ceil(kir_trip_count(stage, t.product.columns) / (double)t.columns);
}

// The least power of two that covers the loops, within the limits.
static int64_t side_for(const kir_stage *stage, uint64_t loops) {
  int64_t side = LEAST_SIDE;
  while (side < LARGEST_SIDE && (double)side < kir_trip_count(stage, loops)) side *= 2;
  return side;
}

static void shrink(const kir_stage *stage, td_gpu_tiling *t, double wanted, int64_t least_side) {
  while (count_tiles(stage, *t) < wanted && TD_MAX(t->rows, t->columns) > least_side)
    *(t->rows >= t->columns ? &t->rows : &t->columns) /= 2;
}

// Large tiles load least, but each multiprocessor needs one. A product with few rows waits for memory, and needs more.
static td_gpu_tiling tile_for_tensor_cores(const td_target *target, const kir_stage *stage, kir_contraction c) {
  td_gpu_tiling t = {c, side_for(stage, c.rows), side_for(stage, c.columns)};
  bool is_narrow = TD_MIN(t.rows, t.columns) < TD_GPU_TILE_SIDE;
  shrink(stage, &t, is_narrow ? td_busy_tiles(target) : target->cores, TD_GPU_TILE_SIDE);
  if (is_narrow) shrink(stage, &t, target->cores, TD_MIN(t.rows, t.columns));
  return t;
}

static td_gpu_tiling tile_chain(const kir_stage *stage, const kir_chain *chain) {
  kir_contraction c = {.rows = KIR_BIT(chain->row_loop), .columns = chain->product.columns};
  double columns = kir_trip_count(stage, c.columns), tiles = ceil(columns / LARGEST_SIDE);
  return (td_gpu_tiling){c, LARGEST_SIDE, TD_ROUND_UP((int64_t)ceil(columns / tiles), 16)};
}

td_gpu_tiling td_gpu_tile_product(const td_target *target, const kir_stage *stage) {
  kir_chain chain = kir_find_chain(target, stage);
  kir_contraction c = kir_find_contraction(stage);
  td_gpu_tiling t = {c.rows > c.columns ? kir_swap_factors(c) : c, TD_GPU_TILE_SIDE, TD_GPU_TILE_SIDE};
  if (chain.count) {
    t = tile_chain(stage, &chain);
  } else if (kir_uses_tensor_cores(target, stage)) {
    t = tile_for_tensor_cores(target, stage, t.product);
  } else if (!c.a || TD_MIN(kir_trip_count(stage, c.rows), kir_trip_count(stage, c.columns)) < LEAST_SIDE) {
    return t;
  }
  t.count = count_tiles(stage, t);
  return t;
}

// Whether most of what is loaded lies along a reduction loop.
static bool reduces_rows(const kir_stage *stage) {
  double along = 0, across = 0;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    for (size_t loop = 0; node->kind == KIR_LOAD && loop < stage->loop_count; loop++) {
      if (llabs(kir_factor(node->operands[0], loop)) != 1) continue;
      *(stage->loops[loop].kind == KIR_REDUCTION ? &along : &across) += kir_trip_count(stage, node->loops);
    }
  }
  return along >= across;
}

int64_t td_gpu_reduction_block(const td_target *target, const kir_stage *stage) {
  if (!kir_is_reorderable(stage) || stage->is_scan) return 0;
  uint64_t reduction = kir_loops_of_kind(stage, KIR_REDUCTION);
  double points = kir_trip_count(stage, ~reduction), steps = kir_trip_count(stage, reduction);
  // A block of threads shares a row, or some columns. A product's blocks take twice the registers.
  double blocks = td_busy_tiles(target);
  double tiles = td_gpu_tile_product(target, stage).count, block = 0;
  if (tiles) {
    block = TD_MAX(steps * tiles / (blocks / 2),
                   kir_uses_tensor_cores(target, stage) ? LEAST_TENSOR_STEPS : LEAST_TILE_STEPS);
  } else if (reduces_rows(stage)) {
    block = TD_MIN(TD_MAX(steps * points / blocks, ROW_STEPS), 32 * LONGEST_SUM);
  } else {
    block = TD_MIN(TD_MAX(steps * points / (blocks * BLOCK_COLUMNS), LEAST_COLUMN_STEPS), LONGEST_SUM);
  }
  // A power of two keeps vectors aligned.
  return steps > 2 * block ? INT64_C(1) << (int)ceil(log2(block)) : 0;
}
