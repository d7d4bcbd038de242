// A small case of a library call, with its answer.
#pragma once

#include "devices/cuda/worker/libraries/library.h"

enum { TD_GPU_MOST_SAMPLE_ARRAYS = 5 };

// Each array is dense, and its slice is its number here.
typedef struct td_gpu_sample {
  Td__LibraryCall *call;
  Td__LibraryArray *arrays[TD_GPU_MOST_SAMPLE_ARRAYS];
  size_t count, written;
} td_gpu_sample;

// It keeps the types, the layouts, what is added, the kind of convolution, and whether that has groups, strides,
// dilations and uneven padding. Calls that agree in those have the same sample.
td_gpu_sample td_gpu_shrink_call(td_arena *arena, const Td__LibraryCall *call);
// Gives the elements of each array. Those of the written one are the answer, whose sums are exact in any order.
void td_gpu_solve_sample(td_arena *arena, const td_gpu_sample *sample, void **elements);
