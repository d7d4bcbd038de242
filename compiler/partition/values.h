// The versions of a value in the emitted program. Each is made once, from the one that is cheapest.
#pragma once

#include "compiler/partition/step.h"

// Constants and broadcasts are made anew in whatever tiling is asked for.
static inline bool spmd_is_made_on_demand(const spmd_value *value) {
  return value->maker && value->maker->demand_depth;
}
// The wish, as far as it fits the array.
spmd_tiling spmd_wished_tiling(const spmd_emitter *e, const spmd_value *value, bool must_divide);
// Adds a version, and makes it the home.
void spmd_define(spmd_emitter *e, spmd_value *value, spmd_tiling tiling, hlo_value local);
hlo_value spmd_fetch(spmd_emitter *e, spmd_value *value, spmd_tiling tiling);
// As spmd_reshard_cost.
double spmd_fetch_cost(spmd_emitter *e, const spmd_value *value, spmd_tiling tiling);
// Fetches the step's operands, and emits it.
void spmd_run_step(spmd_step *step, hlo_value *results);
