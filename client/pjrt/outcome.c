#include "client/pjrt/outcome.h"

#include <math.h>
#include <stdlib.h>
#include <utlist.h>

#include "client/pjrt/interrupt.h"
#include "client/session/call.h"
#include "client/session/threads.h"

// While nobody waits, answers are read this seldom, so that a stream of small runs does not wake a thread for each.
static const double nap_seconds = 2e-3;

_Thread_local double pjrt_reads_until;

pjrt_outcome *pjrt_run_outcome_new(pjrt_client *client, size_t device_count) {
  pjrt_outcome *outcome = malloc(sizeof *outcome + device_count * sizeof(pjrt_charge));
  if (!outcome) return NULL;
  *outcome = (pjrt_outcome){1, pjrt_client_retain(client), NULL, {outcome}, {outcome}, .charge_count = device_count};
  for (size_t i = 0; i < device_count; i++) outcome->charges[i] = (pjrt_charge){0};
  return outcome;
}

pjrt_outcome *pjrt_outcome_retain(pjrt_outcome *outcome) {
  outcome->references++;
  return outcome;
}

void pjrt_outcome_release(pjrt_outcome *outcome) {
  if (!outcome || pjrt_is_inherited(outcome->client) || --outcome->references) return;
  td_future_free(outcome->future);
  td_status_free(outcome->status);
  pjrt_client_release(outcome->client);
  free(outcome);
}

void pjrt_outcome_finish(pjrt_outcome *outcome, td_status status) {
  pjrt_client *client = outcome->client;
  pthread_mutex_lock(&client->lock);
  outcome->is_ready = true;
  outcome->status = status;
  client->followed -= outcome->future != NULL;
  client->awaited -= outcome->is_awaited;
  client->ahead -= outcome->weight;
  client->excused -= TD_MIN(client->excused, outcome->weight);
  if (outcome->ledger) DL_DELETE(outcome->ledger->unfinished, outcome);
  for (size_t i = 0; i < outcome->charge_count; i++) pjrt_charge_settle(&outcome->charges[i], !status);
  pjrt_listener *listeners = outcome->listeners, *listener = NULL, *next = NULL;
  pthread_cond_broadcast(&client->finished);
  pthread_mutex_unlock(&client->lock);
  LL_FOREACH_SAFE(listeners, listener, next) listener->call(listener, status);
}

bool pjrt_outcome_is_ready(pjrt_outcome *outcome) {
  pthread_mutex_lock(&outcome->client->lock);
  bool is_ready = outcome->is_ready;
  pthread_mutex_unlock(&outcome->client->lock);
  return is_ready;
}

static void finish_followed(pjrt_outcome *outcome) {
  pjrt_outcome_finish(outcome, td_future_wait(outcome->future));
  pjrt_outcome_release(outcome);
}

void pjrt_outcome_follow(pjrt_outcome *outcome) {
  pjrt_client *client = outcome->client;
  pthread_mutex_lock(&client->lock);
  client->followed++;
  client->activity++;
  client->ahead += outcome->weight;
  if (outcome->ledger) {
    outcome->number = ++outcome->ledger->newest;
    DL_APPEND(outcome->ledger->unfinished, outcome);
  }
  if (client->is_follower_idle) pthread_cond_signal(&client->wake_follower);
  client->is_follower_idle = false;
  pthread_mutex_unlock(&client->lock);
  if (!td_future_watch(outcome->future, pjrt_outcome_retain(outcome))) finish_followed(outcome);
}

void pjrt_finish_answered(pjrt_client *client) {
  for (pjrt_outcome *ready; (ready = td_take_announced(client->session));) finish_followed(ready);
}

// Whether a thread depends on it. A host thread that is getting on reads for all.
static bool is_follower_needed(const pjrt_client *client, uint64_t activity_seen) {
  return client->followed &&
         (client->is_closing || (client->awaited && (!client->hosted || client->activity == activity_seen)));
}

