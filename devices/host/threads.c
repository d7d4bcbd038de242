#include "devices/host/threads.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/arena.h"
#include "core/base/cores.h"
#include "core/base/spin.h"
#include "devices/host/teams.h"

enum {
  CACHE_LINE_BYTES = 64,
  STACK_BYTES = 16 << 20,
  // How long a task goes on while others wait.
  TURN_NS = 500000,
  // And while others of its team do. They gain nothing by taking turns, and would lose what they have in the caches.
  STINT_NS = 20 * TURN_NS,
  // The most that one turn is charged. A task would otherwise wait long after a kernel that could not be cut.
  MOST_CHARGED_NS = 100 * TURN_NS,
  // How long an idle thread looks for work while a task runs and may need help.
  HELPER_SPIN_NS = 1000000,
  // An idle thread offers its core to others after this many looks.
  LOOKS_PER_YIELD = 32,
  // Threads take tiles in batches of about this length.
  BATCH_NS = 4000,
  // A thread changes its core at most this often.
  MOVE_INTERVAL_NS = 2000000,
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
enum { OFFER_OPEN = 1, OFFER_HELPER = 2, NO_CORE = -1 };
typedef struct offer {
  _Alignas(CACHE_LINE_BYTES) atomic_uint state;
  td_tiles tiles;
  void *const *slices;
  td_tile_progress *progress;
} offer;

typedef struct worker {
  td_thread thread;
  td_threads *pool;
  pthread_t id;
  sem_t wakeup;
  atomic_bool is_asleep;  // And no wakeup has been posted.
  int64_t unyielded_ns, charged_time, next_move_time;
  atomic_int core;       // On which it last had tiles to do, or NO_CORE if it has slept since.
  bool is_contended;     // Other tasks waited when its turn began.
  td_team *team;         // Its task's, or NULL.
  int64_t used_ns;       // By that task, when it was last charged.
  atomic_uint appetite;  // For helpers, beside those of the other running tasks.
  offer offer;
} worker;

// The mutex is taken twice in a task's turn. Helping with tiles takes no lock.
struct td_threads {
  size_t count, started;
  td_allotment *allotment;
  pthread_mutex_t mutex;
  td_fair_queue tasks;
  td_teams teams;
  // Read by every task at every step, and seldom written.
  _Alignas(CACHE_LINE_BYTES) atomic_size_t waiting_tasks;
  atomic_size_t running_tasks, held_tasks;
  atomic_size_t pressure;     // Not 0 if tasks wait, or a team is cramped.
  atomic_uint appetite;       // The sum, or 0 if all tasks are alike.
  _Atomic(worker *) *owners;  // Of the running tasks.
  atomic_bool is_stopping;
  atomic_bool has_caller;  // The last task went to the caller, which stands in for the last worker.
  _Alignas(CACHE_LINE_BYTES) atomic_size_t offers_made;
  _Atomic(worker *) last_owner;  // Of an offer.
  _Alignas(CACHE_LINE_BYTES) atomic_size_t spinners;
  atomic_size_t sleepers;
  atomic_size_t no_tasks, one_task;
  td_allotment all_threads;
  worker caller;
  worker workers[];
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

// As td_spin_on, for looks that cost far less than offering the core.
static bool look_again(td_spin *spin, unsigned looks) {
  relax();
  return looks % LOOKS_PER_YIELD || td_spin_on(spin);
}

static bool is_replaced(const worker *self) {
  return self->thread.index == self->pool->count - 1 && self->pool->has_caller;
}

static bool claim_sleeper(worker *sleeper) {
  if (!sleeper->is_asleep || !atomic_exchange(&sleeper->is_asleep, false)) return false;
  sleeper->pool->sleepers--;
  return true;
}

// The first workers are the likeliest to be allotted, and to have warm caches.
static bool wake(td_threads *pool, size_t count) {
  size_t wanted = count;
  for (worker *next = pool->workers; count && pool->sleepers && next < pool->workers + pool->count; next++) {
    if (is_replaced(next) || !claim_sleeper(next)) continue;
    sem_post(&next->wakeup);
    count--;
  }
  return count < wanted;
}

// Sees to it that `count` threads are looking for work, if so many are idle. True if it woke any.
static bool rouse(td_threads *pool, size_t count) {
  size_t awake = pool->spinners;
  return awake < count && wake(pool, count - awake);
}

// ---- Cores ----

static int note_core(worker *self) {
  int core = sched_getcpu();
  if (self->core != core) self->core = core;
  return core;
}

// A helper that finds itself beside the owner or an earlier helper goes to a core that has none.
static void step_aside(worker *self) {
  td_threads *pool = self->pool;
  const worker *owner = pool->last_owner;
  int core = note_core(self);
  bool is_shared = owner && owner != self && owner->core == core;
  for (const worker *other = pool->workers; other < self && !is_shared; other++) {
    is_shared = other != owner && owner != self && other->core == core;
  }
  if (!is_shared || td_now_ns() < self->next_move_time) return;
  self->next_move_time = td_now_ns() + MOVE_INTERVAL_NS;
  cpu_set_t taken;
  CPU_ZERO(&taken);
  for (size_t i = 0; i < pool->count; i++) CPU_SET(pool->workers[i].core, &taken);
  if (owner) CPU_SET(owner->core, &taken);
  td_leave_cores(&taken);
  note_core(self);
}

// ---- Tiles ----

bool td_thread_check_clock(td_thread *thread) {
  int64_t now = td_now_ns();
  if (!thread->turn_end) thread->turn_end = now + TURN_NS;
  if (now >= thread->turn_end) return true;
  thread->unclocked_ns = 0;
  return false;
}

td_status td_tile_progress_create(const td_thread *thread, td_tile_progress **progress) {
  size_t count = ((const worker *)thread)->pool->count;
  *progress = aligned_alloc(CACHE_LINE_BYTES, sizeof **progress + count * sizeof(share));
  if (!*progress) return td_out_of_memory();
  td_tile_progress_reset(*progress);
  return NULL;
}

void td_tile_progress_reset(td_tile_progress *progress) {
  progress->share_count = 0;
  progress->pass = 0;
}

static int64_t batch_size(const td_tiles *tiles) {
  return TD_MAX((tiles->batch_ns ? tiles->batch_ns : BATCH_NS) / tiles->tile_ns, 1);
}

static void want(td_threads *pool, size_t helpers) {
  td_allotment_want(pool->allotment, pool->running_tasks + pool->waiting_tasks + pool->held_tasks + helpers);
}

// A helper leaves as soon as it may be needed elsewhere.
static bool should_leave(const worker *self, size_t running_tasks) {
  return self->pool->waiting_tasks || self->pool->running_tasks != running_tasks ||
         !td_thread_is_allotted(&self->thread);
}

// A thread in a task's turn passes `cancelled`, and an idle one NULL. True if every tile has been taken.
static bool take_tiles(worker *self, offer *kernel, const atomic_bool *cancelled) {
  td_tile_progress *progress = kernel->progress;
  int64_t batch = batch_size(&kernel->tiles), batch_ns = batch * kernel->tiles.tile_ns;
  size_t running_tasks = self->pool->running_tasks;
  for (size_t i = 0; i < progress->share_count; i++) {
    share *tiles = &progress->shares[(self->thread.index + i) % progress->share_count];
    while (atomic_load_explicit(&tiles->next, memory_order_relaxed) < tiles->end) {
      bool should_stop = cancelled ? atomic_load(cancelled) || td_thread_turn_is_over(&self->thread, batch_ns)
                                   : should_leave(self, running_tasks);
      if (kernel != &self->offer) should_stop |= !(atomic_load(&kernel->state) & OFFER_OPEN);
      if (cancelled) want(self->pool, progress->share_count - 1);
      if (should_stop) return false;
      int64_t first = atomic_fetch_add_explicit(&tiles->next, batch, memory_order_relaxed);
      if (first >= tiles->end) break;
      kernel->tiles.function(kernel->slices, first, TD_MIN(first + batch, tiles->end), self->thread.scratch);
    }
  }
  return true;
}

static int64_t share_start(int64_t tiles, int64_t shares, int64_t share_number) {
  return tiles / shares * share_number + TD_MIN(share_number, tiles % shares);
}

static void divide(td_tile_progress *progress, const td_tiles *tiles, size_t thread_count) {
  int64_t batches = TD_MAX(tiles->count / batch_size(tiles), 1);
  int64_t count = tiles->is_ordered ? 1 : TD_MIN(batches, (int64_t)thread_count);
  int64_t first = progress->pass * tiles->count;
  progress->share_count = (size_t)count;
  for (int64_t i = 0; i < count; i++) {
    atomic_store_explicit(&progress->shares[i].next, first + share_start(tiles->count, count, i), memory_order_relaxed);
    progress->shares[i].end = first + share_start(tiles->count, count, i + 1);
  }
}

static void fetch_ahead(const worker *self, const td_lookahead *ahead, const atomic_size_t *news, size_t old_news) {
  if (!ahead || !ahead->tile_count) return;
  td_fetch_ahead(ahead, share_start(ahead->tile_count, (int64_t)self->pool->count, self->thread.index), news, old_news);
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
    note_core(self);
    atomic_store_explicit(&self->pool->last_owner, self, memory_order_relaxed);
    atomic_fetch_add(&self->pool->offers_made, 1);
    // One that wakes on this core must run before it can step aside.
    if (rouse(self->pool, progress->share_count - 1)) sched_yield();
  }
  bool is_done = take_tiles(self, kernel, cancelled);
  atomic_fetch_and(&kernel->state, ~(unsigned)OFFER_OPEN);
  if (is_done) fetch_ahead(self, tiles->ahead, NULL, 0);
  td_spin endless = {0};
  for (unsigned looks = 1; atomic_load(&kernel->state); looks++) look_again(&endless, looks);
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
static bool join_offer(worker *self, offer *kernel, const atomic_bool *cancelled) {
  unsigned state = atomic_load(&kernel->state);
  while ((state & OFFER_OPEN) && !atomic_compare_exchange_weak(&kernel->state, &state, state + OFFER_HELPER)) {
  }
  if (!(state & OFFER_OPEN)) return true;
  __builtin_prefetch(kernel->tiles.ahead);
  bool is_done = take_tiles(self, kernel, cancelled);
  td_lookahead ahead = kernel->tiles.ahead ? *kernel->tiles.ahead : (td_lookahead){0};
  size_t offers_seen = self->pool->offers_made;
  atomic_fetch_sub(&kernel->state, OFFER_HELPER);
  if (is_done) fetch_ahead(self, &ahead, &self->pool->offers_made, offers_seen);
  return is_done;
}

// Helpers begin with different tasks, and so spread over them: evenly, or by their appetites.
static size_t first_to_help(const worker *self, size_t count) {
  const td_threads *pool = self->pool;
  if (!pool->appetite) return self->thread.index;
  const uint32_t golden_ratio = 0x9e3779b9;
  int64_t point = (int64_t)((uint64_t)(self->thread.index * golden_ratio) * pool->appetite >> 32);
  size_t first = 0;
  while (first + 1 < count && (point -= pool->owners[first]->appetite) >= 0) first++;
  return first;
}

// False if it left tiles behind.
static bool help(worker *self) {
  td_threads *pool = self->pool;
  size_t count = pool->running_tasks, first = first_to_help(self, count);
  for (size_t i = 0; i < count; i++) {
    if (!join_offer(self, &pool->owners[(first + i) % count]->offer, NULL)) return false;
  }
  return true;
}

void td_thread_assist(td_thread *thread, _Atomic(td_thread *) *owner, const atomic_bool *cancelled,
                      const atomic_bool *is_done) {
  worker *self = (worker *)thread;
  td_thread *helped = *owner;
  td_spin endless = {0};
  size_t offers_seen = self->pool->offers_made - 1;
  for (unsigned looks = 1; helped && *owner == helped; looks++) {
    if (*cancelled || *is_done || td_thread_turn_is_over(thread, 0)) return;
    if (self->pool->offers_made == offers_seen) {
      look_again(&endless, looks);
      continue;
    }
    offers_seen = self->pool->offers_made;
    if (self != &self->pool->caller) step_aside(self);
    join_offer(self, &((worker *)helped)->offer, cancelled);
  }
}

// ---- Tasks ----

// Each task should get the helpers that its team lacks of its share.
static unsigned set_appetites(td_threads *pool, size_t width) {
  enum { UNIT = 1024 };
  unsigned sum = 0;
  for (size_t i = 0; i < pool->running_tasks; i++) {
    worker *owner = pool->owners[i];
    size_t active = owner->team ? owner->team->active : 1;
    sum += owner->appetite = (unsigned)((width - TD_MIN(active, width)) * UNIT / active);
  }
  return sum;
}

// Follows any change in the tasks. Each team may be as wide as each task without one could be with its helpers.
static void share_out(td_threads *pool) {
  td_teams *teams = &pool->teams;
  size_t pressure = 0;
  unsigned appetite = 0;
  if (teams->count) {
    size_t rivals = teams->count + pool->waiting_tasks + pool->running_tasks - teams->active;
    size_t width = TD_MAX((pool->allotment->threads + rivals - 1) / rivals, 1);
    pool->waiting_tasks += td_teams_fill(teams, width, &pool->tasks);
    pressure = td_teams_are_cramped(teams, width);
    if (rivals > 1) appetite = set_appetites(pool, width);
  }
  atomic_store_explicit(&pool->allotment->is_idle, !pool->waiting_tasks && !pool->running_tasks, memory_order_relaxed);
  atomic_store_explicit(&pool->held_tasks, teams->held_count, memory_order_relaxed);
  atomic_store_explicit(&pool->appetite, appetite, memory_order_relaxed);
  atomic_store_explicit(&pool->pressure, pressure + pool->waiting_tasks, memory_order_relaxed);
}

void td_threads_submit(td_threads *threads, td_task *task) {
  pthread_mutex_lock(&threads->mutex);
  task->stint_ns = 0;
  task->team = task->team_name ? td_teams_add(&threads->teams, task->team_name, &task->rival) : NULL;
  if (!task->team) {
    td_fair_add(&threads->tasks, &task->rival);
    threads->waiting_tasks++;
  }
  share_out(threads);
  size_t waiting = threads->waiting_tasks;
  pthread_mutex_unlock(&threads->mutex);
  if (threads->has_caller) threads->has_caller = false;
  want(threads, 0);
  rouse(threads, waiting);
}

// Time that no other task wanted is free.
void td_thread_charge(td_thread *thread, td_task *task) {
  worker *self = (worker *)thread;
  if (self == &self->pool->caller) return;
  int64_t now = td_now_ns(), used_ns = now - self->charged_time;
  self->charged_time = now;
  self->unyielded_ns += used_ns;
  int64_t most_ns = self->is_contended && self->pool->waiting_tasks ? MOST_CHARGED_NS : TURN_NS;
  td_fair_charge(&task->rival, TD_MIN(used_ns, most_ns), TD_USUAL_WEIGHT);
  task->stint_ns += used_ns;
  self->used_ns = task->rival.used_ns;
}

// While tasks follow one another, a client or the event loop that wakes would else wait for the system's next tick.
static void offer_core(worker *self) {
  if (self->unyielded_ns < TURN_NS) return;
  self->unyielded_ns = 0;
  sched_yield();
}

static td_task *begin_turn(worker *self) {
  td_threads *pool = self->pool;
  pthread_mutex_lock(&pool->mutex);
  td_rival *first = td_fair_take(&pool->tasks);
  if (first) {
    pool->owners[pool->running_tasks] = self;
    pool->running_tasks++;
    self->is_contended = --pool->waiting_tasks;
    self->team = TD_CONTAINER(first, td_task, rival)->team;
    self->used_ns = first->used_ns;
    share_out(pool);
  }
  pthread_mutex_unlock(&pool->mutex);
  return first ? TD_CONTAINER(first, td_task, rival) : NULL;
}

// `unfinished` may be NULL.
static void end_turn(worker *self, td_task *unfinished) {
  td_threads *pool = self->pool;
  if (unfinished) td_thread_charge(&self->thread, unfinished);
  pthread_mutex_lock(&pool->mutex);
  if (unfinished && self->team) {
    if (unfinished->stint_ns >= STINT_NS) unfinished->stint_ns = 0;
    td_teams_hold(&pool->teams, self->team, &unfinished->rival, unfinished->stint_ns != 0);
  } else if (unfinished) {
    td_fair_add(&pool->tasks, &unfinished->rival);
    pool->waiting_tasks++;
  }
  if (self->team) td_teams_end_turn(&pool->teams, self->team, self->used_ns);
  size_t place = 0;
  while (pool->owners[place] != self) place++;
  pool->owners[place] = pool->owners[pool->running_tasks - 1];
  pool->running_tasks--;
  size_t waited = pool->waiting_tasks;
  share_out(pool);
  size_t waiting = pool->waiting_tasks;
  pthread_mutex_unlock(&pool->mutex);
  // A worker takes one of those that are no longer held.
  size_t for_others = waiting - (self != &pool->caller);
  if (waiting > waited && for_others) rouse(pool, for_others);
}

// False if no task waits.
static bool take_turn(worker *self) {
  td_task *task = self->pool->waiting_tasks ? begin_turn(self) : NULL;
  if (!task) return false;
  want(self->pool, 0);
  self->charged_time = td_now_ns();
  self->thread.turn_end = self->is_contended ? self->charged_time + TURN_NS : 0;
  self->thread.unclocked_ns = 0;
  end_turn(self, task->take_turn(task, &self->thread) ? task : NULL);
  offer_core(self);
  return true;
}

td_thread *td_threads_caller(td_threads *threads) {
  threads->caller.thread.waiting_tasks = &threads->no_tasks;
  return &threads->caller.thread;
}

void td_threads_begin_here(td_threads *threads, td_task *task) {
  worker *self = &threads->caller;
  pthread_mutex_lock(&threads->mutex);
  bool is_idle = !threads->running_tasks && !threads->waiting_tasks && threads->allotment->threads >= threads->count;
  if (is_idle) {
    threads->owners[0] = self;
    threads->running_tasks = 1;
    if (!threads->has_caller) threads->has_caller = true;
  }
  pthread_mutex_unlock(&threads->mutex);
  bool is_unfinished = true;
  if (is_idle) {
    self->thread.waiting_tasks = &threads->one_task;
    self->thread.turn_end = td_now_ns() + TD_CALLER_TURN_NS;
    self->thread.unclocked_ns = 0;
    is_unfinished = task->take_turn(task, &self->thread);
    end_turn(self, NULL);
  }
  if (is_unfinished) td_threads_submit(threads, task);
}

static bool has_news(const worker *self, size_t offers_seen) {
  const td_threads *pool = self->pool;
  return pool->waiting_tasks || (pool->offers_made != offers_seen && !is_replaced(self)) || pool->is_stopping;
}

// Whoever makes news looks at the counts afterwards, and this looks for news after it changes them.
static void wait_for_news(worker *self, size_t offers_seen) {
  td_threads *pool = self->pool;
  pool->spinners++;
  td_spin spin = {TD_SPIN_NS}, helper_spin = {HELPER_SPIN_NS};
  for (unsigned looks = 1; !has_news(self, offers_seen) && td_thread_is_allotted(&self->thread); looks++) {
    if (!is_replaced(self) && look_again(pool->running_tasks ? &helper_spin : &spin, looks)) continue;
    self->core = NO_CORE;
    pool->sleepers++;
    self->is_asleep = true;
    pool->spinners--;
    if (has_news(self, offers_seen) && claim_sleeper(self)) return;
    while (sem_wait(&self->wakeup) != 0) {
    }
    return;
  }
  pool->spinners--;
}

// It may have been counted on for some work, so it wakes another in its place.
static void wait_for_allotment(worker *self) {
  td_threads *pool = self->pool;
  self->core = NO_CORE;
  if (pool->waiting_tasks || pool->running_tasks) wake(pool, 1);
  while (!td_thread_is_allotted(&self->thread)) td_allotment_await(pool->allotment, self->thread.index, NULL);
}

static void *work(void *context) {
  worker *self = context;
  td_threads *pool = self->pool;
  for (size_t offers_seen = 0; !pool->is_stopping;) {
    size_t offers_before = offers_seen;
    offers_seen = pool->offers_made;
    if (!td_thread_is_allotted(&self->thread)) {
      wait_for_allotment(self);
    } else if (!take_turn(self)) {
      bool may_help = !is_replaced(self);
      if (may_help && offers_seen != offers_before) step_aside(self);
      if (!may_help || help(self)) wait_for_news(self, offers_seen);
    }
  }
  return NULL;
}

static td_status start_worker(worker *self, size_t scratch_bytes) {
  self->thread.scratch = aligned_alloc(CACHE_LINE_BYTES, scratch_bytes);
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

td_status td_threads_create(size_t count, size_t scratch_bytes, td_allotment *allotment, td_threads **threads) {
  size_t bytes = sizeof(td_threads) + count * sizeof(worker);
  td_threads *pool = aligned_alloc(CACHE_LINE_BYTES, bytes);
  if (!pool) return td_out_of_memory();
  memset(pool, 0, bytes);
  pool->count = count;
  pthread_mutex_init(&pool->mutex, NULL);
  pool->one_task = 1;
  pool->all_threads.threads = (uint32_t)count;
  pool->allotment = allotment ? allotment : &pool->all_threads;
  pool->caller.pool = pool;
  pool->caller.thread =
      (td_thread){aligned_alloc(CACHE_LINE_BYTES, scratch_bytes), NULL, &pool->all_threads, (uint32_t)count - 1};
  pool->owners = calloc(count + 1, sizeof *pool->owners);
  if (!pool->caller.thread.scratch || !pool->owners) {
    td_threads_destroy(pool);
    return td_out_of_memory();
  }
  for (size_t i = 0; i < count; i++) pool->workers[i].core = NO_CORE;
  for (; pool->started < count; pool->started++) {
    worker *self = &pool->workers[pool->started];
    self->thread = (td_thread){NULL, &pool->pressure, pool->allotment, (uint32_t)pool->started};
    self->pool = pool;
    sem_init(&self->wakeup, 0, 0);
    td_status status = start_worker(self, scratch_bytes);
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
  td_allotment_set(threads->allotment, (uint32_t)threads->count);
  for (size_t i = 0; i < threads->started; i++) sem_post(&threads->workers[i].wakeup);
  for (size_t i = 0; i < threads->started; i++) pthread_join(threads->workers[i].id, NULL);
  for (size_t i = 0; i < threads->count; i++) free(threads->workers[i].thread.scratch);
  free(threads->caller.thread.scratch);
  free((void *)threads->owners);
  td_teams_destroy(&threads->teams);
  pthread_mutex_destroy(&threads->mutex);
  free(threads);
}
