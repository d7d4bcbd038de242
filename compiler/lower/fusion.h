// Loop fusion: which instructions get no memory, and are computed inside the stages that use them.
#pragma once

#include "compiler/options.h"
#include "compiler/target/target.h"
#include "core/hlo/graph.h"

// For each instruction, by id. None, if not `enabled`. Nothing is fused with a call to a library.
bool *td_choose_fused(const td_computation *computation, bool enabled, const td_target *target);

// Of computing one element of an op that is elementwise or a view.
double td_element_cost(const td_target *target, const td_instruction *x);
