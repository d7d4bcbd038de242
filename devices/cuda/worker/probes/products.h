// The tensor cores, used as compiler/cuda/fragments.h and tiles.c use them.
#pragma once

#include "devices/cuda/worker/probes/kernel.h"

void td_probe_write_products(td_arena *arena, td_text *ptx);
// Checks the kernels of that probe.
TD_MUST_USE td_status td_probe_check_products(td_gpu_module *module, td_cuda_probe probe);
