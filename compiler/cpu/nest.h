// How a stage runs as a plain loop nest, with one loop in vectors.
#pragma once

#include "compiler/cpu/schedule.h"

typedef struct cpu_nest {
  const kir_stage *stage;
  ll_tiling parallel, reduction;  // The tiles of the reduction are passes. With several, a tile is one vector.
  // Of the last loop of each tiling; 1 for scalars. If both have lanes, each lane of the parallel loop is reduced on
  // its own, and the results are gathered into one vector.
  int parallel_lanes, reduction_lanes;
  uint64_t folded_loops;                          // Within the parallel lanes.
  bool masks_parallel, masks_reduction, unrolls;  // See ll_walk.masks_all.
  cpu_prefetches prefetches;
} cpu_nest;

// nest_plan.c
cpu_nest cpu_plan_nest(const td_target *target, const kir_stage *stage, bool is_alone);
cpu_nest cpu_plan_scalars(const kir_stage *stage);
