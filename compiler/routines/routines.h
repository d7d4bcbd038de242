// The passes that make routines.
#pragma once

#include "compiler/target/target.h"
#include "core/hlo/graph.h"

// Of large decompositions, triangular solves and Fourier transforms. It must run before they are expanded.
td_status td_use_routines(td_module *module, const td_target *target);
