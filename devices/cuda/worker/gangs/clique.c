#include "devices/cuda/worker/gangs/clique.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "devices/cuda/worker/gangs/nccl.h"
#include "devices/cuda/worker/memory.h"

enum { WATCH_NS = 20000000, POLL_US = 100, ABORT_SECONDS = 30 };

// Where a rank is among an exchange's groups.
typedef struct seat {
  int32_t group;  // -1 if it is alone.
  uint32_t position;
} seat;

typedef struct grouping {
  td_communicator communicator;
  struct grouping *next;
  seat seats[];  // By rank.
} grouping;

struct td_gpu_clique {
  uint64_t name;
  td_clique_id id;
  // Under the mutex of `all`.
  size_t references;
  td_status failure;
  bool is_doomed;
  struct td_gpu_clique *next;
  // Under the mutex of `calls`. Only the holder of the turn adds to them.
  bool is_aborted;
  td_communicator whole;
  grouping *groupings;
  int64_t bytes;
};

// The thread that reads the socket takes this mutex, so it is held only briefly.
static struct {
  pthread_mutex_t mutex;
  pthread_cond_t has_changed;
  td_gpu_clique *cliques;
  size_t users, doomed_count;
  bool is_watched, awaits_more_aborts;
} all = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static struct {
  pthread_mutex_t mutex;
  const td_nccl *_Atomic nccl;
} calls = {PTHREAD_MUTEX_INITIALIZER};

static atomic_bool is_stopping;  // The process then has an alarm of its own.

// ---- Failures ----

void td_gpu_clique_break(td_gpu_clique *clique, td_status cause) {
  pthread_mutex_lock(&all.mutex);
  bool is_first = !clique->failure;
  if (is_first) clique->failure = td_status_clone(cause);
  pthread_mutex_unlock(&all.mutex);
  if (is_first) td_parent_send_outcome((td_link_message){TD_REMOTE_BROKEN, .subject = clique->name}, cause);
  if (!is_first) td_status_free(cause);
}

td_status td_gpu_clique_check(td_gpu_clique *clique) {
  pthread_mutex_lock(&all.mutex);
  td_status failure = td_status_clone(clique->failure);
  pthread_mutex_unlock(&all.mutex);
  return failure;
}

// Needs the mutex of `all`.
static void drop_reference(td_gpu_clique *self) {
  if (--self->references) return;
  grouping *each = NULL, *after = NULL;
  LL_FOREACH_SAFE(self->groupings, each, after) free(each);
  td_status_free(self->failure);
  free(self);
}

// ---- The watcher ----

typedef struct communicator_list {
  td_communicator *items;
  size_t count;
} communicator_list;

static void add_communicator(communicator_list *list, td_communicator added) {
  if (!added) return;
  td_communicator *items = realloc(list->items, (list->count + 1) * sizeof added);
  if (!items) td_gpu_die(td_out_of_memory());
  items[list->count++] = added;
  list->items = items;
}

// Needs the mutex of `calls`.
static void list_communicators(const td_gpu_clique *self, communicator_list *list) {
  add_communicator(list, self->whole);
  for (const grouping *each = self->groupings; each; each = each->next) add_communicator(list, each->communicator);
}

static void give_up(int number) {
  static const char words[] = "NCCL did not end its kernels after an abort\n";
  _exit(write(STDERR_FILENO, words, sizeof words - 1) > 0 ? EXIT_FAILURE : number);
}

static void abort_cliques(td_gpu_clique *doomed) {
  communicator_list list = {0};
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  pthread_mutex_lock(&calls.mutex);
  for (td_gpu_clique *each = doomed; each; each = each->next) {
    list_communicators(each, &list);
    each->is_aborted = true;
  }
  signal(SIGALRM, give_up);
  if (!is_stopping) alarm(ABORT_SECONDS);
  if (list.count) calls.nccl->abort(list.items, list.count);
  if (!is_stopping) alarm(0);
  pthread_mutex_unlock(&calls.mutex);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  free(list.items);
}

