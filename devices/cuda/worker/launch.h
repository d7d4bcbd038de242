// Queuing a plan's KERNEL and COPY steps in a stream, and what they are expected to take.
#pragma once

#include "devices/cuda/worker/program.h"

// A stream's work is queued, waited for and cancelled in batches of about this long, by the estimates.
enum { TD_GPU_BATCH_NS = 500000 };

// What a run launches with.
typedef struct td_gpu_launcher {
  td_gpu_program *program;
  td_plan_cursor *cursor;
  void *workspace;
  void **arguments;  // Room for one more than a step's most slices.
  cudaStream_t stream;
  bool is_capturing;
  uint64_t library_calls;  // That were made outside graphs.
} td_gpu_launcher;

void td_gpu_load_copy_kernel(void);

// Rough, and never less than a launch takes.
int64_t td_gpu_pass_ns(const Td__Kernel *kernel);
int64_t td_gpu_copy_ns(size_t bytes);

// Queues pass number `*pass` of the step that the cursor's slices are for, and moves `*pass` on, or to 0 after the
// last. Adds its estimate to `*ns`.
TD_MUST_USE td_status td_gpu_launch(td_gpu_launcher *launcher, const td_plan_step *step, uint32_t *pass, int64_t *ns);
TD_MUST_USE td_status td_gpu_copy(void *to, const void *from, size_t bytes, cudaStream_t stream);
