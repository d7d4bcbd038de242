#include "server/compile/pool.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "devices/child/child.h"
#include "devices/fair/queue.h"
#include "server/base/table.h"

enum {
  LONGEST_WARM_UP_MS = 1000,
  // A user pays this when a compile starts, and settles up when it ends. So one with few workers goes first.
  ADVANCE_NS = 1000000000,
};

// It lasts while it has work or workers.
typedef struct td_pool_user {
  td_rival rival;  // In the pool's queue while it has work that waits.
  uint32_t share;
  size_t references, busy_workers;
  td_work *queue;
  struct td_pool_user *prev, *next;
  char name[];
} user;

typedef struct td_pool_worker {
  td_pool *pool;
  td_child *child;
  uv_timer_t deadline;
  user *user;  // NULL until its first work.
  td_work *work;
  uint64_t start_time;
  bool is_ready, awaits_verdict, has_sent_key, is_for_gpus;
  struct td_pool_worker *prev, *next;
} worker;

struct td_pool {
  uv_loop_t *loop;
  const td_options *options;
  bool is_for_gpus;  // From the first sign that it must be, since that costs each worker time and memory.
  worker *workers;   // The one that was given work longest ago first.
  user *users;
  td_fair_queue waiting;
};

static void dispatch(td_pool *pool);

// ---- Users ----

static user *retain_user(td_pool *pool, const char *name) {
  user *found = pool->users;
  while (found && strcmp(found->name, name) != 0) found = found->next;
  size_t name_bytes = strlen(name) + 1;
  if (!found && (found = calloc(1, sizeof *found + name_bytes))) {
    memcpy(found->name, name, name_bytes);
    DL_APPEND(pool->users, found);
  }
  if (found) found->references++;
  return found;
}

// Accepts NULL.
static void release_user(td_pool *pool, user *old) {
  if (!old || --old->references) return;
  DL_DELETE(pool->users, old);
  free(old);
}

static void charge(td_pool *pool, user *payer, int64_t ns) {
  if (payer->queue) td_fair_remove(&pool->waiting, &payer->rival);
  td_fair_charge(&payer->rival, ns, payer->share);
  if (payer->queue) td_fair_add(&pool->waiting, &payer->rival);
}

static td_work *dequeue(td_pool *pool, td_work *work) {
  user *owner = work->owner;
  DL_DELETE(owner->queue, work);
  if (!owner->queue) td_fair_remove(&pool->waiting, &owner->rival);
  work->prev = NULL;
  work->owner = NULL;
  release_user(pool, owner);
  return work;
}

// ---- One worker ----

static void free_worker(uv_handle_t *deadline) {
  free(TD_CONTAINER(deadline, worker, deadline));
}

static void discard(worker *self) {
  DL_DELETE(self->pool->workers, self);
  release_user(self->pool, self->user);
  uv_close((uv_handle_t *)&self->deadline, free_worker);
}

static td_work *detach(worker *self) {
  td_work *work = self->work;
  if (!work) return NULL;
  work->worker = NULL;
  self->work = NULL;
  self->awaits_verdict = self->has_sent_key = false;
  self->user->busy_workers--;
  charge(self->pool, self->user, (int64_t)(uv_hrtime() - self->start_time) - ADVANCE_NS);
  uv_timer_stop(&self->deadline);
  return work;
}

static td_status explain_end(const td_child_end *end) {
  if (end->reason) return end->reason;
  // LLVM's way to say so is to abort.
  if (strstr(end->last_words, "out of memory") || strstr(end->last_words, "bad_alloc"))
    return td_error(TD_RESOURCE_EXHAUSTED, "the compile is over --compile-memory-limit: out of memory");
  return td_error(TD_INTERNAL, "the compiler crashed (%s)%s%s", end->how, *end->last_words ? ": " : "",
                  end->last_words);
}

static td_status spawn(td_pool *pool);