// A kernel that has met an error never ends, so a stream that waits for it learns nothing.
static void look_for_errors(td_gpu_clique *self) {
  communicator_list list = {0};
  td_status failure = NULL;
  pthread_mutex_lock(&calls.mutex);
  list_communicators(self, &list);
  for (size_t i = 0; i < list.count && !failure; i++) failure = calls.nccl->poll(list.items[i], &(bool){false});
  pthread_mutex_unlock(&calls.mutex);
  if (failure) td_gpu_clique_break(self, failure);
  free(list.items);
}

// These two need the mutex of `all`, and let go of it meanwhile. Only the watcher takes cliques off the list.
static bool abort_the_doomed(void) {
  td_gpu_clique *doomed = NULL, *each = NULL, *after = NULL;
  LL_FOREACH_SAFE(all.cliques, each, after) {
    if (!each->is_doomed || all.awaits_more_aborts) continue;
    LL_DELETE(all.cliques, each);
    LL_PREPEND(doomed, each);
  }
  if (!doomed) return false;
  pthread_mutex_unlock(&all.mutex);
  abort_cliques(doomed);
  pthread_mutex_lock(&all.mutex);
  LL_FOREACH_SAFE(doomed, each, after) {
    all.doomed_count--;
    drop_reference(each);
  }
  pthread_cond_broadcast(&all.has_changed);
  return true;
}

static void check_those_in_use(void) {
  for (td_gpu_clique *each = all.cliques; each; each = each->next) {
    if (each->references == 1 || each->failure) continue;
    pthread_mutex_unlock(&all.mutex);
    look_for_errors(each);
    pthread_mutex_lock(&all.mutex);
  }
}

static void watch(td_gpu_task *task) {
  (void)task;
  pthread_mutex_lock(&all.mutex);
  while (all.cliques) {
    check_those_in_use();
    if (!abort_the_doomed()) td_gpu_wait(&all.has_changed, &all.mutex, all.users ? WATCH_NS : 0);
  }
  all.is_watched = false;
  pthread_mutex_unlock(&all.mutex);
}

// ---- Calls ----

// Each call of NCCL's is made between these two, with the capture lock held for reading. False if the clique is gone.
static bool begin_call(const td_gpu_clique *self) {
  pthread_mutex_lock(&calls.mutex);
  return !self->is_aborted;
}

// Takes the call's outcome, and waits until NCCL has finished with it. After a failure it may still be at work on the
// buffers, so then this waits for the abort.
static td_status end_call(td_gpu_clique *self, td_communicator used, td_status failure) {
  td_spin spin = {TD_SPIN_NS};
  for (bool has_failed = false, is_busy = true; !self->is_aborted;) {
    if (!failure && !has_failed) failure = calls.nccl->poll(used, &is_busy);
    has_failed |= failure != NULL;
    if (!has_failed && !is_busy) break;
    pthread_mutex_unlock(&calls.mutex);
    if (failure) td_gpu_clique_break(self, failure);
    failure = NULL;
    if (!td_spin_on(&spin)) usleep(POLL_US);
    pthread_mutex_lock(&calls.mutex);
  }
  pthread_mutex_unlock(&calls.mutex);
  return td_gpu_clique_check(self);
}

static uint32_t count_communicators(const td_gpu_clique *self) {
  uint32_t count = 1;
  for (const grouping *each = self->groupings; each; each = each->next) count++;
  return count;
}

// NCCL does not say what it takes, so this goes by the card's free memory. Other processes can disturb that.
static void count_memory(td_gpu_clique *self, int64_t foreign_bytes_before) {
  self->bytes = TD_MAX(self->bytes + td_gpu_foreign_bytes() - foreign_bytes_before, 0);
  td_parent_send((td_link_message){TD_REMOTE_CLIQUE_SIZE, count_communicators(self), self->name, (uint64_t)self->bytes},
                 NULL);
}

