// Replaces the ops that the op table flags EXPANDED with the primitives that back ends know.
#pragma once

#include "core/hlo/graph.h"

TD_MUST_USE td_status td_expand_ops(td_module *module);
// Only singular value decompositions, into the decompositions that a GPU's library has.
TD_MUST_USE td_status td_expand_svds(td_module *module);
