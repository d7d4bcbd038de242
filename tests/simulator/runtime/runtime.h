// What the parts of the simulated CUDA runtime share. One lock guards all of its state.
#pragma once

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <pthread.h>

#include "tests/simulator/ptx/ptx.h"

// For the stand-ins of cuBLASLt, cuDNN and the like, which are libraries of their own.
#define SIM_EXPORT __attribute__((visibility("default")))

enum { SIM_MAX_DEVICES = 16 };

// Whether a pool gives a freed address out again, or does not for a long time, or there are no pools.
typedef enum sim_pools { SIM_POOLS_REPEATING, SIM_POOLS_MOVING, SIM_POOLS_NONE } sim_pools;

typedef struct sim_settings {
  int device_count, capability;
  uint64_t memory_bytes, context_bytes;
  const char *ptxas;
  const char *misreading;  // WORDS=OTHERS, or NULL.
  sim_pools pools;
} sim_settings;

extern sim_settings sim_setting;
extern pthread_mutex_t sim_lock;
extern _Thread_local int sim_current_device;
// The error that has ended all work in this process, if one has.
extern cudaError_t sim_sticky_error;

// The body of an API function: evaluates `result` under the lock, unless a sticky or an injected error comes first.
#define SIM_CALL(result)                            \
  do {                                              \
    cudaError_t refusal = sim_enter(__func__);      \
    return sim_leave(refusal ? refusal : (result)); \
  } while (0)
cudaError_t sim_enter(const char *function);
cudaError_t sim_leave(cudaError_t error);

void sim_log(const char *format, ...) TD_PRINTF(1, 2);
// Logs why a call is wrong, and returns `error`.
cudaError_t sim_refuse(cudaError_t error, const char *format, ...) TD_PRINTF(2, 3);
// Logs the place if a test has asked for a trace.
void sim_trace(const char *place);
// The error that a test has asked for at this place, or 0. Needs no lock.
SIM_EXPORT int sim_injected_error(const char *place, int usual_error);
// For the other libraries: the calling thread's device, its compute capability, and a sticky error for a broken rule.
SIM_EXPORT int sim_device(void);
SIM_EXPORT int sim_capability(void);
SIM_EXPORT void sim_break_device(const char *function, const char *rule);
// Zeroed. Aborts if the host has no memory.
SIM_EXPORT void *sim_allocate(size_t bytes);

// Something that a stream does. It runs with no lock held, and never beside another command of the process.
typedef struct sim_command {
  // An error is sticky, and explained in `message`. With cudaErrorNotReady it waits for another process, and is run
  // again later. Other streams go on meanwhile.
  cudaError_t (*run)(const struct sim_command *command, int device, char message[SIM_MESSAGE_BYTES]);
  void (*release)(const struct sim_command *command);  // May be NULL. Called under the lock.
  size_t bytes;                                        // Of the struct that starts with this one.
  int references;
} sim_command;

// A place in a stream: the end of its first `count` commands.
typedef struct sim_mark {
  cudaStream_t stream;
  uint64_t count;
} sim_mark;

// Copies the command, and queues or captures it. It is released even on failure.
cudaError_t sim_submit(cudaStream_t stream, const sim_command *command);
// The same for the other libraries, which do not hold the lock.
SIM_EXPORT cudaError_t sim_submit_from_library(cudaStream_t stream, const sim_command *command);
// These two are for a library whose commands other processes wait for. They are sim_stream_end and sim_reach.
SIM_EXPORT sim_mark sim_stream_end_from_library(cudaStream_t stream);
SIM_EXPORT cudaError_t sim_reach_from_library(sim_mark mark);
SIM_EXPORT bool sim_is_capturing(cudaStream_t stream);
void sim_enqueue(cudaStream_t stream, sim_command *command);
void sim_release(sim_command *command);
cudaError_t sim_check_stream(cudaStream_t stream);
int sim_stream_device(cudaStream_t stream);
// The graph that the stream is capturing, or NULL.
cudaGraph_t *sim_stream_capture(cudaStream_t stream);
sim_mark sim_stream_end(cudaStream_t stream);
// What the stream is given next runs after the mark.
void sim_enqueue_wait(cudaStream_t stream, sim_mark mark);
bool sim_is_reached(sim_mark mark);
// Runs what must come before the mark and nothing else, so that a missing wait shows. Lets go of the lock meanwhile.
cudaError_t sim_reach(sim_mark mark);
cudaError_t sim_finish_all_streams(void);

void sim_capture(cudaGraph_t graph, sim_command *command);
// For a call that a capturing stream does not allow: spoils the capture, if there is one.
cudaError_t sim_forbid_capture(cudaStream_t stream);

// Counts memory that a library takes for itself, or gives back. False if the device has no room.
SIM_EXPORT bool sim_take_memory(int device, int64_t bytes);
const sim_region *sim_regions(void);
// Addresses for the driver's mappings. The first gives 0, and the second NULL, if there is none.
uint64_t sim_reserve_region(size_t bytes);
sim_region *sim_reserved_region(uint64_t address, size_t bytes);
cudaError_t sim_unreserve_region(uint64_t address, size_t bytes);
// For a running command: the bytes behind a device pointer, or NULL if they are not all live memory of the device.
SIM_EXPORT void *sim_device_bytes(const void *pointer, size_t bytes, int device);