static void on_end(void *owner, const td_child_end *end) {
  worker *self = owner;
  td_pool *pool = self->pool;
  bool has_had_work = self->user;
  td_work *work = detach(self);
  discard(self);
  if (work) work->on_failure(work, explain_end(end));
  if (!work) td_status_free(end->reason);
  dispatch(pool);
  // One that dies by itself before any work would do so again.
  if (!pool->workers && has_had_work) td_status_free(spawn(pool));
}

static void on_deadline(uv_timer_t *timer) {
  worker *self = TD_CONTAINER(timer, worker, deadline);
  td_child_kill(self->child,
                td_error(TD_DEADLINE_EXCEEDED, "the compile took longer than the %" PRIu64 " s of --compile-timeout",
                         self->pool->options->compile_timeout));
}

static bool is_expected(const worker *self, td_link_message note) {
  if (!self->is_ready) return note.kind == TD_NOTE_READY;
  if (!self->work || self->awaits_verdict) return false;
  switch (note.kind) {
  case TD_NOTE_KEY: return self->work->expects_key && !self->has_sent_key;
  case TD_NOTE_DUMP: return !self->work->expects_key;
  case TD_NOTE_EXECUTABLE: return self->work->expects_key == self->has_sent_key;
  default: return note.kind == TD_NOTE_ERROR && note.number;
  }
}

static td_status on_message(void *owner, td_link_message note, char *body) {
  worker *self = owner;
  bool is_good = is_expected(self, note);
  self->is_ready = true;
  if (!is_good || note.kind == TD_NOTE_READY) {
    free(body);
    return is_good ? NULL : td_error(TD_INTERNAL, "the compiler sent a message that breaks the protocol");
  }
  bool is_last = note.kind == TD_NOTE_EXECUTABLE || note.kind == TD_NOTE_ERROR;
  td_work *work = is_last ? detach(self) : self->work;
  if (note.kind == TD_NOTE_KEY) self->awaits_verdict = self->has_sent_key = true;
  if (note.kind == TD_NOTE_ERROR) {
    work->on_failure(work, td_link_outcome(note, body));
    free(body);
  } else {
    work->on_note(work, (td_note_kind)note.kind, (td_bytes){body, note.bytes});
  }
  if (is_last) dispatch(self->pool);
  return NULL;
}

// Takes the body.
static void send_note(worker *self, td_note_kind kind, td_bytes *body) {
  td_child_give(self->child, (td_link_message){kind, .bytes = body->size}, (void *)body->data);
  body->data = NULL;
  td_child_flush(self->child);
}

static td_status spawn(td_pool *pool) {
  worker *self = malloc(sizeof *self);
  if (!self) return td_out_of_memory();
  *self = (worker){pool, .is_for_gpus = pool->is_for_gpus};
  char memory_limit[24], threads[24], *cpu = pool->options->cpu ? (char *)pool->options->cpu : "";
  snprintf(threads, sizeof threads, "%d", (int)pool->options->threads);
  snprintf(memory_limit, sizeof memory_limit, "%" PRIu64, pool->options->compile_memory_limit);
  char *arguments[TD_WORKER_ARGUMENT_COUNT + 1] = {"tensord", TD_WORKER_FLAG, memory_limit,
                                                   cpu,       threads,        self->is_for_gpus ? "1" : "0"};
  td_child_options options = {"a compile worker", TD_OWN_PROGRAM,           arguments,       -1, INT32_MAX,
                              .owner = self,      .on_message = on_message, .on_end = on_end};
  td_status status = td_child_start(pool->loop, &options, &self->child);
  if (status) {
    free(self);
    return status;
  }
  uv_timer_init(pool->loop, &self->deadline);
  DL_APPEND(pool->workers, self);
  return NULL;
}

// ---- The pool ----

static void assign(worker *self, user *owner) {
  td_pool *pool = self->pool;
  if (!self->user) owner->references++;
  self->user = owner;
  owner->busy_workers++;
  td_fair_note_turn(&pool->waiting, &owner->rival);
  td_work *work = self->work = dequeue(pool, owner->queue);
  work->worker = self;
  charge(pool, owner, ADVANCE_NS);
  self->start_time = uv_hrtime();
  DL_DELETE(pool->workers, self);
  DL_APPEND(pool->workers, self);
  uv_timer_start(&self->deadline, on_deadline, pool->options->compile_timeout * 1000, 0);
  send_note(self, TD_NOTE_OPTIONS, &work->options);
  send_note(self, TD_NOTE_PROGRAM, &work->program);
}

