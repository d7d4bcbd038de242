#include "compiler/plan/gpu_splits.h"

#include <math.h>
#include <stdlib.h>

#include "compiler/kernel/analysis.h"
#include "compiler/target/cost.h"

enum {
  LEAST_SIDE = 16,
  LEAST_TILE_STEPS = 128,
  ROW_STEPS = 8192,
  BLOCK_COLUMNS = 16,
  LEAST_COLUMN_STEPS = 512,
  // No thread adds up more than this, which bounds the rounding error.
  LONGEST_SUM = 8192,
};

double td_gpu_product_tiles(const kir_stage *stage) {
  kir_contraction c = kir_find_contraction(stage);
  double rows = kir_trip_count(stage, c.rows), columns = kir_trip_count(stage, c.columns);
  if (!c.a || TD_MIN(rows, columns) < LEAST_SIDE) return 0;
  return kir_trip_count(stage, c.batch | c.broadcast) * ceil(rows / TD_GPU_TILE_SIDE) *
         ceil(columns / TD_GPU_TILE_SIDE);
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
  double tiles = td_gpu_product_tiles(stage), block = 0;
  if (tiles) {
    block = TD_MAX(steps * tiles / (blocks / 2), LEAST_TILE_STEPS);
  } else if (reduces_rows(stage)) {
    block = TD_MIN(TD_MAX(steps * points / blocks, ROW_STEPS), 32 * LONGEST_SUM);
  } else {
    block = TD_MIN(TD_MAX(steps * points / (blocks * BLOCK_COLUMNS), LEAST_COLUMN_STEPS), LONGEST_SUM);
  }
  // A power of two keeps vectors aligned.
  return steps > 2 * block ? INT64_C(1) << (int)ceil(log2(block)) : 0;
}
