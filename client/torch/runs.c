#include "client/torch/runs.h"

#include <stdlib.h>
#include <time.h>

#include "client/pjrt/interrupt.h"
#include "client/torch/connection.h"
#include "client/torch/undo.h"
#include "core/base/status.h"

// Dispatch pauses when so many runs are unfinished. The server holds the arguments of all of them.
enum { MOST_UNFINISHED = 256 };
// How long a thread that waits for a run keeps the others from sending theirs.
static const double turn_seconds = 2e-3;
// How long an update may go on after a cancellation, as stopping it would destroy its arrays.
static const double grace_seconds = 1;

// A ring of futures, under td_torch_arrays_lock.
typedef struct run_ring {
  td_future *futures[MOST_UNFINISHED];
  uint64_t oldest, next;
  uint64_t after_update;  // The number after that of the newest update. No other update is unfinished.
  td_status failure;
} run_ring;

static run_ring runs;

static void begin_child(void) {
  runs = (run_ring){0};
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, begin_child);
}

td_status td_torch_compile(td_torch_program *program, const char *name, const void *code, size_t code_bytes,
                           td_ints weights) {
  td_program_options options = {.device = td_torch.device, .weights = weights};
  td_handle handle = 0;
  td_future *done = NULL;
  TD_TRY(td_compile_named_program(td_torch.session, name, code, code_bytes, &options, &handle, NULL, &done));
  td_torch_assign(&program->executable, handle);
  return pjrt_await_interruptibly(done);
}

static bool retire_oldest(void) {
  td_future *future = runs.futures[runs.oldest % MOST_UNFINISHED];
  if (!td_future_is_ready(future, turn_seconds)) return false;
  td_status status = td_future_wait(future);
  bool is_update = runs.oldest + 1 == runs.after_update;
  if (is_update && !status) td_undo_commit();
  // A cancellation is no news, unless it has cost an update of arrays that are still in use.
  bool is_news = !runs.failure && (td_status_code(status) != TD_CANCELLED || (is_update && !td_undo_is_empty()));
  if (is_news) runs.failure = status;
  if (!is_news) td_status_free(status);
  td_future_free(future);
  runs.oldest++;
  return true;
}

// Needs the lock, and lets go of it meanwhile.
static td_status await_runs_before(uint64_t number) {
  while (runs.oldest < number) {
    if (retire_oldest()) continue;
    pthread_mutex_unlock(&td_torch_arrays_lock);
    nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);  // The lock is not fair.
    bool is_interrupted = pjrt_is_interrupted();
    pthread_mutex_lock(&td_torch_arrays_lock);
    if (is_interrupted) return td_error(TD_CANCELLED, "the wait was interrupted");
  }
  return NULL;
}

// Needs the lock, and lets go of it meanwhile. On success no update is unfinished, and the undo log is empty.
static td_status settle(void) {
  TD_TRY(await_runs_before(runs.next));
  // Other threads may have started more.
  while (runs.oldest < runs.after_update || runs.next - runs.oldest == MOST_UNFINISHED) {
    TD_TRY(await_runs_before(runs.oldest + 1));
  }
  td_undo_roll_back();
  td_status failure = runs.failure;
  runs.failure = NULL;
  return failure;
}

// `handles` has room for the arguments and the results.
static td_status start(td_torch_program *program, td_torch_array *const *arguments, td_torch_array *const *results,
                       td_handle *handles) {
  size_t count = program->parameter_count, updated = count - program->kept.count;
  while (runs.next - runs.oldest == MOST_UNFINISHED) TD_TRY(await_runs_before(runs.oldest + 1));
  td_execute_options options = {.device = td_torch.device, .result_leaves = program->result_count};
  if (updated) {
    // No array changes after a failure that the caller has not seen. Nor does an update queue on the device, where a
    // cancellation would destroy its arrays.
    TD_TRY(settle());
    TD_TRY(td_undo_reserve(updated));
    options.donate = options.donate_on_start = true;
    options.kept_arguments = program->kept;
  }
  TD_TRY(td_torch_read_handles(arguments, count, handles));
  TD_TRY(td_execute_for_results(td_torch.session, program->executable.handle, (td_handles){count, handles}, &options,
                                handles + count, &runs.futures[runs.next % MOST_UNFINISHED]));
  runs.next++;
  if (updated) runs.after_update = runs.next;
  for (size_t i = 0; i < updated; i++) td_undo_replace_handle(&results[i]->handle, handles[count + i]);
  for (size_t i = updated; i < program->result_count; i++) td_torch_replace_handle(results[i], handles[count + i]);
  return NULL;
}

td_status td_torch_run(td_torch_program *program, td_torch_array *const *arguments, td_torch_array *const *results) {
  td_handle *handles = malloc((program->parameter_count + program->result_count) * sizeof *handles);
  if (!handles) return td_out_of_memory();
  pthread_mutex_lock(&td_torch_arrays_lock);
  td_status status = start(program, arguments, results, handles);
  pthread_mutex_unlock(&td_torch_arrays_lock);
  free(handles);
  return status;
}

td_status td_torch_synchronize(void) {
  pthread_mutex_lock(&td_torch_arrays_lock);
  td_status status = settle();
  pthread_mutex_unlock(&td_torch_arrays_lock);
  return status;
}

// The newest goes first, so that no run starts because the one before it has stopped.
void td_torch_cancel(void) {
  pthread_mutex_lock(&td_torch_arrays_lock);
  for (uint64_t number = runs.next; number-- > runs.oldest;) {
    td_future *future = runs.futures[number % MOST_UNFINISHED];
    if (td_future_is_ready(future, number + 1 == runs.after_update ? grace_seconds : 0)) continue;
    td_future_fail(future, TD_CANCELLED, "the run was stopped by tensord.cancel()");
  }
  td_status_free(await_runs_before(runs.next));
  if (td_status_code(runs.failure) == TD_CANCELLED) {
    td_status_free(runs.failure);
    runs.failure = NULL;
  }
  if (!runs.failure && runs.oldest >= runs.after_update) td_undo_roll_back();
  pthread_mutex_unlock(&td_torch_arrays_lock);
}
