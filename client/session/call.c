#include "client/session/call.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "client/session/releases.h"
#include "client/session/send.h"
#include "client/session/threads.h"
#include "client/session/wait.h"
#include "core/base/message.h"
#include "core/base/nibbles.h"
#include "core/base/plain_text.h"

typedef struct packed_call {
  td_arena arena;
  td_client_call *call;
  td_bytes message;
  td_pieces data;
} packed_call;

static td_status pack_call(void *context) {
  packed_call *packed = context;
  td_arena *arena = &packed->arena;
  td_client_call *call = packed->call;
  td_add_piece(arena, &packed->data, call->bytes.data, call->bytes.size);
  call->request.data_bytes = call->bytes.size;
  if (!(call->timeout_seconds >= 0)) return td_invalid("a timeout cannot be %g seconds", call->timeout_seconds);
  call->request.timeout_ms = (uint64_t)ceil(fmin(call->timeout_seconds * 1e3, 0x1p53));
  if (call->literal) {
    const td_shape *shape = &call->literal->shape;
    TD_TRY(td_literal_check(*call->literal));
    size_t count = 0;
    const td_shape **leaves = td_list_leaves(arena, shape, &count);
    for (size_t i = 0; i < count; i++) {
      const void *data = td_row_major(arena, leaves[i], call->literal->leaves[i]);
      td_add_piece(arena, &packed->data, td_device_form(arena, leaves[i], data), td_shape_device_bytes(leaves[i]));
    }
    *call->shape_field = td_shape_to_proto(arena, shape);
    call->request.data_bytes = td_shape_total_device_bytes(shape);
  }
  packed->message = td_message_pack(arena, &call->request.base);
  if (packed->message.size <= TD_MAX_MESSAGE_BYTES) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "a request of %zu bytes, without its data, is over the limit of %d",
                  packed->message.size, TD_MAX_MESSAGE_BYTES);
}

// It is made now, so that no lack of memory can keep a Receipt from being sent.
static td_status add_loan(td_future *future, const td_loan *loan) {
  if (!(future->loan = malloc(sizeof *loan))) return td_out_of_memory();
  *future->loan = *loan;
  future->loan->request = future->id;
  return NULL;
}

td_status td_make_call(td_session *session, td_client_call *call, td_future **done) {
  uint64_t id = ++session->last_id;
  td_future *future = NULL;
  packed_call packed = {.call = call};
  call->request.quiet = call->quiet && !done;
  td_status status = td_arena_guard(&packed.arena, pack_call, &packed);
  if (!status && !call->request.quiet) {
    status = td_future_new(session, id, call->answer, call->result, call->target, &future);
  }
  if (!status && future && call->loan) status = add_loan(future, call->loan);
  if (!status && call->before_sending) status = call->before_sending(session, call);
  if (!status) status = td_session_send(session, id, packed.message, &packed.data);
  td_arena_free(&packed.arena);
  if (!status && future && !done) status = td_future_wait(future);
  if (done) *done = status ? NULL : future;
  if (status || !done) td_future_free(future);
  return status;
}

// ---- Waiting ----

// An outfeed entry becomes the caller's only as it learns that the future is ready, so that one whose future is freed
// before then can go back to its queue. Needs the lock, and may let go of it.
static void hand_over(td_future *future) {
  td_loan *loan = future->loan;
  if (!loan) return;
  future->loan = NULL;
  if (future->status) {
    td_decline_loan(future->session, loan);
    return;
  }
  *(td_literal **)future->result = loan->entry;
  if (loan->is_lent && !loan->receipt) {
    td_confirm_loan(future->session, loan);
    return;
  }
  if (loan->is_lent) *loan->receipt = loan->request;
  free(loan);
}

bool td_future_is_ready(td_future *future, double seconds) {
  td_session *session = future->session;
  double deadline = td_monotonic_seconds() + fmax(seconds, 0);
  pthread_mutex_lock(&session->lock);
  for (bool late = false; !future->ready && !late; late = td_monotonic_seconds() >= deadline) {
    td_session_wait(session, deadline);
  }
  bool ready = future->ready;
  if (ready) hand_over(future);
  pthread_mutex_unlock(&session->lock);
  return ready;
}

td_status td_future_wait(td_future *future) {
  td_future_is_ready(future, INFINITY);
  return td_status_clone(future->status);
}

bool td_future_watch(td_future *future, void *tag) {
  td_session *session = future->session;
  pthread_mutex_lock(&session->lock);
  bool pending = !future->ready;
  if (pending) future->tag = tag;
  if (!pending) hand_over(future);
  pthread_mutex_unlock(&session->lock);
  return pending;
}

void *td_next_ready(td_session *session, double seconds) {
  double deadline = td_monotonic_seconds() + fmax(seconds, 0);
  pthread_mutex_lock(&session->lock);
  for (bool late = false; !session->announced && !session->lost && !late; late = td_monotonic_seconds() >= deadline) {
    td_session_wait(session, deadline);
  }
  td_future *future = session->announced;
  void *tag = future ? future->tag : NULL;
  if (future) {
    DL_DELETE(session->announced, future);
    future->tag = NULL;
    hand_over(future);
  }
  pthread_mutex_unlock(&session->lock);
  return tag;
}

void td_future_free(td_future *future) {
  if (!future) return;
  pthread_mutex_lock(&future->session->lock);
  if (!future->ready) td_future_finish(future, NULL);
  if (future->tag) DL_DELETE(future->session->announced, future);
  if (future->loan) td_decline_loan(future->session, future->loan);
  pthread_mutex_unlock(&future->session->lock);
  td_status_free(future->status);
  free(future);
}

// ---- Cancelling ----

static void cancel(td_future *future, Td__Error *reason) {
  Td__Cancel body = TD__CANCEL__INIT;
  body.reason = reason;
  body.request = future->id;
  td_session *session = future->session;
  td_status status = td_make_call(session, TD_CALL(CANCEL, cancel, &body, .quiet = true), NULL);
  if (!status) return;
  // Hanging up is the only other way to cancel.
  pthread_mutex_lock(&session->lock);
  td_session_lose(session, status);
  pthread_mutex_unlock(&session->lock);
}

void td_future_cancel(td_future *future) {
  cancel(future, NULL);
}

// Both ends are kept, as a traceback has its cause last. Python refuses a message with half a character of UTF-8.
void td_shorten(const char *message, char *brief, size_t room) {
  static const char gap[] = " ... ";
  size_t length = strlen(message), head = length, tail = length;
  if (length >= room) {
    head = (room - 1 - strlen(gap)) / 2;
    tail = length - head;
    while (head && td_is_within_character(message + head)) head--;
    while (td_is_within_character(message + tail)) tail++;
  }
  (void)snprintf(brief, room, "%.*s%s%s", (int)head, message, head < length ? gap : "", message + tail);
}

void td_future_fail(td_future *future, td_code code, const char *message) {
  char brief[TD_MAX_REASON_BYTES + 1];
  td_shorten(message, brief, sizeof brief);
  Td__Error reason = TD__ERROR__INIT;
  reason.code = code > TD_OK && code <= TD_UNAUTHENTICATED ? code : TD_UNKNOWN;
  reason.message = brief;
  cancel(future, &reason);
}
