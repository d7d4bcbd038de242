// What each op becomes on one device.
#pragma once

#include "compiler/partition/step.h"

// Takes the operands as `tilings` has them, and gives the results so. A partial sum of narrow floats may be f32.
void spmd_emit_step(spmd_step *s, hlo_value *operands, hlo_value *results);
