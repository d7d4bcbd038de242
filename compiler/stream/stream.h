// The pass that keeps large intermediate arrays out of memory. See region.h.
#pragma once

#include "compiler/target/target.h"
#include "core/hlo/graph.h"

// Makes one level of loops. Their bodies, and the last short chunks, may be worth another. Leaves dead code behind.
TD_MUST_USE td_status td_stream_once(td_module *module, const td_target *target, bool *changes);
