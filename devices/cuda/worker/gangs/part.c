#include "devices/cuda/worker/gangs/part.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "devices/cuda/worker/gangs/clique.h"
#include "devices/cuda/worker/gangs/pieces.h"

enum {
  CHORE_NS = 100000,
  GRACE_SECONDS = 3,
  // A turn holds up other clients' exchanges until the run has come to it, so offers reach no further than this.
  OFFERED_NS = TD_LONGEST_STRETCH_NS,
  MOST_OFFERED_STEPS = 4096,
  // Lower numbers go first, so that NCCL's few blocks need not wait behind a large kernel's many.
  EXCHANGE_PRIORITY = -1,
};

struct td_gpu_part {
  uint64_t gang, run_name;
  uint32_t rank, everybody;  // The second has all of `bits`.
  bool is_in_job;
  // The run's thread's.
  const td_gpu_launcher *launcher;
  td_gpu_chore chore;
  size_t offers_left, begun, awaited;
  bool may_connect;
  cudaEvent_t ready, ended[TD_MOST_OPEN_EXCHANGES];
  // Under the mutex.
  uint64_t clique_name;
  td_gpu_clique *clique;  // From its first turn on.
  td_status refusal;
  bool has_left, is_hurried;
  struct td_gpu_part *prev, *next;

  uint32_t bits[];  // By rank: its bit in an offer, or 0 if it is on another host.
};

typedef struct turn {
  td_gpu_part *part;
  size_t count;  // Of exchanges.
  struct turn *prev, *next;
} turn;

static struct {
  pthread_mutex_t mutex;
  pthread_cond_t has_changed;
  td_gpu_part *parts;
  turn *turns;
  cudaStream_t stream;  // For the holder of the first.
} all = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void unlock_after_change(void) {
  pthread_cond_broadcast(&all.has_changed);
  pthread_mutex_unlock(&all.mutex);
}

// ---- Offers ----

static td_remote_offer offer_for(const td_gpu_part *self, const td_exchange *exchange) {
  const td_exchange_group *group = exchange->members[self->rank].group;
  td_remote_offer offer = {exchange->number, 0, group->ranks[0], (uint32_t)group->size};
  for (size_t i = 0; i < group->size; i++) offer.members |= self->bits[group->ranks[i]];
  return offer;
}

static uint64_t hash_exchange(const td_exchange *exchange, uint64_t hash) {
  const uint32_t traits[] = {exchange->kind, exchange->type};
  hash = XXH3_64bits_withSeed(traits, sizeof traits, hash);
  hash = XXH3_64bits_withSeed(exchange->piece_bytes, exchange->array_count * sizeof(uint64_t), hash);
  for (const td_exchange_member *each = exchange->members; each < exchange->members + exchange->rank_count; each++) {
    const int64_t place[] = {each->group - exchange->groups, (int64_t)each->position, each->source};
    hash = XXH3_64bits_withSeed(place, sizeof place, hash);
  }
  return hash;
}

// Each host has compiled a program of its own, so a number means the same exchange only where the hashes agree.
static td_remote_offer offer_to_all(const td_gpu_part *self, uint32_t exchange) {
  const td_plan *plan = self->launcher->cursor->plan;
  td_remote_offer offer = {exchange, self->everybody, 0, (uint32_t)plan->rank_count};
  for (size_t i = 0; self->is_in_job && exchange == TD_OPENING && i < plan->exchange_count; i++)
    offer.plan = hash_exchange(&plan->exchanges[i], offer.plan);
  return offer;
}

// The step after the segment, or SIZE_MAX if it waits for the card.
static size_t pass_segment(const td_segment *segment, int64_t *ns) {
  for (size_t i = 0; i < segment->stretches.count; i++) {
    if (segment->stretches.items[i].waits) return SIZE_MAX;
    *ns += segment->stretches.items[i].ns;
  }
  return segment->end;
}

