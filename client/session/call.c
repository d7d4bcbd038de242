#include "client/session/call.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "client/session/origins.h"
#include "client/session/reconnect.h"
#include "client/session/releases.h"
#include "client/session/threads.h"
#include "client/session/wait.h"
#include "client/session/weights.h"
#include "core/base/plain_text.h"

td_status td_make_call(td_session *session, td_client_call *call, td_future **done) {
  if (done) *done = NULL;
  if (!call->is_follow_up) TD_TRY(td_session_reconnect(session));
  call->connection = session->restarts;
  if (session->can_reconnect && call->request.call_case == TD__REQUEST__CALL_EXECUTE) td_choose_variant(session, call);
  if (call->connection) TD_TRY(td_origins_restore(session, call));
  TD_TRY(td_send_request(session, call, done));
  if (session->can_reconnect) td_origins_note(session, call);
  return NULL;
}

void td_release(td_session *session, td_handle handle) {
  if (handle) (session->can_reconnect ? td_origins_release : td_release_soon)(session, handle);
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

size_t td_await_any(td_session *session, td_future *const *futures, size_t count) {
  pthread_mutex_lock(&session->lock);
  size_t place = 0;
  while (!futures[place] || !futures[place]->ready) {
    if (++place < count) continue;
    td_session_wait(session, INFINITY);
    place = 0;
  }
  pthread_mutex_unlock(&session->lock);
  return place;
}

void td_await_news(td_session *session, double seconds) {
  pthread_mutex_lock(&session->lock);
  if (!session->announced && !session->lost) td_session_wait(session, td_monotonic_seconds() + seconds);
  pthread_mutex_unlock(&session->lock);
}

// Unlocks the session.
static void *take_announced(td_session *session) {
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

void *td_take_announced(td_session *session) {
  pthread_mutex_lock(&session->lock);
  return take_announced(session);
}

void *td_next_ready(td_session *session, double seconds) {
  double deadline = td_monotonic_seconds() + fmax(seconds, 0);
  pthread_mutex_lock(&session->lock);
  for (bool late = false; !session->announced && !session->lost && !late; late = td_monotonic_seconds() >= deadline) {
    td_session_wait(session, deadline);
  }
  return take_announced(session);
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
  td_status status = td_make_call(session, TD_CALL(CANCEL, cancel, &body, .quiet = true, .is_follow_up = true), NULL);
  if (!status) return;
  pthread_mutex_lock(&session->lock);
  if (future->ready) {
    td_status_free(status);
  } else {
    td_session_lose(session, status);  // Hanging up is the only other way to cancel.
  }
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
