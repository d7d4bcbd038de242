// Loading modules and launching their kernels.
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/simulator/runtime/linker.h"
#include "tests/simulator/runtime/runtime.h"

struct CUlib_st {
  sim_module module;
  int references;  // The handle's, and one for each launch that is queued or in a graph.
  _Atomic bool is_unloaded;
};

typedef struct launch_command {
  sim_command command;
  const sim_kernel *kernel;
  uint32_t blocks, threads, shared_bytes;
  uint64_t arguments[];
} launch_command;

static cudaLibrary_t library_of(const sim_kernel *kernel) {
  return TD_CONTAINER(kernel->module, struct CUlib_st, module);
}

static void release_library(cudaLibrary_t library) {
  if (--library->references) return;
  td_arena_free(&library->module.arena);
  free(library);
}

static bool passes_ptxas(const char *text, char message[SIM_MESSAGE_BYTES]) {
  int input = memfd_create("ptx", MFD_CLOEXEC), output = memfd_create("cubin", MFD_CLOEXEC), status = -1;
  int errors = memfd_create("errors", MFD_CLOEXEC);
  char target[32];
  snprintf(target, sizeof target, "-arch=sm_%d", sim_setting.capability);
  char *arguments[] = {(char *)sim_setting.ptxas, target, "/dev/stdin", "-o", "/dev/stdout", NULL};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  pid_t child;
  int error =
      dprintf(input, "%s", text) < 0 ? EIO : posix_spawnp(&child, *arguments, &actions, NULL, arguments, environ);
  if (!error) TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  if (error == EPERM) status = 0;  // A guest's executor may start no program.
  posix_spawn_file_actions_destroy(&actions);
  memset(message, 0, SIM_MESSAGE_BYTES);
  if (pread(errors, message, SIM_MESSAGE_BYTES - 1, 0) <= 0)
    snprintf(message, SIM_MESSAGE_BYTES, "ptxas failed without a word, or did not run");
  close(errors);
  close(input);
  close(output);
  return status == 0;
}

typedef struct jit_options {
  unsigned count;
  const enum cudaJitOption *names;
  void **values;
} jit_options;

static void **find_option(jit_options options, enum cudaJitOption name) {
  for (unsigned i = 0; i < options.count; i++) {
    if (options.names[i] == name) return &options.values[i];
  }
  return NULL;
}

static void write_error_log(jit_options options, const char *text) {
  void **log = find_option(options, cudaJitErrorLogBuffer),
       **bytes = find_option(options, cudaJitErrorLogBufferSizeBytes);
  if (log && bytes) snprintf(*log, (uintptr_t)*bytes, "%s", text);
}

// A card whose instructions do not do what we take them to. The result is from malloc.
static char *misread(const char *text) {
  const char *words = sim_setting.misreading, *equals = words ? strchr(words, '=') : NULL;
  size_t length = equals ? (size_t)(equals - words) : 0;
  char *changed = NULL;
  size_t size = 0;
  FILE *file = open_memstream(&changed, &size);
  if (!file) abort();
  for (const char *found; length && (found = memmem(text, strlen(text), words, length)); text = found + length)
    fprintf(file, "%.*s%s", (int)(found - text), text, equals + 1);
  fputs(text, file);
  fclose(file);
  return changed;
}

static cudaError_t load_ptx(cudaLibrary_t *result, const char *text, jit_options options) {
  cudaLibrary_t library = sim_allocate(sizeof *library);
  library->references = 1;
  char message[SIM_MESSAGE_BYTES];
  pthread_mutex_unlock(&sim_lock);
  char *as_read = misread(text);
  const char *cause = !sim_parse(&library->module, as_read, message)      ? message
                      : library->module.target > sim_setting.capability   ? "the target is newer than the device"
                      : sim_setting.ptxas && !passes_ptxas(text, message) ? message
                                                                          : NULL;
  free(as_read);
  pthread_mutex_lock(&sim_lock);
  if (cause) {
    release_library(library);
    write_error_log(options, cause);
    return sim_refuse(cudaErrorInvalidPtx, "%s", cause);
  }
  *result = library;
  return cudaSuccess;
}

static cudaError_t load(cudaLibrary_t *result, const char *code, jit_options options) {
  if (strncmp(code, SIM_CUBIN_MARK, strlen(SIM_CUBIN_MARK)) != 0) {
    sim_trace("the driver compiles PTX");
    return load_ptx(result, code, options);
  }
  char *ptx = NULL;
  bool fits = strtol(code + strlen(SIM_CUBIN_MARK), &ptx, 10) == sim_setting.capability;
  cudaError_t error =
      fits ? sim_injected_error("cubin", cudaErrorNoKernelImageForDevice) : cudaErrorNoKernelImageForDevice;
  return error ? error : load_ptx(result, ptx + 1, options);
}

