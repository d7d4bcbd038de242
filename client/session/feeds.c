// Infeed and outfeed.
#include <inttypes.h>
#include <math.h>

#include "client/session/answers.h"
#include "client/session/call.h"
#include "client/session/infeeds.h"
#include "client/session/send.h"
#include "client/session/socket.h"
#include "client/session/wait.h"

static bool has_ended(const td_future *run) {
  return run && run->ready;
}

// Nobody may take a queue that a restart has emptied for the one that it was. `call->context` is the td_feed_queue.
static td_status check_queue(td_session *session, const td_client_call *call) {
  const td_feed_queue *queue = call->context;
  if (!session->can_reconnect) return NULL;
  if (queue->run && queue->run->connection != call->connection) return td_server_lost("it restarted");
  pthread_mutex_lock(&session->lock);
  td_infeed_state *state = td_infeed_state_of(session, queue->device, queue->channel);
  bool was_emptied = state && state->was_emptied;
  if (state) state->was_emptied = false;
  if (state && !was_emptied) state->may_hold_entries |= !queue->run;
  pthread_mutex_unlock(&session->lock);
  if (!was_emptied) return state ? NULL : td_out_of_memory();
  return td_error(TD_DATA_LOSS, "the server restarted, and what the queue of channel %" PRId64 " held was lost",
                  queue->channel);
}

static td_status take_credit(td_session *session, const td_client_call *call) {
  TD_TRY(check_queue(session, call));
  const td_feed_queue *queue = call->context;
  uint64_t cost = td_feed_cost(call->request.data_bytes);
  double deadline = queue->timeout_seconds > 0 ? td_monotonic_seconds() + queue->timeout_seconds : INFINITY;
  pthread_mutex_lock(&session->lock);
  td_infeed_state *state = td_infeed_state_of(session, queue->device, queue->channel);
  while (state && !td_feed_has_room(state->cost, cost) && !session->lost && !has_ended(queue->run) &&
         td_monotonic_seconds() < deadline) {
    td_session_wait(session, deadline);
  }
  td_status status = state ? td_session_check(session, call->connection) : td_out_of_memory();
  if (!status && !td_feed_has_room(state->cost, cost)) {
    status = has_ended(queue->run)
                 ? td_error(TD_ABORTED, "the infeed queue is full, and the run has ended")
                 : td_error(TD_DEADLINE_EXCEEDED, "the infeed queue was full for %g s", queue->timeout_seconds);
  }
  if (!status) {
    state->cost += cost;
    state->entries_put++;
  }
  pthread_mutex_unlock(&session->lock);
  return status;
}

td_status td_infeed_put(td_session *session, td_feed_queue queue, td_literal entry, td_future **done) {
  Td__Queue name = td_queue_message(queue);
  Td__TransferToInfeed body = TD__TRANSFER_TO_INFEED__INIT;
  body.queue = &name;
  body.execution = queue.run && queue.for_run_only ? queue.run->id : 0;
  td_client_call *call =
      TD_CALL(TRANSFER_TO_INFEED, transfer_to_infeed, &body, .literal = &entry, .shape_field = &body.shape,
              .before_sending = take_credit, .context = &queue, .is_follow_up = queue.run != NULL);
  return td_make_call(session, call, done);
}

static bool is_starving(const td_infeed_state *state, const td_future *run) {
  return state->wanted && state->wanted->execution == run->id && state->wanted->entries_seen >= state->entries_put;
}

typedef struct wanted_job {
  td_arena arena;
  Td__ShapeProto *proto;
  td_shape **shape;
} wanted_job;

static td_status copy_wanted_shape(void *context) {
  wanted_job *job = context;
  return td_shape_answer(&job->arena, job->proto, job->shape);
}

