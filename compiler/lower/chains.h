// Finding attention, and whatever else makes a large matrix of scores from a short sum only to reduce it again. Each
// reader of such scores computes them anew on the tensor cores, so they never reach memory.
#pragma once

#include "compiler/rewrite/placement.h"
#include "compiler/target/target.h"
#include "core/hlo/graph.h"

// Sets TD_FUSED for the scores, and all that is made from them point by point. The lists are by id.
void td_place_chains(const td_computation *computation, const td_target *target, const bool *is_compared,
                     td_placement *placements);
