#include "devices/cuda/worker/launch.h"

#include "devices/cuda/worker/copy.h"

static td_status queue_call(const td_gpu_launcher *launcher, const td_gpu_call *call) {
  td_status status = call->launch(call, launcher->cursor->slices, launcher->workspace, launcher->stream);
  if (status) cudaGetLastError();
  return status;
}

// False if our own code has to run, this time.
static bool call_library(td_gpu_launcher *launcher, td_gpu_library_step *step) {
  // A library loads code on first use. And cuDNN's handle has streams of its own, which a capture draws in until it
  // ends: another client's call would then land in the graph.
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  td_status failure = queue_call(launcher, step->call);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  if (failure) {
    td_gpu_count_failed_call(step, failure);
    return false;
  }
  td_gpu_count_call(step);
  launcher->library_calls++;
  return true;
}

static td_status launch_pass(td_gpu_launcher *launcher, const td_plan_step *step, uint32_t pass) {
  const td_gpu_kernel *kernel = &launcher->program->kernels[step->index];
  const Td__Kernel *source = kernel->source;
  for (size_t i = 0; i < step->slice_count; i++) launcher->arguments[i] = (void *)&launcher->cursor->slices[i];
  launcher->arguments[step->slice_count] = &pass;
  cudaError_t error = td_gpu_launch_kernel(kernel->function, source->tile_count, source->block_threads,
                                           source->shared_bytes, launcher->arguments, launcher->stream);
  return td_status_prefix(td_gpu_check(error, "cannot launch it"), "kernel %s", source->symbol);
}

td_status td_gpu_launch(td_gpu_launcher *launcher, td_launch what) {
  const td_plan_step *step = &launcher->program->plan.steps[what.step];
  td_plan_locate(launcher->cursor, step);
  void **slices = launcher->cursor->slices;
  if (step->kind == TD__STEP__KIND__COPY)
    return td_gpu_copy(slices[0], slices[1], step->slices[0].bytes, launcher->stream);
  td_gpu_library_step *library_step = td_gpu_library_step_of(launcher->program, step);
  if (!library_step->call) {
    if (library_step->source && !what.pass && !launcher->is_capturing) td_gpu_count_call(library_step);
    return launch_pass(launcher, step, what.pass);
  }
  // Our own code must not take the call's place in a graph: it would stay there, and it rounds differently.
  if (launcher->is_capturing) return queue_call(launcher, library_step->call);
  if (call_library(launcher, library_step)) return NULL;
  launcher->needs_fallback = step->kind == TD__STEP__KIND__ROUTINE;
  if (launcher->needs_fallback) return NULL;
  uint64_t pass_count = launcher->program->kernels[step->index].source->pass_count;
  for (uint32_t pass = 0; pass < pass_count; pass++) TD_TRY(launch_pass(launcher, step, pass));
  return NULL;
}
