#include "devices/host/threads.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/arena.h"
#include "core/base/clock.h"
#include "core/base/limits.h"
#include "devices/host/turns.h"

enum {
  CACHE_LINE_BYTES = 64,
  STACK_BYTES = 16 << 20,
  // The most that one turn is charged. A task would otherwise wait long after a kernel that could not be cut.
  MOST_CHARGED_NS = 100 * TD_TURN_NS,
  // How long a thread that has given its turn to another's kernels waits for the next.
  LINGER_NS = 20000,
  // How long an idle thread looks for work before it sleeps: for a new task, and while one runs and may need help.
  SPIN_NS = 100000,
  HELPER_SPIN_NS = 1000000,
  // An idle thread offers its core to others after this many looks.
  LOOKS_PER_YIELD = 32,
  // Threads take tiles in batches of about this length.
  BATCH_NS = 4000,
};

// A share of a kernel's tiles. Each thread begins with its own, so it tends to meet the same data in the next kernel.
typedef struct share {
  _Alignas(CACHE_LINE_BYTES) _Atomic int64_t next;
  int64_t end;
} share;

struct td_tile_progress {
  size_t share_count;  // 0 between passes.
  int64_t pass;
  share shares[];
};

// A kernel that others may join. Its fields stand still while it is open or has helpers.
enum { OFFER_OPEN = 1, OFFER_HELPER = 2 };
typedef struct offer {
  _Alignas(CACHE_LINE_BYTES) atomic_uint state;
  td_tiles tiles;
  void *const *slices;
  td_tile_progress *progress;
} offer;

typedef struct worker {
  td_thread thread;
  td_threads *pool;
  size_t index;
  pthread_t id;
  td_party *party;  // Of the task that it runs. Under the pool's mutex.
  int64_t unyielded_ns;
  offer offer;
  // How many offers it has made, and the last that needs no more help.
  atomic_size_t offers, exhausted;
} worker;

struct td_threads {
  size_t count, started;
  pthread_mutex_t mutex;
  td_turns turns;
  td_party *own_party;
  sem_t wakeups;
  // Read by every task at every step, and seldom written.
  _Alignas(CACHE_LINE_BYTES) atomic_size_t waiting_tasks;
  atomic_size_t running_tasks;
  atomic_bool is_stopping;
  _Alignas(CACHE_LINE_BYTES) atomic_size_t offers_made;
  _Alignas(CACHE_LINE_BYTES) atomic_size_t spinners;
  atomic_size_t sleepers;  // Those for whom no wakeup has been posted.
  atomic_size_t no_tasks;
  worker caller;
  worker workers[];
};

