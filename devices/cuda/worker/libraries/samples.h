// The sample for each library call.
#pragma once

#include "devices/cuda/worker/libraries/sample.h"

// It keeps the types, the layouts, what is added, the kind of convolution, and whether that has groups, strides,
// dilations and uneven padding. Calls that agree in those have the same sample.
td_gpu_sample td_gpu_shrink_call(td_arena *arena, const Td__LibraryCall *call);
// Sets the values.
void td_gpu_solve_sample(td_arena *arena, td_gpu_sample *sample);
