#include "devices/cuda/worker/process.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

td_gpu_counts *td_gpu_counted;

// ---- Replies and errors ----

void td_gpu_reply(td_cuda_message message, const void *body) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  char whole[sizeof message + TD_CUDA_MOST_REPLY_BYTES];
  message.bytes = TD_MIN(message.bytes, TD_CUDA_MOST_REPLY_BYTES);
  memcpy(whole, &message, sizeof message);
  if (body) memcpy(whole + sizeof message, body, message.bytes);
  pthread_mutex_lock(&mutex);
  for (size_t done = 0, size = sizeof message + message.bytes; done < size;) {
    ssize_t sent = send(TD_CUDA_SOCKET_FD, whole + done, size - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) break;  // The server has gone, which the thread that reads will find too.
    done += (size_t)TD_MAX(sent, 0);
  }
  pthread_mutex_unlock(&mutex);
}

void td_gpu_reply_outcome(td_cuda_message message, td_status outcome) {
  message.number = td_status_code(outcome);
  message.bytes = outcome ? strlen(td_status_message(outcome)) : 0;
  td_gpu_reply(message, td_status_message(outcome));
  td_status_free(outcome);
}

void td_gpu_notice(td_status reason) {
  td_gpu_reply_outcome((td_cuda_message){TD_CUDA_NOTICE}, reason);
}

void td_gpu_die(td_status reason) {
  td_gpu_reply_outcome((td_cuda_message){TD_CUDA_FAULT}, reason);
  _exit(EXIT_FAILURE);
}

td_status td_gpu_check(cudaError_t error, const char *what) {
  if (error == cudaSuccess) return NULL;
  cudaGetLastError();  // Or a library would take it for its own.
  return td_error(error == cudaErrorMemoryAllocation ? TD_RESOURCE_EXHAUSTED : TD_INTERNAL, "%s: %s (%s)", what,
                  cudaGetErrorString(error), cudaGetErrorName(error));
}

void td_gpu_require(cudaError_t error, const char *what) {
  if (error != cudaSuccess) td_gpu_die(td_gpu_check(error, what));
}

void *td_gpu_new(size_t bytes) {
  void *memory = calloc(1, TD_MAX(bytes, 1));
  if (!memory) td_gpu_die(td_error(TD_RESOURCE_EXHAUSTED, "its worker ran out of host memory"));
  return memory;
}

// ---- Threads ----

pthread_rwlock_t td_gpu_capture_lock = PTHREAD_RWLOCK_INITIALIZER;

static struct {
  int ordinal;
  pthread_mutex_t mutex;
  pthread_cond_t has_tasks, is_idle;
  td_gpu_task *tasks;
  size_t spare_threads;  // Those that wait, less the tasks that do.
  size_t unfinished_tasks;
} pool = {
    .mutex = PTHREAD_MUTEX_INITIALIZER, .has_tasks = PTHREAD_COND_INITIALIZER, .is_idle = PTHREAD_COND_INITIALIZER};

void td_gpu_select(int ordinal) {
  pool.ordinal = ordinal;
  td_gpu_require(cudaSetDevice(ordinal), "cannot open the GPU");
}

static void *run_tasks(void *first) {
  td_gpu_require(cudaSetDevice(pool.ordinal), "cannot open the GPU");
  for (td_gpu_task *task = first; task;) {
    task->run(task);
    pthread_mutex_lock(&pool.mutex);
    pool.spare_threads++;
    if (!--pool.unfinished_tasks) pthread_cond_signal(&pool.is_idle);
    while (!pool.tasks) pthread_cond_wait(&pool.has_tasks, &pool.mutex);
    task = pool.tasks;
    LL_DELETE(pool.tasks, task);
    pthread_mutex_unlock(&pool.mutex);
  }
  return NULL;
}

void td_gpu_start(td_gpu_task *task) {
  pthread_mutex_lock(&pool.mutex);
  pool.unfinished_tasks++;
  bool has_thread = pool.spare_threads > 0;
  if (has_thread) {
    pool.spare_threads--;
    LL_PREPEND(pool.tasks, task);
    pthread_cond_signal(&pool.has_tasks);
  }
  pthread_mutex_unlock(&pool.mutex);
  pthread_t thread;
  int error = has_thread ? 0 : pthread_create(&thread, NULL, run_tasks, task);
  if (error) td_gpu_die(td_error(TD_RESOURCE_EXHAUSTED, "its worker cannot start a thread: %s", strerror(error)));
}

void td_gpu_await_tasks(void) {
  pthread_mutex_lock(&pool.mutex);
  while (pool.unfinished_tasks) pthread_cond_wait(&pool.is_idle, &pool.mutex);
  pthread_mutex_unlock(&pool.mutex);
}

// ---- Events ----

td_status td_gpu_event_create(cudaEvent_t *event) {
  return td_gpu_check(cudaEventCreateWithFlags(event, cudaEventBlockingSync | cudaEventDisableTiming),
                      "cannot create an event");
}

bool td_gpu_event_has_happened(cudaEvent_t event) {
  cudaError_t error = cudaEventQuery(event);
  if (error != cudaErrorNotReady) td_gpu_require(error, "a fault");
  return error == cudaSuccess;
}

bool td_gpu_event_await(cudaEvent_t event, const atomic_bool *interruption) {
  int64_t deadline = 0;
  do {
    if (td_gpu_event_has_happened(event)) return true;
    if (interruption && *interruption) return false;
  } while (td_cuda_spin(&deadline));
  td_gpu_require(cudaEventSynchronize(event), "a fault");
  return true;
}
