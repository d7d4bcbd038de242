// What all parts of a GPU's worker process share: the way to the server, errors, and threads.
#pragma once

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>

#include "core/base/arena.h"
#include "core/base/spin.h"
#include "devices/child/parent.h"
#include "devices/cuda/card.h"
#include "devices/remote/protocol.h"

// For the server's log: why work is slower than it should be. Takes `reason`.
void td_gpu_notice(td_status reason);
// Tells the server why, and ends the process.
_Noreturn void td_gpu_die(td_status reason);

// In memory that the server reads.
extern td_gpu_counts *td_gpu_counted;
extern td_allotment *td_gpu_allotment;

// For an error that may be one request's alone. If it is sticky, the next wait meets it again.
TD_MUST_USE td_status td_gpu_check(cudaError_t error, const char *what);
// For an error that no work can go on after.
void td_gpu_require(cudaError_t error, const char *what);
// Zeroed. Dies if there is no memory.
__attribute__((returns_nonnull)) void *td_gpu_new(size_t bytes);

// Makes this the GPU of the calling thread, and of those that run tasks.
void td_gpu_select(int ordinal);

typedef struct td_gpu_task {
  void (*run)(struct td_gpu_task *task);
  struct td_gpu_task *next;
} td_gpu_task;

// Runs it at once on another thread, where it may wait for as long as it likes.
void td_gpu_start(td_gpu_task *task);
// Waits until every task has returned.
void td_gpu_await_tasks(void);

// Waits on the condition for at most so long, or with 0 for ever. False if the time has run out.
bool td_gpu_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t ns);

// Calls that load code or map memory may wait for the whole card, and that fails while any thread captures a graph.
// Such calls hold this for reading. A capture tries to hold it for writing.
extern pthread_rwlock_t td_gpu_capture_lock;

TD_MUST_USE td_status td_gpu_event_create(cudaEvent_t *event);
bool td_gpu_event_has_happened(cudaEvent_t event);
// Sleeps until it has happened. Returns false instead if `interruption`, which may be NULL, is set before the sleep.
bool td_gpu_event_await(cudaEvent_t event, const atomic_bool *interruption);