static bool is_idle(const worker *self) {
  return !self->work && !td_child_is_dying(self->child);
}

// A compile cannot be interrupted, so a user who has no worker may get one beyond the limit.
static user *choose_user(const td_pool *pool, size_t taken) {
  uint64_t limit = pool->options->compile_workers;
  for (td_rival *next = pool->waiting.waiting; next && taken < 2 * limit; next = next->next) {
    if (taken < limit || !((user *)next)->busy_workers) return (user *)next;
  }
  return NULL;
}

// The user's own if there is one, and otherwise a new one.
static worker *find_idle_worker(const td_pool *pool, const user *owner) {
  worker *found = NULL;
  for (worker *next = pool->workers; next; next = next->next) {
    bool can_serve = is_idle(next) && (next->is_for_gpus || !owner->queue->is_for_gpu);
    if (can_serve && (next->user == owner || (!next->user && !found))) found = next;
  }
  return found;
}

static void make_room_for_worker(const td_pool *pool) {
  size_t count = 0;
  worker *oldest = NULL;
  for (worker *next = pool->workers; next; next = next->next) {
    count += !td_child_is_dying(next->child);
    if (is_idle(next) && next->is_for_gpus != pool->is_for_gpus) td_child_kill(next->child, NULL);
    if (!oldest && is_idle(next)) oldest = next;
  }
  if (oldest && count >= 2 * pool->options->compile_workers) td_child_kill(oldest->child, NULL);
}

static void dispatch(td_pool *pool) {
  for (;;) {
    size_t taken = 0;
    for (const worker *next = pool->workers; next; next = next->next) taken += !is_idle(next);
    user *owner = choose_user(pool, taken);
    if (!owner) return;
    worker *idle = find_idle_worker(pool, owner);
    if (!idle) make_room_for_worker(pool);
    td_status status = idle ? NULL : spawn(pool);
    if (!status) {
      assign(idle ? idle : pool->workers->prev, owner);
    } else if (taken) {
      td_status_free(status);  // There is another try when one of them is done.
      return;
    } else {
      td_work *work = dequeue(pool, owner->queue);
      work->on_failure(work, status);
    }
  }
}

void td_pool_submit(td_pool *pool, td_work *work) {
  user *owner = work->owner = retain_user(pool, work->user);
  if (!owner) {
    work->on_failure(work, td_out_of_memory());
    return;
  }
  pool->is_for_gpus |= work->is_for_gpu;
  owner->share = work->share;
  if (!owner->queue) td_fair_add(&pool->waiting, &owner->rival);
  DL_APPEND(owner->queue, work);
  dispatch(pool);
}

void td_pool_go_on(td_work *work) {
  work->worker->awaits_verdict = false;
  send_note(work->worker, TD_NOTE_GO_ON, &(td_bytes){0});
}

void td_pool_withdraw(td_pool *pool, td_work *work) {
  if (work->prev) dequeue(pool, work);
  worker *self = work->worker;
  if (!self) return;
  if (self->awaits_verdict) {
    send_note(self, TD_NOTE_STOP, &(td_bytes){0});
  } else {
    td_child_kill(self->child, NULL);
  }
  detach(self);
  dispatch(pool);
}

td_status td_pool_create(uv_loop_t *loop, const td_options *options, bool has_gpu, td_pool **pool) {
  *pool = malloc(sizeof **pool);
  if (!*pool) return td_out_of_memory();
  **pool = (td_pool){.loop = loop, .options = options, .is_for_gpus = has_gpu};
  TD_TRY(spawn(*pool));
  // So that a server that answers also compiles at full speed.
  td_child_await((*pool)->workers->child, LONGEST_WARM_UP_MS);
  return NULL;
}

void td_pool_stop(td_pool *pool) {
  while (pool->workers) {
    td_child_stop(pool->workers->child, 0);
    discard(pool->workers);
  }
}
