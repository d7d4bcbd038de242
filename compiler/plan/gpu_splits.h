// When a GPU does a reduction in two stages.
#pragma once

#include "compiler/kernel/analysis.h"
#include "compiler/target/target.h"

enum { TD_GPU_TILE_SIDE = 64 };

// A block's share of the results of a product or a chain.
typedef struct td_gpu_tiling {
  kir_contraction product;  // Its columns have the innermost loop that only one factor has.
  int64_t rows, columns;
  double count;  // 0 if the stage is not done in tiles.
} td_gpu_tiling;

td_gpu_tiling td_gpu_tile_product(const td_target *target, const kir_stage *stage);
// For kir_split_reduction. 0 if the stage keeps the GPU busy as it is.
int64_t td_gpu_reduction_block(const td_target *target, const kir_stage *stage);
