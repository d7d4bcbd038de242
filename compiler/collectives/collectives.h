// From HLO's collectives to the exchanges of a plan.
#pragma once

#include "compiler/target/target.h"
#include "core/hlo/graph.h"
#include "proto/executable.pb-c.h"

// Leaves only collectives that are one exchange each, with ordinary ops around them. Such a one has an array that is
// not empty, which it cuts or joins along dimension 0, and reduces only by a sum that the target's devices do.
TD_MUST_USE td_status td_lower_collectives(td_module *module, const td_target *target);
// Then makes one collective of small ones that are alike and do not depend on each other.
TD_MUST_USE td_status td_combine_collectives(td_module *module, const td_target *target);
// The exchange of a collective that is left.
Td__Exchange *td_describe_exchange(const td_module *module, const td_instruction *collective);
