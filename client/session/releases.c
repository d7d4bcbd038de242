#include "client/session/releases.h"

#include <math.h>
#include <stdlib.h>
#include <utlist.h>

#include "client/session/send.h"
#include "client/session/threads.h"

enum { FIRST_CAPACITY = 512 };
static const double release_delay_seconds = 10e-3;

// Sends the frees that no request has taken along. It looks again at intervals for as long as the session is busy,
// so that a free need not wake it.
static void *send_late_releases(void *context) {
  td_session *session = context;
  td_releases *releases = &session->releases;
  pthread_mutex_lock(&session->lock);
  while (!session->has_ended) {
    uint64_t turns = session->turns_taken;
    td_wait_on(&releases->wake, &session->lock, td_monotonic_seconds() + release_delay_seconds);
    if (releases->count || releases->loans) td_session_send_releases(session);
    releases->sender_asleep = turns == session->turns_taken;
    while (releases->sender_asleep && !session->has_ended) td_wait_on(&releases->wake, &session->lock, INFINITY);
  }
  pthread_mutex_unlock(&session->lock);
  return NULL;
}

static void send_soon(td_session *session) {
  td_releases *releases = &session->releases;
  if (!releases->sender_started) {
    releases->sender_started = td_start_thread(&releases->sender, send_late_releases, session) == 0;
  } else if (releases->sender_asleep) {
    releases->sender_asleep = false;
    pthread_cond_signal(&releases->wake);
  }
}

// Without memory to note the handle, it stays on the server until the session ends.
void td_release_soon(td_session *session, td_handle handle) {
  td_releases *releases = &session->releases;
  pthread_mutex_lock(&session->lock);
  if (releases->count == releases->capacity && !session->lost) {
    size_t capacity = 2 * releases->capacity + FIRST_CAPACITY;
    td_handle *items = reallocarray(releases->items, capacity, sizeof *items);
    if (items) {
      releases->items = items;
      releases->capacity = capacity;
    }
  }
  if (releases->count < releases->capacity) releases->items[releases->count++] = handle;
  send_soon(session);
  pthread_mutex_unlock(&session->lock);
}

void td_confirm_loan(td_session *session, td_loan *loan) {
  LL_PREPEND(session->releases.loans, loan);
  // If this process ended before the Receipt had gone, another would be given the entry again.
  if (session->shares_queues) {
    td_session_send_releases(session);
  } else {
    send_soon(session);
  }
}

void td_decline_loan(td_session *session, td_loan *loan) {
  td_literal_free(loan->entry);
  loan->is_declined = true;
  LL_PREPEND(session->releases.loans, loan);
  send_soon(session);
}

void td_releases_free(td_session *session) {
  td_releases *releases = &session->releases;
  pthread_mutex_lock(&session->lock);
  pthread_cond_signal(&releases->wake);
  pthread_mutex_unlock(&session->lock);
  if (releases->sender_started) pthread_join(releases->sender, NULL);
  td_loan *loan = NULL, *next = NULL;
  LL_FOREACH_SAFE(releases->loans, loan, next) free(loan);
  free(releases->items);
}
