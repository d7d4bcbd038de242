// Settings, the log, injected faults, and the way in and out of every call.
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/simulator/runtime/runtime.h"

sim_settings sim_setting;
pthread_mutex_t sim_lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local int sim_current_device;
cudaError_t sim_sticky_error;

static _Thread_local cudaError_t last_error;
static _Thread_local const char *current_function;

static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

void sim_log(const char *format, ...) {
  char text[2 * SIM_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  const char *path = variable("TENSORD_SIM_LOG");
  FILE *file = path ? fopen(path, "ae") : NULL;
  fprintf(file ? file : stderr, "simulated GPU: %s\n", text);
  if (file) fclose(file);
}

cudaError_t sim_refuse(cudaError_t error, const char *format, ...) {
  char text[SIM_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  sim_log("%s: %s", current_function, text);
  return error;
}

int sim_device(void) {
  return sim_current_device;
}

int sim_capability(void) {
  return sim_setting.capability;
}

void sim_break_device(const char *function, const char *rule) {
  sim_log("a library call is wrong, or not simulated: %s requires %s", function, rule);
  pthread_mutex_lock(&sim_lock);
  sim_sticky_error = cudaErrorLaunchFailure;
  pthread_mutex_unlock(&sim_lock);
}

void *sim_allocate(size_t bytes) {
  void *memory = calloc(1, bytes);
  if (!memory) abort();
  return memory;
}

static long number_setting(const char *name, long usual, long lowest, long highest) {
  const char *text = variable(name);
  if (!text) return usual;
  char *end;
  long value = strtol(text, &end, 10);
  if (*end || value < lowest || value > highest) {
    sim_log("%s must be a number from %ld to %ld", name, lowest, highest);
    _exit(2);
  }
  return value;
}

static sim_pools pools_setting(void) {
  static const char *const names[] = {
      [SIM_POOLS_REPEATING] = "repeating", [SIM_POOLS_MOVING] = "moving", [SIM_POOLS_NONE] = "none"};
  const char *text = variable("TENSORD_SIM_POOLS");
  for (size_t i = 0; i < TD_COUNT(names); i++) {
    if (!text || strcmp(text, names[i]) == 0) return (sim_pools)i;
  }
  sim_log("TENSORD_SIM_POOLS must be repeating, moving or none");
  _exit(2);
}

static void read_settings(void) {
  sim_setting = (sim_settings){
      .device_count = (int)number_setting("TENSORD_SIM_DEVICES", 1, 0, SIM_MAX_DEVICES),
      .capability = (int)number_setting("TENSORD_SIM_CAPABILITY", 90, 10, 999),
      .memory_bytes = (uint64_t)number_setting("TENSORD_SIM_MEMORY_MIB", 4096, 1, 1 << 19) << 20,
      .context_bytes = (uint64_t)number_setting("TENSORD_SIM_CONTEXT_MIB", 0, 0, 1 << 10) << 20,
      .ptxas = variable("TENSORD_SIM_PTXAS"),
      .misreading = variable("TENSORD_SIM_MISREAD"),
      .pools = pools_setting(),
  };
}

// The error if `fault`, as PLACE[:ERROR], is meant for this place. Otherwise 0.
static int error_for(const char *fault, const char *place, int usual_error) {
  size_t length = strcspn(fault, ":@\r\n");
  if (strncmp(fault, place, length) != 0 || place[length]) return 0;
  return fault[length] == ':' ? (int)strtol(fault + length + 1, NULL, 10) : usual_error;
}

static int error_from_file(const char *path, const char *place, int usual_error) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  char fault[128] = {0};
  ssize_t length = read(file, fault, sizeof fault - 1);
  close(file);
  int error = error_for(length > 0 ? fault : "kernel", place, usual_error);
  return error && !unlink(path) ? error : 0;  // Only one process can remove it.
}

void sim_trace(const char *place) {
  if (variable("TENSORD_SIM_TRACE")) sim_log("%s", place);
}

int sim_injected_error(const char *place, int usual_error) {
  static atomic_long visits;
  sim_trace(place);
  const char *fault = variable("TENSORD_SIM_FAULT"), *path = variable("TENSORD_SIM_FAULT_FILE");
  int error = fault ? error_for(fault, place, usual_error) : 0;
  const char *turn = error ? strchr(fault, '@') : NULL;
  if (turn && ++visits != strtol(turn + 1, NULL, 10)) error = 0;
  return error || !path ? error : error_from_file(path, place, usual_error);
}

cudaError_t sim_enter(const char *function) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static pid_t owner;
  pthread_once(&once, read_settings);
  pthread_mutex_lock(&sim_lock);
  current_function = function;
  if (!owner) owner = getpid();
  if (owner != getpid()) return sim_refuse(cudaErrorInitializationError, "CUDA does not survive a fork");
  if (!sim_setting.device_count) return cudaErrorNoDevice;
  return sim_sticky_error ? sim_sticky_error : (cudaError_t)sim_injected_error(function, cudaErrorMemoryAllocation);
}

cudaError_t sim_leave(cudaError_t error) {
  pthread_mutex_unlock(&sim_lock);
  if (error && error != cudaErrorNotReady) last_error = error;
  return error;
}

cudaError_t cudaGetLastError(void) {
  pthread_mutex_lock(&sim_lock);
  cudaError_t error = sim_sticky_error ? sim_sticky_error : last_error;
  pthread_mutex_unlock(&sim_lock);
  last_error = cudaSuccess;
  return error;
}

typedef struct error_words {
  cudaError_t error;
  const char *name, *text;
} error_words;

static error_words words_for(cudaError_t error) {
#define ROW(error, text) {error, #error, text}
  static const error_words rows[] = {
      ROW(cudaSuccess, "no error"),
      ROW(cudaErrorInvalidValue, "invalid argument"),
      ROW(cudaErrorMemoryAllocation, "out of memory"),
      ROW(cudaErrorInitializationError, "initialization error"),
      ROW(cudaErrorInvalidConfiguration, "invalid launch configuration"),
      ROW(cudaErrorInsufficientDriver, "the driver is missing or too old"),
      ROW(cudaErrorNoDevice, "no CUDA-capable device is detected"),
      ROW(cudaErrorInvalidDevice, "invalid device ordinal"),
      ROW(cudaErrorNoKernelImageForDevice, "no kernel image is available for the device"),
      ROW(cudaErrorInvalidPtx, "the PTX does not compile"),
      ROW(cudaErrorInvalidResourceHandle, "invalid resource handle"),
      ROW(cudaErrorIllegalState, "the call is not allowed in this state"),
      ROW(cudaErrorSymbolNotFound, "named symbol not found"),
      ROW(cudaErrorNotReady, "device not ready"),
      ROW(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
      ROW(cudaErrorMisalignedAddress, "misaligned address"),
      ROW(cudaErrorLaunchFailure, "unspecified launch failure"),
      ROW(cudaErrorNotSupported, "operation not supported"),
      ROW(cudaErrorStreamCaptureUnsupported, "the call is not allowed while a stream is capturing"),
      ROW(cudaErrorStreamCaptureInvalidated, "an earlier error spoiled the capture"),
      ROW(cudaErrorGraphExecUpdateFailure, "the graph cannot be updated so"),
  };
#undef ROW
  for (size_t i = 0; i < TD_COUNT(rows); i++) {
    if (rows[i].error == error) return rows[i];
  }
  return (error_words){error, "unrecognized error code", "unrecognized error code"};
}

const char *cudaGetErrorName(cudaError_t error) {
  return words_for(error).name;
}

const char *cudaGetErrorString(cudaError_t error) {
  return words_for(error).text;
}
