#include "client/session/wait.h"

#include <math.h>
#include <sched.h>

#include "client/session/receive.h"
#include "client/session/socket.h"

// Polling saves a wake-up when the answer is quick. Otherwise it only takes a core from the server.
static const double poll_seconds = 50e-6, slow_answer_seconds = 200e-6;
// How soon a blocked writer takes over the reading from a thread that has left.
static const double takeover_seconds = 2e-3;

static void begin_reading(td_session *session) {
  session->has_reader = true;
  pthread_mutex_unlock(&session->lock);
}

static void end_reading(td_session *session) {
  pthread_mutex_lock(&session->lock);
  td_session_read(session);
  session->has_reader = false;
  pthread_cond_broadcast(&session->changed);
}

void td_session_wait(td_session *session, double deadline) {
  if (session->has_reader) {
    td_wait_on(&session->changed, &session->lock, deadline);
    return;
  }
  double start = td_monotonic_seconds(), now = start;
  double polling_ends = session->answers_slowly ? start : fmin(start + poll_seconds, deadline);
  begin_reading(session);
  bool readable = false;
  while (now < polling_ends && !(readable = td_socket_is_ready(session->socket, POLLIN, 0))) {
    sched_yield();
    now = td_monotonic_seconds();
  }
  if (!readable) {
    td_socket_is_ready(session->socket, POLLIN, deadline - now);
    now = td_monotonic_seconds();
  }
  end_reading(session);
  session->answers_slowly = now - start > slow_answer_seconds;
}

void td_session_wait_for_room(td_session *session) {
  if (session->has_reader) {
    pthread_mutex_unlock(&session->lock);
    td_socket_is_ready(session->socket, POLLOUT, takeover_seconds);
    pthread_mutex_lock(&session->lock);
    return;
  }
  begin_reading(session);
  td_socket_is_ready(session->socket, POLLIN | POLLOUT, INFINITY);
  end_reading(session);
}

uint8_t td_session_wait_for_slot(td_session *session) {
  // The server frees a slot in about the time that it takes to fall asleep and wake.
  for (double polling_ends = 0; session->ring.is_usable && !session->lost;) {
    uint8_t slot = td_ring_take(&session->ring);
    if (slot) return slot;
    double now = td_monotonic_seconds();
    if (!polling_ends) polling_ends = now + slow_answer_seconds;
    bool reads = !session->has_reader && now >= polling_ends;
    struct pollfd files[] = {{session->ring.bell, POLLIN}, {session->socket, POLLIN}};
    if (reads) {
      begin_reading(session);
      td_poll(files, 2, takeover_seconds);
      end_reading(session);
      continue;
    }
    pthread_mutex_unlock(&session->lock);
    if (now < polling_ends) sched_yield();
    if (now >= polling_ends) td_poll(files, 1, takeover_seconds);
    pthread_mutex_lock(&session->lock);
  }
  return 0;
}
