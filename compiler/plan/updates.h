// An update-slice, a scatter and a loop can change an array in place only if nothing reads its old value afterwards.
// So other readers go first, and a small part of the array that is needed later is set aside.
#pragma once

#include "core/hlo/graph.h"

// Returns the instructions that are not fused, in the order to run them. What is set aside is no longer `fused`.
// `effects` is td_module_effects.
td_instructions td_order_around_updates(const td_computation *computation, const bool *effects, bool *fused);
