// Work that one of NVIDIA's libraries can do.
#pragma once

#include <library_types.h>

#include "core/base/types.h"
#include "core/plan/libraries.h"
#include "devices/cuda/worker/process.h"

enum {
  TD_GPU_BLAS_WORKSPACE_BYTES = 32 << 20,  // What NVIDIA advises on the largest cards.
  TD_GPU_WORKSPACE_ALIGNMENT = 256,
  TD_GPU_MOST_FFT_RANK = 3,
};

// A library's own type begins with this.
typedef struct td_gpu_call {
  td_status (*launch)(const struct td_gpu_call *call, void *const *slices, void *workspace, cudaStream_t stream);
  void (*destroy)(struct td_gpu_call *call);
  size_t workspace_bytes;  // Each run has its own.
} td_gpu_call;

// An error says why the library is absent or declines. With `*call` set all the same, it says why that is a slower one.
// The message must have passed td_gpu_check_call, and must outlive the call.
typedef td_status td_gpu_planner(const Td__LibraryCall *source, td_gpu_call **call);
TD_MUST_USE td_gpu_planner td_gpu_plan_product;
TD_MUST_USE td_gpu_planner td_gpu_plan_convolution;
TD_MUST_USE td_gpu_planner td_gpu_plan_decomposition;
TD_MUST_USE td_gpu_planner td_gpu_plan_triangular_solve;
TD_MUST_USE td_gpu_planner td_gpu_plan_fft;
TD_MUST_USE td_gpu_planner td_gpu_plan_attention;

// Fails unless the message is whole.
TD_MUST_USE td_status td_gpu_check_call(const Td__LibraryCall *source);

static inline bool td_gpu_is_product(const Td__LibraryCall *source) {
  return source->kind_case == TD__LIBRARY_CALL__KIND_PRODUCT;
}
static inline bool td_gpu_is_routine(const Td__LibraryCall *source) {
  return source->kind_case == TD__LIBRARY_CALL__KIND_ROUTINE;
}
static inline int64_t td_gpu_matrix_columns(const Td__LibraryArray *matrices) {
  return matrices->dimensions[1];
}
static inline int64_t td_gpu_matrix_rows(const Td__LibraryArray *matrices) {
  return matrices->dimensions[2];
}
static inline td_type td_gpu_array_type(const Td__LibraryArray *array) {
  return (td_type)array->element_type;
}
int64_t td_gpu_array_count(const Td__LibraryArray *array);
// If it is dense.
size_t td_gpu_array_bytes(const Td__LibraryArray *array);
size_t td_gpu_array_offset_bytes(const Td__LibraryArray *array);
void *td_gpu_array_address(const Td__LibraryArray *array, void *const *slices);
// Of one entry along the first dimension.
void *td_gpu_entry_address(const Td__LibraryArray *array, void *const *slices, int64_t entry);
TD_MUST_USE td_status td_gpu_find_data_type(const Td__LibraryArray *array, cudaDataType_t *data);
// Of its address, up to that of every slice.
uint32_t td_gpu_array_alignment(const Td__LibraryArray *array);

// ---- Loading ----

// A library is a structure of these members, which are filled from a list of their names.
#define TD_GPU_FUNCTION_MEMBER(name) __typeof__(name) *(name);
#define TD_GPU_FUNCTION_NAME(name) #name,
typedef struct td_gpu_library {
  const char *file;
  const char *const *names;  // Ended by NULL.
  void *functions;
  td_status (*create_handle)(void);  // May be NULL.
  bool is_open;
} td_gpu_library;

// Loads it unless that is done. After a failure, the next call tries again.
TD_MUST_USE td_status td_gpu_library_open(td_gpu_library *library);
