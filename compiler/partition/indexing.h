// The ops whose indices are data, on one device. Where an indexed dimension is split, each device serves the indices
// that fall in its piece.
#pragma once

#include "compiler/partition/step.h"

hlo_value spmd_emit_dynamic_slice(spmd_step *s);
hlo_value spmd_emit_dynamic_update_slice(spmd_step *s);
hlo_value spmd_emit_gather(spmd_step *s);
hlo_value spmd_emit_scatter(spmd_step *s);
