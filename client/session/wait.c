#include "client/session/wait.h"

#include <math.h>

#include "client/session/receive.h"
#include "client/session/socket.h"
#include "core/base/spin.h"

// Polling saves a wake-up when the answer is quick. Otherwise it only takes a core from the server.
enum { QUICK_ANSWER_NS = TD_SPIN_NS / 2, SLOW_ANSWER_NS = 2 * TD_SPIN_NS };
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

// For the reader. `files` end with the socket.
static void sleep_on(td_session *session, struct pollfd *files, size_t count, double seconds) {
  if (!td_mailbox_close(&session->mailbox)) td_poll(files, count, seconds);
}

static bool is_readable(const td_session *session) {
  return td_mailbox_waiting(&session->mailbox) || td_socket_is_ready(session->socket, POLLIN, 0);
}

void td_session_wait(td_session *session, double deadline) {
  if (session->has_reader) {
    td_wait_on(&session->changed, &session->lock, deadline);
    return;
  }
  double start = td_monotonic_seconds();
  td_spin spin = {QUICK_ANSWER_NS};
  bool may_spin = !session->answers_slowly && start < deadline, readable = false;
  begin_reading(session);
  while (may_spin && !(readable = is_readable(session))) may_spin = td_spin_on(&spin);
  if (!readable && start < deadline) {
    sleep_on(session, &(struct pollfd){session->socket, POLLIN}, 1, deadline - td_monotonic_seconds());
  }
  bool was_slow = td_monotonic_seconds() - start > SLOW_ANSWER_NS * 1e-9;
  end_reading(session);
  session->answers_slowly = was_slow;
}

void td_session_wait_for_room(td_session *session) {
  if (session->has_reader) {
    pthread_mutex_unlock(&session->lock);
    td_socket_is_ready(session->socket, POLLOUT, takeover_seconds);
    pthread_mutex_lock(&session->lock);
    return;
  }
  begin_reading(session);
  sleep_on(session, &(struct pollfd){session->socket, POLLIN | POLLOUT}, 1, INFINITY);
  end_reading(session);
}

uint8_t td_session_wait_for_slot(td_session *session) {
  // The server frees a slot in about the time that it takes to fall asleep and wake.
  td_spin spin = {SLOW_ANSWER_NS};
  for (bool may_spin = true; session->ring.is_usable && !session->lost;) {
    uint8_t slot = td_ring_take(&session->ring);
    if (slot) return slot;
    bool reads = !session->has_reader && !may_spin;
    struct pollfd files[] = {{session->ring.bell, POLLIN}, {session->socket, POLLIN}};
    if (reads) {
      begin_reading(session);
      sleep_on(session, files, 2, takeover_seconds);
      end_reading(session);
      continue;
    }
    pthread_mutex_unlock(&session->lock);
    if (may_spin) {
      may_spin = td_spin_on(&spin);
    } else {
      td_poll(files, 1, takeover_seconds);
    }
    pthread_mutex_lock(&session->lock);
  }
  return 0;
}
