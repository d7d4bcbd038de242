// Queuing a plan's KERNEL, COPY and ROUTINE steps in a stream.
#pragma once

#include "devices/cuda/worker/program.h"

// A stream's work is queued, waited for and cancelled in batches: whole graphs, or launches of at least this
// long by the estimates.
enum { TD_GPU_BATCH_NS = 500000 };

// What a run launches with.
typedef struct td_gpu_launcher {
  td_gpu_program *program;
  td_plan_cursor *cursor;
  void *workspace;
  void **arguments;  // Room for one more than a step's most slices.
  cudaStream_t stream;
  bool is_capturing;
  bool needs_fallback;     // The last launch was a routine, and it failed.
  uint64_t library_calls;  // That were made outside graphs.
} td_gpu_launcher;

// Moves the cursor's slices, but not its step.
TD_MUST_USE td_status td_gpu_launch(td_gpu_launcher *launcher, td_launch what);
