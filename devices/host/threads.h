// One user's threads. Tasks take turns on them, and threads that have no task help with the others' tiles.
#pragma once

#include "core/base/status.h"
#include "devices/fair/allotment.h"
#include "devices/fair/queue.h"
#include "devices/host/lookahead.h"

// One of the pool's threads, as the task that it runs sees it.
typedef struct td_thread {
  void *scratch;                       // Aligned to 64.
  const atomic_size_t *waiting_tasks;  // Not 0 while a turn may have to end.
  const td_allotment *allotment;
  uint32_t index;  // It may work only while more threads than this are allotted.
  int64_t unclocked_ns, turn_end;
  // While the task works for others too: further reasons to stop as at the end of a turn. Otherwise NULL.
  const atomic_bool *interruptions[2];
} td_thread;

typedef struct td_task {
  // Returns true to wait for another turn. After false, the pool does not touch the task again.
  bool (*take_turn)(struct td_task *task, td_thread *thread);
  uint64_t team_name;  // If not 0, the tasks that agree in this have one fair share between them.
  // The pool's own.
  td_rival rival;
  struct td_team *team;
  int64_t stint_ns;  // For which it has gone on before the others of its team.
} td_task;

typedef struct td_threads td_threads;

// Without an allotment, all threads may work. `scratch_bytes` is a multiple of 64, and not 0.
TD_MUST_USE td_status td_threads_create(size_t count, size_t scratch_bytes, td_allotment *allotment,
                                        td_threads **threads);
// Every task must have ended.
void td_threads_destroy(td_threads *threads);
// For any thread.
void td_threads_submit(td_threads *threads, td_task *task);
// Makes a task pay for its turn so far. One that ends a turn with false calls this while it is still safe to touch.
void td_thread_charge(td_thread *thread, td_task *task);

// Stands for the one thread that submits runs, should it do a brief one itself. Its turn is never over.
td_thread *td_threads_caller(td_threads *threads);
// As td_threads_submit, but if the threads are idle and all allotted, the caller first takes a turn of
// TD_CALLER_TURN_NS in the place of one. That saves a short task the way to another thread and back.
void td_threads_begin_here(td_threads *threads, td_task *task);
enum { TD_CALLER_TURN_NS = 300000 };

bool td_thread_check_clock(td_thread *thread);

static inline bool td_thread_is_allotted(const td_thread *thread) {
  return thread->index < atomic_load_explicit(&thread->allotment->threads, memory_order_relaxed);
}

// Whether the task should give way to others. `cost_ns` estimates its work since it last asked. The clock is read
// only while other tasks wait, and then not every time.
static inline bool td_thread_turn_is_over(td_thread *thread, int64_t cost_ns) {
  enum { CLOCK_INTERVAL_NS = 32000, LEAST_COST_NS = 1000 };
  if (!td_thread_is_allotted(thread)) return true;
  if (thread->interruptions[0] && (*thread->interruptions[0] || *thread->interruptions[1])) return true;
  if (!atomic_load_explicit(thread->waiting_tasks, memory_order_relaxed)) return false;
  thread->unclocked_ns += cost_ns + LEAST_COST_NS;
  return thread->unclocked_ns >= CLOCK_INTERVAL_NS && td_thread_check_clock(thread);
}

typedef void td_tile_function(void *const *slices, int64_t first_tile, int64_t end_tile, void *scratch);

enum {
  // Below this, calling for help and moving the data between caches cost more than they gain.
  TD_LEAST_SHARED_NS = 8000,
  TD_LONGEST_TILE_NS = 1000000000,
};

typedef struct td_tiles {
  td_tile_function *function;
  int64_t count;
  int64_t tile_ns;  // An estimate, at least 1.
  bool is_ordered;
  int64_t pass_count;         // See Kernel in executable.proto.
  int64_t batch_ns;           // How much a thread takes at once, or 0 for the usual.
  const td_lookahead *ahead;  // For threads that have done their part of this kernel. May be NULL.
} td_tiles;

// The tiles that are left of a kernel that has been interrupted. Free it with free().
typedef struct td_tile_progress td_tile_progress;
TD_MUST_USE td_status td_tile_progress_create(const td_thread *thread, td_tile_progress **progress);
void td_tile_progress_reset(td_tile_progress *progress);

// Runs every tile, with the help of idle threads. Returns false if it stopped early, since `*cancelled` is set or the
// turn is over. Calling again with the same `progress`, on any thread, then does the rest.
bool td_thread_run_tiles(td_thread *thread, const td_tiles *tiles, void *const *slices, td_tile_progress *progress,
                         const atomic_bool *cancelled);

// For a task whose work `*owner` does for now: spends its turn on that thread's tiles, until `*owner` changes,
// `*cancelled` or `*is_done` is set, or the turn is over.
void td_thread_assist(td_thread *thread, _Atomic(td_thread *) *owner, const atomic_bool *cancelled,
                      const atomic_bool *is_done);
