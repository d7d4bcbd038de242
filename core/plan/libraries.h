// Which of a GPU's libraries makes a call.
#pragma once

#include <stdbool.h>

#include "proto/library.pb-c.h"

typedef enum td_gpu_library_id {
  TD_CUBLASLT,
  TD_CUDNN,
  TD_CUBLAS,
  TD_CUSOLVER,
  TD_CUFFT,
  TD_GPU_LIBRARY_COUNT,
} td_gpu_library_id;

// The call must be of a known kind.
td_gpu_library_id td_gpu_library_of(const Td__LibraryCall *call);
const char *td_gpu_library_name(const Td__LibraryCall *call);
// Such a call cannot be part of a CUDA graph.
bool td_gpu_library_waits(const Td__LibraryCall *call);

const char *td_routine_name(const Td__LibraryRoutine *routine);
