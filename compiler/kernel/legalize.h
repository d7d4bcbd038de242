// Takes out of a stage what its target has no instructions for. This is the last step before it is scheduled.
#pragma once

#include "compiler/kernel/ir.h"

typedef struct kir_instruction_set {
  bool converts_f16;    // To and from f32.
  bool rounds_to_bf16;  // From f32, with subnormals.
} kir_instruction_set;

// Each narrow float becomes the integer of its code. Only a conversion that the target has still names such a type,
// with a bitcast on that side.
kir_stage *kir_legalize(kir_stage *stage, kir_instruction_set target);
