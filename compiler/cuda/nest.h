// A stage as a flat list of units, in the order of memory. A unit is a point of the parallel loops, or a vector of
// them. One thread takes it, or a team that shares its reduction.
#pragma once

#include "compiler/cuda/block.h"

// Loops, of which the last counts in vectors.
typedef struct gpu_space {
  ll_tiling order;
  int lanes;
  int64_t count;  // A short last vector counts among the units, but not among the steps.
} gpu_space;

typedef struct gpu_nest {
  gpu_space units, steps;
  int team;
  // Neighbouring threads must read neighbouring memory. So they are one team if the reduction runs along rows, and
  // have neighbouring units if it runs down columns.
  bool reads_columns;
} gpu_nest;

gpu_nest gpu_plan_nest(const td_target *target, const kir_stage *stage, bool is_alone);
// Rows of odd length have no aligned vectors, but the whole array may. Returns the stage with one loop if so.
const kir_stage *gpu_join_odd_rows(const td_target *target, const kir_stage *stage);
gpu_nest gpu_plan_scan(const td_target *target, const kir_stage *stage);

// Binds the space's loops to its point or vector of this number. `mask` may be NULL.
void gpu_bind_number(ll_scope *s, const gpu_space *among, ll_value number, ll_value mask);