// The step that the run will come to next, or SIZE_MAX if that is not known or may take any time.
static size_t look_past(const td_gpu_program *program, size_t at, uint64_t *counters, int64_t *ns) {
  const td_plan_step *step = &program->plan.steps[at];
  if (program->segments[at]) return pass_segment(program->segments[at], ns);
  switch (step->kind) {
  case TD__STEP__KIND__JUMP: return step->targets[0];
  case TD__STEP__KIND__REPEAT: return td_plan_repeat(step, counters);
  case TD__STEP__KIND__EXCHANGE: *ns += td_gpu_exchange_step_ns(step); return at + 1;
  case TD__STEP__KIND__AWAIT:
  case TD__STEP__KIND__CLOCK:
  case TD__STEP__KIND__RANDOM_SEED: return at + 1;
  default: return SIZE_MAX;
  }
}

// Those from the step `at` on, after `first` unless that is NULL.
static void send_offers(td_gpu_part *self, const td_remote_offer *first, size_t at) {
  const td_plan_cursor *cursor = self->launcher->cursor;
  const td_plan *plan = cursor->plan;
  td_remote_offer offers[TD_MOST_OFFERS];
  size_t count = 0, counter_bytes = plan->counter_count * sizeof(uint64_t);
  if (first) offers[count++] = *first;
  uint64_t *counters = memcpy(td_gpu_new(counter_bytes), cursor->counters, counter_bytes);
  int64_t ns = 0;
  for (size_t i = 0; i < MOST_OFFERED_STEPS && at < plan->step_count && count < TD_MOST_OFFERS && ns < OFFERED_NS;
       i++) {
    const td_plan_step *step = &plan->steps[at];
    if (step->kind == TD__STEP__KIND__EXCHANGE) offers[count++] = offer_for(self, &plan->exchanges[step->index]);
    at = look_past(self->launcher->program, at, counters, &ns);
  }
  free(counters);
  self->offers_left = count;
  td_parent_send((td_link_message){TD_REMOTE_OFFERS, self->rank, self->gang, .bytes = count * sizeof *offers}, offers);
}

bool td_gpu_part_is_bound(const td_gpu_part *part) {
  return part->offers_left;
}

// ---- Turns ----

// These two need the mutex.
static turn *first_turn_of(const td_gpu_part *self) {
  turn *found = NULL;
  DL_SEARCH_SCALAR(all.turns, found, part, self);
  return found;
}

static bool has_answer(const td_gpu_part *self) {
  return (all.turns && all.turns->part == self) || (self->refusal && !first_turn_of(self));
}

static td_status await_turn(td_gpu_part *self) {
  pthread_mutex_lock(&all.mutex);
  for (td_spin spin = {TD_SPIN_NS}; !has_answer(self);) {
    pthread_mutex_unlock(&all.mutex);
    bool has_chores = self->chore.run(self->chore.context), should_sleep = !td_spin_on(&spin);
    pthread_mutex_lock(&all.mutex);
    if (should_sleep && !has_answer(self)) td_gpu_wait(&all.has_changed, &all.mutex, has_chores ? CHORE_NS : 0);
  }
  td_status refusal = first_turn_of(self) ? NULL : td_status_clone(self->refusal);
  pthread_mutex_unlock(&all.mutex);
  if (refusal) self->offers_left = 0;
  return refusal;
}

static void drop_turn(turn *old) {
  DL_DELETE(all.turns, old);
  free(old);
}

// A part that has failed in its turn leaves peers that wait for it.
static td_status end_turn(td_gpu_part *self, td_status failure) {
  if (failure) td_gpu_clique_break(self->clique, td_status_clone(failure));
  self->offers_left--;
  pthread_mutex_lock(&all.mutex);
  if (!--all.turns->count) drop_turn(all.turns);
  unlock_after_change();
  return failure;
}

// ---- The run ----

