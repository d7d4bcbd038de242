#include "devices/cuda/worker/ptx.h"

#include <string.h>

static td_status check(const td_gpu_module *module, cudaError_t error, const char *what) {
  td_status status = td_gpu_check(error, what);
  int length = (int)strnlen(module->error_log, sizeof module->error_log);
  while (length && module->error_log[length - 1] == '\n') length--;
  return length ? td_status_append(status, ": %.*s", length, module->error_log) : status;
}

td_status td_gpu_module_load(td_gpu_module *module, const void *code) {
  *module = (td_gpu_module){
      .options = {cudaJitErrorLogBuffer, cudaJitErrorLogBufferSizeBytes},
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a number is passed in place of a pointer.
      .option_values = {module->error_log, (void *)sizeof module->error_log},
  };
  cudaLibrary_t library = NULL;
  cudaError_t error = cudaLibraryLoadData(&library, code, module->options, module->option_values,
                                          TD_COUNT(module->options), NULL, NULL, 0);
  if (error == cudaSuccess) module->library = library;
  return check(module, error, "cannot load the code");
}

td_status td_gpu_module_get_kernel(td_gpu_module *module, const char *name, cudaKernel_t *kernel) {
  cudaError_t error = cudaLibraryGetKernel(kernel, module->library, name);
  // This needs the kernel, so the driver cannot put off compiling it.
  if (error == cudaSuccess) error = cudaFuncGetAttributes(&(struct cudaFuncAttributes){0}, *kernel);
  return td_status_prefix(check(module, error, "cannot load it"), "kernel %s", name);
}

void td_gpu_module_unload(td_gpu_module *module) {
  if (module->library) td_gpu_require(cudaLibraryUnload(module->library), "cannot unload a program");
  module->library = NULL;
}

cudaError_t td_gpu_launch_kernel(cudaKernel_t kernel, uint64_t blocks, unsigned threads, size_t shared_bytes,
                                 void **arguments, cudaStream_t stream) {
  if (!blocks) return cudaSuccess;
  return cudaLaunchKernel(kernel, (dim3){(unsigned)blocks, 1, 1}, (dim3){threads, 1, 1}, arguments, shared_bytes,
                          stream);
}
