// An executable as the worker holds it.
#pragma once

#include <pthread.h>
#include <uthash.h>

#include "core/plan/stretches.h"
#include "devices/cuda/worker/libraries/calls.h"
#include "devices/cuda/worker/ptx.h"
#include "devices/plan.h"

typedef struct td_gpu_kernel {
  const Td__Kernel *source;
  cudaKernel_t function;
  td_gpu_library_step library_step;
} td_gpu_kernel;

typedef struct td_gpu_program {
  td_program base;
  td_plan plan;
  const Td__Plan *source;
  td_gpu_kernel *kernels;
  td_gpu_library_step *routines;
  // For each step: the segment that it begins, or NULL; and the graphs of that segment's stretches.
  td_segment **segments;
  struct td_gpu_stretch **stretches;

  pthread_mutex_t mutex;  // For the graphs, and for all below.
  bool is_prepared;
  td_status failure;
  size_t users;
  uint64_t run_count;
  _Atomic uint64_t last_clique;
  void *constants;  // On the card from the first run, and until memory is short.

  uint64_t name;
  td_bytes packed;
  td_gpu_module module;
  td_gpu_task task;
  UT_hash_handle hh;
} td_gpu_program;

// NULL unless the step is a kernel or a routine.
static inline td_gpu_library_step *td_gpu_library_step_of(const td_gpu_program *program, const td_plan_step *step) {
  if (step->kind == TD__STEP__KIND__ROUTINE) return &program->routines[step->index];
  return step->kind == TD__STEP__KIND__KERNEL ? &program->kernels[step->index].library_step : NULL;
}
