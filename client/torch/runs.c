#include "client/torch/runs.h"

#include <stdlib.h>

#include "client/pjrt/interrupt.h"
#include "client/torch/connection.h"
#include "core/base/status.h"

// Dispatch pauses when so many runs are unfinished. The server holds the arguments of all of them.
enum { MOST_UNFINISHED = 256 };
// How long a thread that waits for a run keeps the others from sending theirs.
static const double turn_seconds = 2e-3;

// A ring of futures, under td_torch_arrays_lock.
typedef struct run_ring {
  td_future *futures[MOST_UNFINISHED];
  uint64_t oldest, next;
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
  // A run is cancelled only if nobody wants it.
  bool is_news = !runs.failure && td_status_code(status) != TD_CANCELLED;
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
    bool is_interrupted = pjrt_is_interrupted();
    pthread_mutex_lock(&td_torch_arrays_lock);
    if (is_interrupted) return td_error(TD_CANCELLED, "the wait was interrupted");
  }
  return NULL;
}

static void forget_donated(const td_torch_program *program, td_torch_array *const *arguments) {
  for (size_t i = 0, kept = 0; i < program->parameter_count; i++) {
    if (kept < program->kept.count && (size_t)program->kept.items[kept] == i) {
      kept++;
    } else {
      arguments[i]->handle = 0;
    }
  }
}

// `handles` has room for the arguments and the results.
static td_status start(td_torch_program *program, td_torch_array *const *arguments, td_torch_array *const *results,
                       td_handle *handles) {
  while (runs.next - runs.oldest == MOST_UNFINISHED) TD_TRY(await_runs_before(runs.oldest + 1));
  size_t count = program->parameter_count;
  TD_TRY(td_torch_read_handles(arguments, count, handles));
  td_execute_options options = {.device = td_torch.device, .result_leaves = program->result_count};
  options.donate = program->kept.count < count;
  if (options.donate) options.kept_arguments = program->kept;
  TD_TRY(td_execute_for_results(td_torch.session, program->executable.handle, (td_handles){count, handles}, &options,
                                handles + count, &runs.futures[runs.next % MOST_UNFINISHED]));
  runs.next++;
  if (options.donate) forget_donated(program, arguments);
  for (size_t i = 0; i < program->result_count; i++) td_torch_replace_handle(results[i], handles[count + i]);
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
  td_status status = await_runs_before(runs.next);
  if (!status) {
    status = runs.failure;
    runs.failure = NULL;
  }
  pthread_mutex_unlock(&td_torch_arrays_lock);
  return status;
}

// The newest goes first, so that no run starts because the one before it has stopped.
void td_torch_cancel(void) {
  pthread_mutex_lock(&td_torch_arrays_lock);
  for (uint64_t number = runs.next; number-- > runs.oldest;) {
    td_future *future = runs.futures[number % MOST_UNFINISHED];
    if (!td_future_is_ready(future, 0)) td_future_fail(future, TD_CANCELLED, "the run was stopped by tensord.cancel()");
  }
  td_status_free(await_runs_before(runs.next));
  pthread_mutex_unlock(&td_torch_arrays_lock);
}
