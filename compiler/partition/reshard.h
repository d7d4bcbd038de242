// From one tiling of an array to another.
#pragma once

#include "compiler/partition/exchange.h"

// `whole` is the array's shape before it was split.
hlo_value spmd_emit_reshard(spmd_emitter *e, const td_shape *whole, hlo_value x, spmd_tiling from, spmd_tiling to);
// About the bytes that each device receives. 0 only if none does.
double spmd_reshard_cost(const spmd_grid *grid, const td_shape *whole, spmd_tiling from, spmd_tiling to);
