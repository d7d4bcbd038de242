// A small case of a library call, with its answer.
#pragma once

#include <complex.h>

#include "devices/cuda/worker/libraries/library.h"

enum { TD_GPU_MOST_SAMPLE_ARRAYS = 5 };

// Each array is dense, and its slice is its number here.
typedef struct td_gpu_sample {
  Td__LibraryCall *call;
  Td__LibraryArray *arrays[TD_GPU_MOST_SAMPLE_ARRAYS];
  size_t count;
  bool is_written[TD_GPU_MOST_SAMPLE_ARRAYS];
  // The elements of each array, in the order of memory. Those of a written one are the answer, where NaN means any.
  double complex *values[TD_GPU_MOST_SAMPLE_ARRAYS];
  double tolerance;      // As a share of the largest element of an answer.
  bool has_free_phases;  // Each column of the first result may be multiplied by a number of size 1.
} td_gpu_sample;

// Replaces `*array`, unless it is NULL, with one of the sample whose dimensions lie in the same order. Those of size 1
// must stay so.
void td_gpu_shrink_array(td_arena *arena, td_gpu_sample *sample, Td__LibraryArray **array, const int64_t *sizes);
double complex *td_gpu_sample_element(const td_gpu_sample *sample, const Td__LibraryArray *array, const int64_t *index);
// The index of an element, counted with the last dimension fastest.
void td_gpu_unravel(const Td__LibraryArray *array, int64_t number, int64_t *index);

// In the array's own type.
void *td_gpu_encode_sample(td_arena *arena, const td_gpu_sample *sample, size_t number);
// Fails unless the elements are what the array should hold after the call.
TD_MUST_USE td_status td_gpu_compare_sample(const td_gpu_sample *sample, size_t number, const void *elements);
