// A module of machine code, or of PTX, which the driver compiles.
#pragma once

#include "devices/cuda/worker/process.h"

// Zero-initialize to start. It must not move, since the driver may compile, and write its log, only once a kernel is
// needed.
typedef struct td_gpu_module {
  cudaLibrary_t library;  // NULL unless it is loaded.
  enum cudaJitOption options[2];
  void *option_values[2];
  char error_log[TD_MOST_OUTCOME_BYTES / 4];
} td_gpu_module;

// Errors of both end in what the driver's compiler has said.
TD_MUST_USE td_status td_gpu_module_load(td_gpu_module *module, const void *code);
TD_MUST_USE td_status td_gpu_module_get_kernel(td_gpu_module *module, const char *name, cudaKernel_t *kernel);
// Accepts one that is not loaded.
void td_gpu_module_unload(td_gpu_module *module);

// Along x only. Does nothing without blocks.
cudaError_t td_gpu_launch_kernel(cudaKernel_t kernel, uint64_t blocks, unsigned threads, size_t shared_bytes,
                                 void **arguments, cudaStream_t stream);
