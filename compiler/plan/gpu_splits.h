// When a GPU does a reduction in two stages.
#pragma once

#include "compiler/kernel/ir.h"
#include "compiler/target/target.h"

enum { TD_GPU_TILE_SIDE = 64 };

// How many square tiles of results a matrix product has. 0 if the stage is none, or is too narrow for tiles.
double td_gpu_product_tiles(const kir_stage *stage);
// For kir_split_reduction. 0 if the stage keeps the GPU busy as it is.
int64_t td_gpu_reduction_block(const td_target *target, const kir_stage *stage);
