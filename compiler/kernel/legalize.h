// Takes out of a stage what its target has no instructions for. This is the last step before it is scheduled.
#pragma once

#include "compiler/kernel/ir.h"
#include "compiler/target/target.h"

// Each narrow float becomes the integer of its code. Only an op that the target has still names such a type, with
// a bitcast on that side. A product for the tensor cores gets narrow factors.
kir_stage *kir_legalize(kir_stage *stage, const td_target *target);
