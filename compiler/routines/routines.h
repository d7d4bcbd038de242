// The passes that make routines.
#pragma once

#include "compiler/target/target.h"
#include "core/hlo/graph.h"

// Of large decompositions, triangular solves and Fourier transforms. It must run before they are expanded.
td_status td_use_routines(td_module *module, const td_target *target);
// Of attention whose scores nothing else reads. It leaves those behind as dead code.
td_status td_route_attention(td_module *module, const td_target *target);
// For the CPU: only those that no expansion could stand in for.
TD_MUST_USE td_status td_use_needed_routines(td_module *module, const td_target *target);
// For the CPU, late: concatenates of many arrays.
TD_MUST_USE td_status td_route_concatenates(td_module *module, const td_target *target);
// For the CPU, after the last merging of equal instructions.
TD_MUST_USE td_status td_drop_unused_eigenvectors(td_module *module);
