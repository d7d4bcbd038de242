#include "client/session/wait.h"

#include <math.h>

#include "client/session/receive.h"
#include "client/session/socket.h"
#include "core/base/spin.h"

enum { MOST_SLEEPS = 63, SURELY_TAKEN_NS = 5000 };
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

// Whether another thread ran during a sched_yield that took so long. `*quickest_ns` is 0 at first.
static bool was_yield_taken(int64_t *quickest_ns, int64_t ns) {
  if (!*quickest_ns || ns < *quickest_ns) *quickest_ns = ns;
  return ns > 4 * *quickest_ns || ns > SURELY_TAKEN_NS;
}

// Polling saves a wake-up if the answer is quick and the core would be idle. If another thread wants the core, polling
// takes half of it, whatever it offers. So the more often that happens, the more waits go without.
static bool poll_for_answer(td_session *session) {
  td_polling *polling = &session->polling;
  if (polling->sleeps_left) {
    polling->sleeps_left--;
    return false;
  }
  bool readable = is_readable(session), is_shared = false;
  if (readable) return true;
  for (int64_t now = td_now_ns(), end = now + TD_SPIN_NS; !readable && !is_shared && now < end; now = td_now_ns()) {
    sched_yield();
    is_shared = was_yield_taken(&polling->quickest_yield_ns, td_now_ns() - now);
    readable = is_readable(session);
  }
  if (is_shared) polling->sleeps_left = polling->next_sleeps / 2;
  polling->next_sleeps =
      is_shared ? TD_MIN(2 * polling->next_sleeps + 1, 2 * MOST_SLEEPS) : polling->next_sleeps * 7 / 8;
  return readable;
}

void td_session_wait(td_session *session, double deadline) {
  if (session->has_reader) {
    td_wait_on(&session->changed, &session->lock, deadline);
    return;
  }
  double start = td_monotonic_seconds();
  begin_reading(session);
  if (start < deadline && !poll_for_answer(session)) {
    sleep_on(session, &(struct pollfd){session->socket, POLLIN}, 1, deadline - td_monotonic_seconds());
    bool was_slow = td_monotonic_seconds() - start > 1.5e-9 * TD_SPIN_NS;
    session->polling.sleeps_left = TD_MAX(session->polling.sleeps_left, was_slow);
  }
  end_reading(session);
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
  td_spin spin = {2 * TD_SPIN_NS};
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
