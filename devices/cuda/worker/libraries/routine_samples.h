// The samples of routines.
#pragma once

#include "devices/cuda/worker/libraries/sample.h"

// It keeps the kind, the types and the options.
void td_gpu_shrink_routine(td_arena *arena, td_gpu_sample *sample);
// Fills in the values, which start as zeros.
void td_gpu_solve_routine(td_arena *arena, td_gpu_sample *sample);