// ---- Groups ----

static seat seat_of(const td_exchange *exchange, size_t rank) {
  const td_exchange_member *member = &exchange->members[rank];
  if (member->group->size == 1) return (seat){-1};
  return (seat){(int32_t)(member->group - exchange->groups), (uint32_t)member->position};
}

// `seats` is NULL for the communicator of all ranks.
static bool fits(const seat *seats, const td_exchange *exchange) {
  for (uint32_t rank = 0; rank < exchange->rank_count; rank++) {
    seat wanted = seat_of(exchange, rank), had = seats ? seats[rank] : (seat){0, rank};
    if (wanted.group != had.group) return false;
    if (wanted.position != had.position && exchange->kind != TD__EXCHANGE__KIND__ALL_REDUCE) return false;
  }
  return true;
}

// NULL if it is yet to be made.
static const td_communicator *communicator_for(const td_gpu_clique *self, const td_exchange *exchange) {
  if (!td_nccl_is_collective(exchange) || exchange->group_count == exchange->rank_count || fits(NULL, exchange))
    return &self->whole;
  for (const grouping *each = self->groupings; each; each = each->next) {
    if (fits(each->seats, exchange)) return &each->communicator;
  }
  return NULL;
}

static td_status add_grouping(td_gpu_clique *self, const td_exchange *exchange, size_t rank) {
  if (count_communicators(self) == TD_MOST_COMMUNICATORS) {
    return td_error(TD_RESOURCE_EXHAUSTED,
                    "the collectives need more than %d communicators, one for each way of grouping the GPUs",
                    TD_MOST_COMMUNICATORS);
  }
  grouping *added = td_gpu_new(sizeof *added + exchange->rank_count * sizeof(seat));
  for (size_t i = 0; i < exchange->rank_count; i++) added->seats[i] = seat_of(exchange, i);
  seat own = added->seats[rank];
  // NCCL writes this from a thread of its own, so the watcher must not see it yet.
  td_communicator made = NULL;
  td_status failure = begin_call(self) ? calls.nccl->split(self->whole, own.group, own.position, &made) : NULL;
  failure = end_call(self, self->whole, failure);
  bool is_late = !begin_call(self);
  if (is_late && made) calls.nccl->abort(&made, 1);
  added->communicator = is_late ? NULL : made;
  LL_APPEND(self->groupings, added);
  pthread_mutex_unlock(&calls.mutex);
  return failure;
}

static td_status connect_all(td_gpu_clique *self, const td_plan *plan, size_t rank) {
  if (!self->whole) {
    td_status failure = begin_call(self) ? calls.nccl->join(&self->id, plan->rank_count, rank, &self->whole) : NULL;
    TD_TRY(end_call(self, self->whole, failure));
  }
  for (size_t i = 0; i < plan->exchange_count; i++) {
    if (!communicator_for(self, &plan->exchanges[i])) TD_TRY(add_grouping(self, &plan->exchanges[i], rank));
  }
  return NULL;
}

// NCCL cannot take what the pool keeps, or what old communicators still hold.
static void make_room(void) {
  td_gpu_trim();
  pthread_mutex_lock(&all.mutex);
  while (all.doomed_count) pthread_cond_wait(&all.has_changed, &all.mutex);
  pthread_mutex_unlock(&all.mutex);
}

td_status td_gpu_clique_prepare(td_gpu_clique *clique, const td_plan *plan, size_t rank) {
  bool is_ready = clique->whole != NULL;
  for (size_t i = 0; i < plan->exchange_count && is_ready; i++)
    is_ready = communicator_for(clique, &plan->exchanges[i]);
  if (is_ready) return td_gpu_clique_check(clique);
  make_room();
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  int64_t foreign_bytes = td_gpu_foreign_bytes();
  td_status failure = connect_all(clique, plan, rank);
  if (!failure) count_memory(clique, foreign_bytes);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  return failure;
}