// NOLINTBEGIN(readability-non-const-parameter): the header's types.
cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, enum cudaJitOption *jitOptions,
                                void **jitOptionsValues, unsigned int numJitOptions,
                                enum cudaLibraryOption *libraryOptions, void **libraryOptionValues,
                                unsigned int numLibraryOptions) {
  bool is_complete = (!numJitOptions || (jitOptions && jitOptionsValues)) &&
                     (!numLibraryOptions || (libraryOptions && libraryOptionValues));
  SIM_CALL(is_complete ? load(library, code, (jit_options){numJitOptions, jitOptions, jitOptionsValues})
                       : cudaErrorInvalidValue);
}
// NOLINTEND(readability-non-const-parameter)

static cudaError_t unload(cudaLibrary_t library) {
  library->is_unloaded = true;
  release_library(library);
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  SIM_CALL(unload(library));
}

static cudaError_t get_kernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name) {
  *kernel = td_map_get(&library->module.kernels, name, strlen(name));
  return *kernel ? cudaSuccess : sim_refuse(cudaErrorSymbolNotFound, "there is no kernel '%s'", name);
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name) {
  SIM_CALL(get_kernel(pKernel, library, name));
}

static cudaError_t get_attributes(struct cudaFuncAttributes *attributes, const sim_kernel *kernel) {
  *attributes = (struct cudaFuncAttributes){.sharedSizeBytes = kernel->shared.bytes,
                                            .localSizeBytes = kernel->local.bytes,
                                            .maxThreadsPerBlock = (int)kernel->max_threads};
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
  SIM_CALL(get_attributes(attr, func));
}

static cudaError_t set_attribute(sim_kernel *kernel, enum cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value < 0 ||
      kernel->shared.bytes + value > SIM_MAX_OPTED_SHARED_BYTES) {
    return sim_refuse(cudaErrorInvalidValue, "%s cannot have %d as its attribute %d", kernel->name, value, attribute);
  }
  kernel->allowed_dynamic_bytes = value;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
  SIM_CALL(set_attribute((sim_kernel *)func, attr, value));
}

static cudaError_t run_launch(const sim_command *command, int device, char message[SIM_MESSAGE_BYTES]) {
  static const cudaError_t errors[] = {
      [SIM_BAD_ADDRESS] = cudaErrorIllegalAddress, [SIM_MISALIGNED] = cudaErrorMisalignedAddress,
      [SIM_RACE] = cudaErrorLaunchFailure,         [SIM_DIVERGED] = cudaErrorLaunchFailure,
      [SIM_TRAPPED] = cudaErrorLaunchFailure,
  };
  const launch_command *launch = (const launch_command *)command;
  bool is_unloaded = library_of(launch->kernel)->is_unloaded;
  cudaError_t error = is_unloaded ? cudaErrorLaunchFailure : sim_injected_error("kernel", cudaErrorIllegalAddress);
  if (error) {
    snprintf(message, SIM_MESSAGE_BYTES, "kernel %s: %s", launch->kernel->name,
             is_unloaded ? "its library was unloaded before it ran" : "injected fault");
    return error;
  }
  sim_launch grid = {launch->kernel, launch->blocks, launch->threads,     launch->arguments,
                     sim_regions(),  device,         launch->shared_bytes};
  return errors[sim_run(&grid, message)];
}

static void release_launch(const sim_command *command) {
  release_library(library_of(((const launch_command *)command)->kernel));
}

static cudaError_t check_launch(const sim_kernel *kernel, dim3 grid, dim3 block, size_t shared_bytes,
                                cudaStream_t stream) {
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1) {
    return sim_refuse(cudaErrorNotSupported, "only grids along x are simulated");
  }
  if (shared_bytes > kernel->allowed_dynamic_bytes) {
    return sim_refuse(cudaErrorInvalidValue, "%s may not have %zu bytes of shared memory", kernel->name, shared_bytes);
  }
  if (!grid.x || grid.x > INT32_MAX || !block.x || block.x > TD_MIN(kernel->max_threads, SIM_MAX_BLOCK_THREADS) ||
      (kernel->required_threads && block.x != kernel->required_threads)) {
    return sim_refuse(cudaErrorInvalidConfiguration, "%s cannot have %u blocks of %u threads", kernel->name, grid.x,
                      block.x);
  }
  cudaError_t error = sim_check_stream(stream);
  if (error || sim_stream_device(stream) == sim_current_device) return error;
  return sim_refuse(cudaErrorInvalidResourceHandle, "the stream is not of the current device");
}

static cudaError_t launch(const sim_kernel *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                          cudaStream_t stream) {
  cudaError_t error = check_launch(kernel, grid, block, shared_bytes, stream);
  if (error) return error;
  size_t bytes = sizeof(launch_command) + kernel->parameters.count * sizeof(uint64_t);
  launch_command *command = sim_allocate(bytes);
  *command = (launch_command){{run_launch, release_launch, bytes}, kernel, grid.x, block.x, shared_bytes};
  for (size_t i = 0; i < kernel->parameters.count; i++) {
    memcpy(&command->arguments[i], arguments[i], kernel->parameters.items[i].bytes);
  }
  library_of(kernel)->references++;
  error = sim_submit(stream, &command->command);
  free(command);
  return error;
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem,
                             cudaStream_t stream) {
  SIM_CALL(launch(func, gridDim, blockDim, args, sharedMem, stream));
}