td_status td_infeed_wanted(td_session *session, td_feed_queue queue, td_shape **shape) {
  *shape = NULL;
  if (!queue.run) return td_invalid("td_infeed_wanted needs a run");
  pthread_mutex_lock(&session->lock);
  td_infeed_state *state = td_infeed_state_of(session, queue.device, queue.channel);
  while (state && !has_ended(queue.run) && !is_starving(state, queue.run)) td_session_wait(session, INFINITY);
  td_status status = state ? td_session_check(session, queue.run->connection) : td_out_of_memory();
  if (!status && !has_ended(queue.run)) {
    wanted_job job = {.proto = state->wanted->shape, .shape = shape};
    status = td_arena_guard(&job.arena, copy_wanted_shape, &job);
    td_arena_free(&job.arena);
  }
  pthread_mutex_unlock(&session->lock);
  return status;
}

td_status td_infeed_close(td_session *session, td_feed_queue queue) {
  Td__Queue name = td_queue_message(queue);
  Td__CloseInfeed body = TD__CLOSE_INFEED__INIT;
  body.queue = &name;
  td_client_call *call = TD_CALL(CLOSE_INFEED, close_infeed, &body, .before_sending = check_queue, .context = &queue,
                                 .is_follow_up = queue.run != NULL);
  return td_make_call(session, call, NULL);
}

static td_status place_entry(td_future *future) {
  const Td__OutfeedEntry *entry = future->response->outfeed;
  return entry->ended ? NULL : td_place_new_literal(future, entry->shape);
}

static td_status keep_entry(td_future *future) {
  future->loan->entry = future->literal;
  future->loan->is_lent = future->response->outfeed->is_lent;
  future->literal = NULL;
  return NULL;
}

td_status td_outfeed_borrow(td_session *session, td_feed_queue queue, td_literal **entry, uint64_t *receipt,
                            td_future **done) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_OUTFEED, place_entry, keep_entry};
  Td__Queue name = td_queue_message(queue);
  Td__TransferFromOutfeed body = TD__TRANSFER_FROM_OUTFEED__INIT;
  body.queue = &name;
  body.execution = queue.run ? queue.run->id : 0;
  body.borrows = true;
  body.for_run_only = queue.run && queue.for_run_only;
  *entry = NULL;
  if (receipt) *receipt = 0;
  td_client_call *call = TD_CALL(TRANSFER_FROM_OUTFEED, transfer_from_outfeed, &body, .answer = &answer,
                                 .result = entry, .loan = &(td_loan){queue.device, queue.channel, .receipt = receipt},
                                 .timeout_seconds = queue.timeout_seconds, .before_sending = check_queue,
                                 .context = &queue, .is_follow_up = queue.run != NULL);
  return td_make_call(session, call, done);
}

td_status td_outfeed_take(td_session *session, td_feed_queue queue, td_literal **entry, td_future **done) {
  return td_outfeed_borrow(session, queue, entry, NULL, done);
}

static td_status send_receipt(td_session *session, td_feed_queue queue, uint64_t receipt, bool declines) {
  Td__Queue name = td_queue_message(queue);
  Td__Receipt body = TD__RECEIPT__INIT;
  body.queue = &name;
  body.request = receipt;
  body.declines = declines;
  return receipt ? td_make_call(session, TD_CALL(RECEIPT, receipt, &body, .is_follow_up = true), NULL) : NULL;
}

td_status td_outfeed_confirm(td_session *session, td_feed_queue queue, uint64_t receipt) {
  return send_receipt(session, queue, receipt, false);
}

td_status td_outfeed_decline(td_session *session, td_feed_queue queue, uint64_t receipt) {
  return send_receipt(session, queue, receipt, true);
}

static td_status restart_counts(td_session *session, const td_client_call *call) {
  pthread_mutex_lock(&session->lock);
  for (td_infeed_state *state = session->infeeds; state; state = state->next) {
    if (state->device != call->request.reset_device->device) continue;
    state->entries_put = 0;
    state->name[0] = '\0';
    state->may_hold_entries = state->was_emptied = false;
  }
  pthread_mutex_unlock(&session->lock);
  return NULL;
}

td_status td_reset_device(td_session *session, uint32_t device) {
  Td__ResetDevice body = TD__RESET_DEVICE__INIT;
  body.device = device;
  return td_make_call(session, TD_CALL(RESET_DEVICE, reset_device, &body, .before_sending = restart_counts), NULL);
}