static void relax(unsigned looks) {
  if (looks % LOOKS_PER_YIELD == 0) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

static bool claim_sleeper(td_threads *pool) {
  size_t sleepers = atomic_load(&pool->sleepers);
  while (sleepers && !atomic_compare_exchange_weak(&pool->sleepers, &sleepers, sleepers - 1)) {
  }
  return sleepers != 0;
}

// Sees to it that `count` threads are looking for work, if so many are idle.
static void rouse(td_threads *pool, size_t count) {
  if (!atomic_load(&pool->sleepers)) return;
  for (size_t awake = atomic_load(&pool->spinners); awake < count && claim_sleeper(pool); awake++) {
    sem_post(&pool->wakeups);
  }
}

// ---- Tiles ----

bool td_thread_check_clock(td_thread *thread) {
  int64_t now = td_now_ns();
  if (!thread->turn_end) thread->turn_end = now + TD_TURN_NS;
  if (now >= thread->turn_end) return true;
  thread->unclocked_ns = 0;
  return false;
}

td_status td_tile_progress_create(const td_thread *thread, td_tile_progress **progress) {
  size_t count = ((const worker *)thread)->pool->count;
  *progress = aligned_alloc(CACHE_LINE_BYTES, sizeof **progress + count * sizeof(share));
  if (!*progress) return td_out_of_memory();
  (*progress)->share_count = 0;
  (*progress)->pass = 0;
  return NULL;
}

static int64_t batch_size(const td_tiles *tiles) {
  return TD_MAX(BATCH_NS / tiles->tile_ns, 1);
}

// A helper that has been given a turn keeps it. Any other leaves as soon as there is a choice to make.
static bool should_leave(worker *self, const offer *kernel, int64_t cost_ns) {
  if (!(atomic_load(&kernel->state) & OFFER_OPEN)) return true;
  if (!self->thread.turn_end) return self->pool->waiting_tasks || self->pool->running_tasks > 1;
  self->thread.unclocked_ns += cost_ns;
  return self->thread.unclocked_ns >= LINGER_NS && td_thread_check_clock(&self->thread);
}

// The offer's owner passes `cancelled`, and a helper NULL. True if every tile has been taken.
static bool take_tiles(worker *self, offer *kernel, const atomic_bool *cancelled) {
  td_tile_progress *progress = kernel->progress;
  int64_t batch = batch_size(&kernel->tiles), batch_ns = batch * kernel->tiles.tile_ns;
  for (size_t i = 0; i < progress->share_count; i++) {
    share *tiles = &progress->shares[(self->index + i) % progress->share_count];
    while (atomic_load_explicit(&tiles->next, memory_order_relaxed) < tiles->end) {
      bool should_stop = cancelled ? atomic_load(cancelled) || td_thread_turn_is_over(&self->thread, batch_ns)
                                   : should_leave(self, kernel, batch_ns);
      if (should_stop) return false;
      int64_t first = atomic_fetch_add_explicit(&tiles->next, batch, memory_order_relaxed);
      if (first >= tiles->end) break;
      kernel->tiles.function(kernel->slices, first, TD_MIN(first + batch, tiles->end), self->thread.scratch);
    }
  }
  return true;
}

static void divide(td_tile_progress *progress, const td_tiles *tiles, size_t thread_count) {
  int64_t batches = TD_MAX(tiles->count / batch_size(tiles), 1);
  int64_t count = tiles->is_ordered ? 1 : TD_MIN(batches, (int64_t)thread_count);
  int64_t first = progress->pass * tiles->count;
  progress->share_count = (size_t)count;
  for (int64_t i = 0; i < count; i++) {
    atomic_store_explicit(&progress->shares[i].next, first, memory_order_relaxed);
    first += tiles->count / count + (i < tiles->count % count);
    progress->shares[i].end = first;
  }
}

static bool run_pass(worker *self, const td_tiles *tiles, void *const *slices, td_tile_progress *progress,
                     const atomic_bool *cancelled) {
  offer *kernel = &self->offer;
  if (!progress->share_count) divide(progress, tiles, self->pool->count);
  kernel->tiles = *tiles;
  kernel->slices = slices;
  kernel->progress = progress;
  if (progress->share_count > 1) {
    atomic_store_explicit(&kernel->state, OFFER_OPEN, memory_order_release);
    atomic_store_explicit(&self->offers, self->offers + 1, memory_order_release);
    atomic_fetch_add(&self->pool->offers_made, 1);
    rouse(self->pool, progress->share_count - 1);
  }
  bool is_done = take_tiles(self, kernel, cancelled);
  atomic_fetch_and(&kernel->state, ~(unsigned)OFFER_OPEN);
  for (unsigned looks = 1; atomic_load(&kernel->state); looks++) relax(looks);
  if (is_done) progress->share_count = 0;
  return is_done;
}

bool td_thread_run_tiles(td_thread *thread, const td_tiles *tiles, void *const *slices, td_tile_progress *progress,
                         const atomic_bool *cancelled) {
  do {
    if (!run_pass((worker *)thread, tiles, slices, progress, cancelled)) return false;
  } while (++progress->pass < tiles->pass_count);
  progress->pass = 0;
  return true;
}

// False if it left tiles behind.
static bool join_offer(worker *self, offer *kernel) {
  unsigned state = atomic_load(&kernel->state);
  while ((state & OFFER_OPEN) && !atomic_compare_exchange_weak(&kernel->state, &state, state + OFFER_HELPER)) {
  }
  if (!(state & OFFER_OPEN)) return true;
  bool is_done = take_tiles(self, kernel, NULL);
  atomic_fetch_sub(&kernel->state, OFFER_HELPER);
  return is_done;
}

// While a single task runs there is nothing to be fair about, so this takes no lock and reads no clock. False if it
// left tiles behind.
static bool help(worker *self) {
  td_threads *pool = self->pool;
  self->thread.turn_end = 0;
  for (size_t i = 1; i < pool->count && pool->running_tasks < 2; i++) {
    if (!join_offer(self, &pool->workers[(self->index + i) % pool->count].offer)) return false;
  }
  return true;
}

// Helps with one kernel after another, until the turn is over or none follows.
static void assist(worker *self, worker *owner) {
  while (!td_thread_check_clock(&self->thread)) {
    size_t number = owner->offers;
    if (!join_offer(self, &owner->offer)) return;
    owner->exhausted = number;
    int64_t end = td_now_ns() + LINGER_NS;
    for (unsigned looks = 1; owner->offers == number; looks++) {
      if (td_now_ns() > end) return;
      relax(looks);
    }
  }
}

// ---- Tasks ----

td_status td_threads_join(td_threads *threads, uint64_t user, td_party **party) {
  pthread_mutex_lock(&threads->mutex);
  *party = td_party_create(&threads->turns, user);
  pthread_mutex_unlock(&threads->mutex);
  return *party ? NULL : td_out_of_memory();
}

void td_threads_leave(td_threads *threads, td_party *party) {
  pthread_mutex_lock(&threads->mutex);
  td_party_release(&threads->turns, party);
  pthread_mutex_unlock(&threads->mutex);
}

void td_threads_submit(td_threads *threads, td_task *task) {
  if (!task->party) task->party = threads->own_party;
  pthread_mutex_lock(&threads->mutex);
  td_turns_add(&threads->turns, task);
  size_t waiting = ++threads->waiting_tasks;
  pthread_mutex_unlock(&threads->mutex);
  rouse(threads, waiting);
}

td_thread *td_threads_caller(td_threads *threads) {
  return &threads->caller.thread;
}

static bool has_less(const td_party *a, const td_party *b) {
  if (a->team == b->team) return a->threads != b->threads ? a->threads < b->threads : a->used_ns < b->used_ns;
  return a->team->threads != b->team->threads ? a->team->threads < b->team->threads
                                              : a->team->used_ns < b->team->used_ns;
}

// Needs the mutex. The worker whose task should be helped rather than `next` be run, which may be NULL. That is how a
// user with one stream gets as many threads as a user with many.
static worker *find_needy(td_threads *pool, const td_task *next) {
  worker *needy = NULL;
  for (worker *other = pool->workers; pool->running_tasks && other < pool->workers + pool->count; other++) {
    if (!other->party || other->offers == other->exhausted) continue;
    if (next && other->party->team->used_ns >= next->party->team->used_ns) continue;
    if (!needy || has_less(other->party, needy->party)) needy = other;
  }
  return needy;
}

// While tasks follow one another, a client or the event loop that wakes would else wait for the system's next tick.
static void offer_core(worker *self, int64_t used_ns) {
  self->unyielded_ns += used_ns;
  if (self->unyielded_ns < TD_TURN_NS) return;
  self->unyielded_ns = 0;
  sched_yield();
}

// False if there was no use for one.
static bool take_turn(worker *self) {
  td_threads *pool = self->pool;
  if (!pool->waiting_tasks && pool->running_tasks < 2) return false;
  pthread_mutex_lock(&pool->mutex);
  td_task *task = td_turns_next(&pool->turns);
  worker *needy = find_needy(pool, task);
  td_party *party = needy ? needy->party : task ? task->party : NULL;
  if (task && !needy) {
    td_turns_remove(&pool->turns, task);
    self->party = party;
    pool->waiting_tasks--;
    pool->running_tasks++;
  }
  if (party) td_turn_begin(party);
  bool was_contended = pool->waiting_tasks;
  pthread_mutex_unlock(&pool->mutex);
  if (!party) return false;

  int64_t start = td_now_ns();
  self->thread.turn_end = needy || was_contended ? start + TD_TURN_NS : 0;
  self->thread.unclocked_ns = 0;
  bool wants_more = !needy && task->take_turn(task, &self->thread);
  if (needy) assist(self, needy);
  int64_t used_ns = td_now_ns() - start;

  pthread_mutex_lock(&pool->mutex);
  // Time that nobody else wanted is free.
  td_turn_end(&pool->turns, party,
              TD_MIN(used_ns, was_contended && pool->waiting_tasks ? MOST_CHARGED_NS : TD_TURN_NS));
  if (wants_more) {
    td_turns_add(&pool->turns, task);
    pool->waiting_tasks++;
  }
  if (!needy) pool->running_tasks--;
  self->party = NULL;
  pthread_mutex_unlock(&pool->mutex);
  offer_core(self, used_ns);
  return true;
}

static bool has_news(td_threads *pool, size_t offers_seen) {
  return pool->waiting_tasks || pool->offers_made != offers_seen || pool->is_stopping;
}

// Whoever makes news looks at the counts afterwards, and this looks for news after it changes them.
static void wait_for_news(td_threads *pool, size_t offers_seen) {
  pool->spinners++;
  int64_t start = td_now_ns();
  for (unsigned looks = 1; !has_news(pool, offers_seen); looks++) {
    relax(looks);
    if (looks % LOOKS_PER_YIELD || td_now_ns() - start < (pool->running_tasks ? HELPER_SPIN_NS : SPIN_NS)) continue;
    pool->sleepers++;
    pool->spinners--;
    if (has_news(pool, offers_seen) && claim_sleeper(pool)) return;
    while (sem_wait(&pool->wakeups) != 0) {
    }
    return;
  }
  pool->spinners--;
}

static void *work(void *context) {
  worker *self = context;
  td_threads *pool = self->pool;
  while (!pool->is_stopping) {
    size_t offers_seen = pool->offers_made;
    if (!take_turn(self) && help(self)) wait_for_news(pool, offers_seen);
  }
  return NULL;
}

static td_status start_worker(worker *self) {
  self->thread.scratch = aligned_alloc(CACHE_LINE_BYTES, TD_MAX_KERNEL_SCRATCH_BYTES);
  if (!self->thread.scratch) return td_out_of_memory();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  int error = pthread_create(&self->id, &attributes, work, self);
  pthread_attr_destroy(&attributes);
  if (error) return td_error(TD_RESOURCE_EXHAUSTED, "cannot start a thread: %s", strerror(error));
  pthread_setname_np(self->id, "compute");
  return NULL;
}

td_status td_threads_create(size_t count, td_threads **threads) {
  size_t bytes = sizeof(td_threads) + count * sizeof(worker);
  td_threads *pool = aligned_alloc(CACHE_LINE_BYTES, bytes);
  if (!pool) return td_out_of_memory();
  memset(pool, 0, bytes);
  pool->count = count;
  pthread_mutex_init(&pool->mutex, NULL);
  sem_init(&pool->wakeups, 0, 0);
  pool->caller.pool = pool;
  pool->caller.thread = (td_thread){aligned_alloc(CACHE_LINE_BYTES, TD_MAX_KERNEL_SCRATCH_BYTES), &pool->no_tasks};
  if (!pool->caller.thread.scratch || !(pool->own_party = td_party_create(&pool->turns, 0))) {
    td_threads_destroy(pool);
    return td_out_of_memory();
  }
  for (; pool->started < count; pool->started++) {
    worker *self = &pool->workers[pool->started];
    self->thread.waiting_tasks = &pool->waiting_tasks;
    self->pool = pool;
    self->index = pool->started;
    td_status status = start_worker(self);
    if (status) {
      td_threads_destroy(pool);
      return status;
    }
  }
  *threads = pool;
  return NULL;
}

void td_threads_destroy(td_threads *threads) {
  threads->is_stopping = true;
  for (size_t i = 0; i < threads->started; i++) sem_post(&threads->wakeups);
  for (size_t i = 0; i < threads->started; i++) pthread_join(threads->workers[i].id, NULL);
  for (size_t i = 0; i < threads->count; i++) free(threads->workers[i].thread.scratch);
  free(threads->caller.thread.scratch);
  if (threads->own_party) td_party_release(&threads->turns, threads->own_party);
  sem_destroy(&threads->wakeups);
  pthread_mutex_destroy(&threads->mutex);
  free(threads);
}