td_status td_gpu_clique_launch(td_gpu_clique *clique, const td_exchange *exchange, size_t rank, void *const *slices,
                               cudaStream_t stream, bool may_connect) {
  if (exchange->members[rank].group->size == 1) return NULL;
  td_communicator among = *communicator_for(clique, exchange);
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  int64_t foreign_bytes = may_connect ? td_gpu_foreign_bytes() : 0;
  td_status failure = begin_call(clique) ? calls.nccl->launch(among, exchange, rank, slices, stream) : NULL;
  failure = end_call(clique, among, failure);
  if (may_connect && !failure) count_memory(clique, foreign_bytes);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  return failure;
}

// ---- Messages ----

td_status td_gpu_cliques_open(void) {
  const td_nccl *nccl = NULL;
  TD_TRY(td_nccl_open(&nccl));
  calls.nccl = nccl;
  return NULL;
}

td_gpu_clique *td_gpu_clique_retain(uint64_t name, const td_clique_id *id) {
  td_gpu_clique *found = NULL;
  pthread_mutex_lock(&all.mutex);
  LL_SEARCH_SCALAR(all.cliques, found, name, name);
  if (!found) {
    found = td_gpu_new(sizeof *found);
    *found = (td_gpu_clique){name, *id, .references = 1};
    LL_PREPEND(all.cliques, found);
  }
  found->references++;
  if (!all.users++) pthread_cond_broadcast(&all.has_changed);
  static td_gpu_task watcher = {watch};
  if (!all.is_watched) td_gpu_start(&watcher);
  all.is_watched = true;
  pthread_mutex_unlock(&all.mutex);
  return found;
}

void td_gpu_clique_release(td_gpu_clique *clique) {
  pthread_mutex_lock(&all.mutex);
  all.users--;
  drop_reference(clique);
  pthread_mutex_unlock(&all.mutex);
}

typedef struct id_task {
  td_gpu_task task;
  uint64_t clique;
} id_task;

static void make_id(td_gpu_task *task) {
  td_clique_id id;
  td_link_message answer = {TD_REMOTE_BROKEN, .subject = ((id_task *)task)->clique};
  free(task);
  pthread_mutex_lock(&calls.mutex);
  td_status failure = calls.nccl->make_id(&id);
  pthread_mutex_unlock(&calls.mutex);
  if (failure) td_parent_send_outcome(answer, failure);
  if (!failure) td_parent_send((td_link_message){TD_REMOTE_ID_MADE, 0, answer.subject, .bytes = sizeof id}, &id);
}

void td_gpu_make_clique_id(const td_link_message *message, void *body) {
  (void)body;
  id_task *added = td_gpu_new(sizeof *added);
  *added = (id_task){{make_id}, message->subject};
  td_gpu_start(&added->task);
}

// Needs the mutex of `all`.
static void doom(td_gpu_clique *self, td_status cause) {
  all.doomed_count += !self->is_doomed;
  self->is_doomed = true;
  if (self->failure) td_status_free(cause);
  if (!self->failure) self->failure = cause;
}

void td_gpu_abort_clique(const td_link_message *message, void *body) {
  td_gpu_clique *found = NULL;
  pthread_mutex_lock(&all.mutex);
  LL_SEARCH_SCALAR(all.cliques, found, name, message->subject);
  if (found) doom(found, td_link_outcome(*message, body));
  all.awaits_more_aborts = message->detail;
  pthread_cond_broadcast(&all.has_changed);
  pthread_mutex_unlock(&all.mutex);
}

void td_gpu_cliques_stop(void) {
  is_stopping = true;
  pthread_mutex_lock(&all.mutex);
  for (td_gpu_clique *each = all.cliques; each; each = each->next)
    doom(each, td_error(TD_CANCELLED, "the server has stopped"));
  all.awaits_more_aborts = false;
  pthread_cond_broadcast(&all.has_changed);
  pthread_mutex_unlock(&all.mutex);
}
