// The instructions on f16 and bf16, used as compiler/cuda/halves.c uses them.
#pragma once

#include "devices/cuda/worker/probes/kernel.h"

void td_probe_write_halves(td_arena *arena, td_text *ptx, int capability);
TD_MUST_USE td_status td_probe_check_halves(td_gpu_module *module, int capability);
