#include "client/session/infeeds.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/plain_text.h"

td_infeed_state *td_infeed_state_of(td_session *session, uint32_t device, int64_t channel) {
  td_infeed_state *state = session->infeeds;
  while (state && (state->device != device || state->channel != channel)) state = state->next;
  if (!state && (state = malloc(sizeof *state))) {
    *state = (td_infeed_state){.device = device, .channel = channel, .next = session->infeeds};
    session->infeeds = state;
  }
  return state;
}

td_status td_handle_feed_event(td_session *session, const Td__Response *event, td_arena *arena) {
  bool is_credit = event->body_case == TD__RESPONSE__BODY_INFEED_CREDIT;
  if (!is_credit && event->body_case != TD__RESPONSE__BODY_INFEED_WANTED) return NULL;
  const Td__Queue *queue = is_credit ? event->infeed_credit->queue : event->infeed_wanted->queue;
  td_infeed_state *state = td_infeed_state_of(session, queue ? queue->device : 0, queue ? queue->channel : 0);
  if (!state) return td_out_of_memory();
  if (is_credit) {
    state->cost -= TD_MIN(state->cost, event->infeed_credit->cost);
    return NULL;
  }
  td_arena_free(&state->arena);
  state->arena = *arena;
  state->arena.guard = NULL;
  *arena = (td_arena){.guard = arena->guard};
  state->wanted = event->infeed_wanted;
  return NULL;
}

void td_infeeds_restart(td_session *session) {
  for (td_infeed_state *state = session->infeeds; state; state = state->next) {
    state->was_emptied |= state->may_hold_entries && !state->name[0];
    state->may_hold_entries = false;
    state->cost = state->entries_put = 0;
    state->wanted = NULL;
  }
}

td_status td_infeeds_name(td_session *session, td_feed_queue queue, const char *name) {
  if (!session->can_reconnect) return NULL;
  pthread_mutex_lock(&session->lock);
  td_infeed_state *state = td_infeed_state_of(session, queue.device, queue.channel);
  if (state) {
    td_copy_start(state->name, sizeof state->name, name);
    state->was_emptied = false;
  }
  pthread_mutex_unlock(&session->lock);
  return state ? NULL : td_out_of_memory();
}

void td_infeeds_forget_name(td_session *session, const char *name) {
  pthread_mutex_lock(&session->lock);
  for (td_infeed_state *state = session->infeeds; state; state = state->next) {
    if (strcmp(state->name, name) == 0) state->name[0] = '\0';
  }
  pthread_mutex_unlock(&session->lock);
}

void td_infeeds_free(td_session *session) {
  while (session->infeeds) {
    td_infeed_state *state = session->infeeds;
    session->infeeds = state->next;
    td_arena_free(&state->arena);
    free(state);
  }
}
