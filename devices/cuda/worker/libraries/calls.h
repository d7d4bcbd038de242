// Steps that are meant for a library. Whenever one does not go as meant, it is counted and the log says why.
#pragma once

#include "devices/cuda/worker/libraries/library.h"

typedef struct td_gpu_library_step {
  const Td__LibraryCall *source;  // NULL if the step is not meant for a library.
  td_gpu_call *call;              // NULL also if the library has declined it.
  td_library_outcome planned;
  _Atomic uint64_t failures;
} td_gpu_library_step;

// `step` is zeroed at first.
void td_gpu_plan_call(const Td__LibraryCall *source, td_gpu_library_step *step);
void td_gpu_drop_call(td_gpu_library_step *step);
// Counts one launch that went as planned.
void td_gpu_count_call(const td_gpu_library_step *step);
// Counts one that failed. Takes `cause`.
void td_gpu_count_failed_call(td_gpu_library_step *step, td_status cause);