static td_status equip(td_gpu_part *self) {
  if (!all.stream) {
    TD_TRY(td_gpu_check(cudaStreamCreateWithPriority(&all.stream, cudaStreamNonBlocking, EXCHANGE_PRIORITY),
                        "cannot create a stream"));
  }
  td_gpu_program *program = self->launcher->program;
  // NCCL connects two ranks when a call first needs that.
  self->may_connect = atomic_exchange(&program->last_clique, self->clique_name) != self->clique_name;
  TD_TRY(td_gpu_event_create(&self->ready));
  return td_gpu_clique_prepare(self->clique, &program->plan, self->rank);
}

td_status td_gpu_part_open(td_gpu_part *part, const td_gpu_launcher *launcher, td_gpu_chore chore) {
  const td_plan *plan = launcher->cursor->plan;
  td_plan_set_rank(launcher->cursor, part->rank);
  part->launcher = launcher;
  part->chore = chore;
  if (!plan->exchange_count) return NULL;
  TD_TRY(td_gpu_cliques_open());
  td_remote_offer opening = offer_to_all(part, TD_OPENING);
  send_offers(part, &opening, 0);
  TD_TRY(await_turn(part));
  return end_turn(part, equip(part));
}

static void follow(cudaStream_t follower, cudaEvent_t event) {
  td_gpu_require(cudaStreamWaitEvent(follower, event, 0), "a fault");
}

static td_status launch(td_gpu_part *self, const td_exchange *exchange, void *const *slices) {
  cudaEvent_t *ended = &self->ended[self->begun % TD_MOST_OPEN_EXCHANGES];
  if (!*ended) TD_TRY(td_gpu_event_create(ended));
  td_gpu_require(cudaEventRecord(self->ready, self->launcher->stream), "a fault");
  follow(all.stream, self->ready);
  td_status failure = td_gpu_exchange_with_self(exchange, self->rank, slices, all.stream);
  if (!failure)
    failure = td_gpu_clique_launch(self->clique, exchange, self->rank, slices, all.stream, self->may_connect);
  td_gpu_require(cudaEventRecord(*ended, all.stream), "a fault");
  self->begun++;
  return failure;
}

td_status td_gpu_part_exchange(td_gpu_part *part) {
  const td_plan_cursor *cursor = part->launcher->cursor;
  if (!part->offers_left) send_offers(part, NULL, cursor->step - 1);
  TD_TRY(await_turn(part));
  return end_turn(part, launch(part, td_plan_exchange(cursor), cursor->slices));
}

void td_gpu_part_await(td_gpu_part *part, size_t open_count) {
  if (part->awaited + open_count >= part->begun) return;
  part->awaited = part->begun - open_count;
  follow(part->launcher->stream, part->ended[(part->awaited - 1) % TD_MOST_OPEN_EXCHANGES]);
}

bool td_gpu_part_spans_hosts(const td_gpu_part *part) {
  return part->is_in_job && part->launcher->cursor->plan->exchange_count;
}

// An aborted kernel may hand garbage to peers that go on, so no host may succeed unless all have.
td_status td_gpu_part_confirm(td_gpu_part *part) {
  TD_TRY(td_gpu_clique_check(part->clique));
  td_remote_offer closing = offer_to_all(part, TD_CLOSING);
  send_offers(part, &closing, SIZE_MAX);
  TD_TRY(await_turn(part));
  return end_turn(part, NULL);
}

void td_gpu_part_leave(td_gpu_part *part, td_status failure) {
  if (part->offers_left) td_gpu_clique_break(part->clique, td_status_clone(failure));
  td_gpu_part_await(part, 0);
  pthread_mutex_lock(&all.mutex);
  part->has_left = true;
  for (turn *unused; (unused = first_turn_of(part));) drop_turn(unused);
  unlock_after_change();
}

