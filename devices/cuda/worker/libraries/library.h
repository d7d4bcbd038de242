// Kernels that cuBLASLt or cuDNN can stand in for.
#pragma once

#include "devices/cuda/worker/process.h"
#include "proto/executable.pb-c.h"

// A library's own type begins with this.
typedef struct td_gpu_call {
  td_status (*launch)(const struct td_gpu_call *call, void *const *slices, void *workspace, cudaStream_t stream);
  void (*destroy)(struct td_gpu_call *call);
  size_t workspace_bytes;  // Each run has its own.
} td_gpu_call;

// An error says why the library is absent or declines. With `*call` set all the same, it says why that is a slower one.
// The message must outlive the call.
TD_MUST_USE td_status td_gpu_plan_product(const Td__LibraryProduct *product, td_gpu_call **call);
TD_MUST_USE td_status td_gpu_plan_convolution(const Td__LibraryConvolution *convolution, td_gpu_call **call);

// ---- For the two of them ----

// A library is a structure of these members, which are filled from a list of their names.
#define TD_GPU_FUNCTION_MEMBER(name) __typeof__(name) *(name);
#define TD_GPU_FUNCTION_NAME(name) #name,
typedef struct td_gpu_library {
  const char *file;
  const char *const *names;  // Ended by NULL.
  void *functions;
  td_status (*create_handle)(void);
  bool is_open;
} td_gpu_library;

// Loads it unless that is done. After a failure, the next call tries again.
TD_MUST_USE td_status td_gpu_library_open(td_gpu_library *library);

size_t td_gpu_array_offset_bytes(const Td__LibraryArray *array);
void *td_gpu_array_address(const Td__LibraryArray *array, void *const *slices);
// Fails unless it has this rank and some elements, and every offset within it fits an int.
TD_MUST_USE td_status td_gpu_array_check(const Td__LibraryArray *array, size_t rank);