// It waits on the socket only if it is needed, or if nothing has happened for a whole nap. A thread that wants an
// answer of its own is otherwise likely to come, and should not find another reading.
void *pjrt_follow_outcomes(void *context) {
  pjrt_client *client = context;
  pthread_mutex_lock(&client->lock);
  for (uint64_t seen = 0; client->followed || !client->is_closing;) {
    if (!is_follower_needed(client, seen)) {
      seen = client->activity;
      td_wait_on(&client->wake_follower, &client->lock, td_monotonic_seconds() + nap_seconds);
    }
    bool may_block = client->activity == seen || is_follower_needed(client, seen);
    if (client->followed) {
      pthread_mutex_unlock(&client->lock);
      td_await_news(client->session, may_block ? INFINITY : 0);
      pjrt_finish_answered(client);
      pthread_mutex_lock(&client->lock);
    } else if (may_block && !client->is_closing) {
      client->is_follower_idle = true;
      td_wait_on(&client->wake_follower, &client->lock, INFINITY);
    }
  }
  pthread_mutex_unlock(&client->lock);
  return NULL;
}

// Needs the lock.
static void begin_awaiting(pjrt_client *client) {
  if (!client->awaited++ && !client->hosted) pthread_cond_signal(&client->wake_follower);
}

// Needs the lock.
static void make_urgent(pjrt_outcome *outcome) {
  if (outcome->is_ready || outcome->is_awaited || !outcome->future) return;
  outcome->is_awaited = true;
  begin_awaiting(outcome->client);
}

bool pjrt_await_until(pjrt_client *client, bool (*holds)(const pjrt_client *client, const void *context),
                      const void *context, double deadline) {
  pthread_mutex_lock(&client->lock);
  bool does_hold = holds(client, context);
  if (!does_hold) {
    begin_awaiting(client);
    while (!does_hold && td_monotonic_seconds() < deadline) {
      td_wait_on(&client->finished, &client->lock, deadline);
      does_hold = holds(client, context);
    }
    client->awaited--;
  }
  pthread_mutex_unlock(&client->lock);
  return does_hold;
}

static bool has_room(const pjrt_client *client, const void *context) {
  (void)context;
  return client->ahead - client->excused <= client->most_ahead;
}

void pjrt_await_room(pjrt_client *client) {
  while (!pjrt_await_until(client, has_room, NULL, td_monotonic_seconds() + PJRT_INTERRUPT_SECONDS)) {
    if (!pjrt_is_interrupted()) continue;
    pthread_mutex_lock(&client->lock);
    client->excused = client->ahead;
    pthread_mutex_unlock(&client->lock);
  }
}

static void read_answer(pjrt_outcome *outcome, double seconds) {
  if (seconds > 0 && outcome->future && td_future_is_ready(outcome->future, seconds)) {
    pjrt_finish_answered(outcome->client);
  }
}

// A host thread reads for all between its callbacks, and another reader would slow it.
static double most_reading_seconds(const pjrt_client *client) {
  return !client->hosted ? INFINITY : client->callbacks_running ? 300e-6 : 0;
}

void pjrt_outcome_listen(pjrt_outcome *outcome, pjrt_listener *listener, bool is_urgent) {
  if (is_urgent && pjrt_reads_until) {
    read_answer(outcome, fmin(pjrt_reads_until - td_monotonic_seconds(), most_reading_seconds(outcome->client)));
    // An upload is asked about only now. Waiting for each of many would cost a round trip each, so that goes on only
    // for about as long as waking the follower would take.
    if (!outcome->ledger) pjrt_reads_until = fmin(pjrt_reads_until, td_monotonic_seconds() + 60e-6);
  }
  pthread_mutex_lock(&outcome->client->lock);
  bool is_ready = outcome->is_ready;
  if (!is_ready) LL_PREPEND(outcome->listeners, listener);
  if (is_urgent) make_urgent(outcome);
  pthread_mutex_unlock(&outcome->client->lock);
  if (is_ready) listener->call(listener, outcome->status);
}

td_status pjrt_outcome_await(pjrt_outcome *outcome) {
  pjrt_client *client = outcome->client;
  TD_TRY(pjrt_check_process(client));
  read_answer(outcome, INFINITY);
  pthread_mutex_lock(&client->lock);
  make_urgent(outcome);
  while (!outcome->is_ready) td_wait_on(&client->finished, &client->lock, INFINITY);
  pthread_mutex_unlock(&client->lock);
  return td_status_clone(outcome->status);
}