td_status td_gpu_part_close(td_gpu_part *part, td_status outcome) {
  pthread_mutex_lock(&all.mutex);
  DL_DELETE(all.parts, part);
  unlock_after_change();
  if (part->clique && !outcome) outcome = td_gpu_clique_check(part->clique);
  if (part->clique) td_gpu_clique_release(part->clique);
  if (part->ready) td_gpu_require(cudaEventDestroy(part->ready), "a fault");
  for (size_t i = 0; i < TD_MOST_OPEN_EXCHANGES && part->ended[i]; i++)
    td_gpu_require(cudaEventDestroy(part->ended[i]), "a fault");
  td_status_free(part->refusal);
  free(part);
  return outcome;
}

// ---- Messages ----

td_gpu_part *td_gpu_part_create(const td_gang *gang, uint32_t rank, uint64_t run_name) {
  td_gpu_part *added = td_gpu_new(sizeof *added + gang->rank_count * sizeof(uint32_t));
  *added = (td_gpu_part){gang->name, run_name, rank, .is_in_job = gang->job};
  for (uint32_t i = 0, count = 0; i < gang->rank_count; i++) {
    added->bits[i] = gang->ranks[i].host == gang->host ? 1U << count++ : 0;
    added->everybody |= added->bits[i];
  }
  pthread_mutex_lock(&all.mutex);
  DL_APPEND(all.parts, added);
  pthread_mutex_unlock(&all.mutex);
  return added;
}

void td_gpu_give_turn(const td_link_message *message, void *body) {
  td_gpu_part *part = NULL;
  pthread_mutex_lock(&all.mutex);
  DL_SEARCH_SCALAR(all.parts, part, gang, message->subject);
  if (part && !part->has_left) {
    if (!part->clique) part->clique = td_gpu_clique_retain(part->clique_name = message->detail, body);
    turn *added = td_gpu_new(sizeof *added);
    *added = (turn){part, message->number};
    DL_APPEND(all.turns, added);
  }
  unlock_after_change();
}

void td_gpu_refuse_turns(const td_link_message *message, void *body) {
  td_gpu_part *part = NULL;
  pthread_mutex_lock(&all.mutex);
  DL_SEARCH_SCALAR(all.parts, part, gang, message->subject);
  if (part && !part->refusal) part->refusal = td_link_outcome(*message, body);
  unlock_after_change();
}

void td_gpu_parts_stop(void) {
  pthread_mutex_lock(&all.mutex);
  for (td_gpu_part *each = all.parts; each; each = each->next) {
    if (!each->refusal) each->refusal = td_error(TD_CANCELLED, "the server has stopped");
  }
  unlock_after_change();
}

typedef struct grace {
  td_gpu_task task;
  uint64_t run_name;
} grace;

// Needs the mutex.
static td_gpu_part *part_of(uint64_t run_name) {
  td_gpu_part *found = NULL;
  DL_SEARCH_SCALAR(all.parts, found, run_name, run_name);
  return found;
}

static void await_grace(td_gpu_task *task) {
  int64_t end = td_now_ns() + GRACE_SECONDS * INT64_C(1000000000);
  uint64_t run_name = ((grace *)task)->run_name;
  pthread_mutex_lock(&all.mutex);
  while (part_of(run_name) && td_gpu_wait(&all.has_changed, &all.mutex, TD_MAX(end - td_now_ns(), 1))) continue;
  td_gpu_part *part = part_of(run_name);
  if (part) {
    td_gpu_clique_break(
        part->clique, td_error(TD_ABORTED, "the exchanges of a cancelled run did not end within %d s", GRACE_SECONDS));
  }
  pthread_mutex_unlock(&all.mutex);
  free(task);
}

void td_gpu_part_hurry(uint64_t run_name) {
  pthread_mutex_lock(&all.mutex);
  td_gpu_part *part = part_of(run_name);
  bool is_new = part && part->clique && !part->is_hurried;
  if (is_new) part->is_hurried = true;
  pthread_mutex_unlock(&all.mutex);
  if (!is_new) return;
  grace *added = td_gpu_new(sizeof *added);
  *added = (grace){{await_grace}, run_name};
  td_gpu_start(&added->task);
}
