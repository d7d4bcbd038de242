#include "devices/cuda/worker/process.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

td_gpu_counts *td_gpu_counted;
td_allotment *td_gpu_allotment;

// ---- Replies and errors ----

void td_gpu_notice(td_status reason) {
  td_parent_send_outcome((td_link_message){TD_REMOTE_NOTICE}, reason);
}

void td_gpu_die(td_status reason) {
  td_parent_send_outcome((td_link_message){TD_REMOTE_FAULT}, reason);
  td_parent_flush();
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
  if (!memory) td_gpu_die(td_error(TD_RESOURCE_EXHAUSTED, "its executor ran out of host memory"));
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
  if (error) td_gpu_die(td_error(TD_RESOURCE_EXHAUSTED, "its executor cannot start a thread: %s", strerror(error)));
}

void td_gpu_await_tasks(void) {
  pthread_mutex_lock(&pool.mutex);
  while (pool.unfinished_tasks) pthread_cond_wait(&pool.is_idle, &pool.mutex);
  pthread_mutex_unlock(&pool.mutex);
}

bool td_gpu_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t ns) {
  const int64_t second = 1000000000, end = td_now_ns() + ns;
  if (!ns) return pthread_cond_wait(condition, mutex) == 0;
  return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &(struct timespec){end / second, end % second}) == 0;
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
  td_spin spin = {TD_SPIN_NS};
  do {
    if (td_gpu_event_has_happened(event)) return true;
    if (interruption && *interruption) return false;
  } while (td_spin_on(&spin));
  td_gpu_require(cudaEventSynchronize(event), "a fault");
  return true;
}
