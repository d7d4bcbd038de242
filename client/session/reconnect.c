#include "client/session/reconnect.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "client/session/future.h"
#include "client/session/greeting.h"
#include "client/session/infeeds.h"
#include "client/session/socket.h"
#include "client/session/wait.h"

// No server stops and starts as fast as the first.
static const double check_seconds = 1e-3, retry_seconds = 0.05, default_patience_seconds = 10;

// Nobody reads an idle session's socket, and TCP takes a write to a peer that has gone. So work would be sent and lost.
static void look_for_loss(td_session *session, double now) {
  if (session->lost) return;
  if (!td_socket_is_ready(session->socket, POLLRDHUP, 0)) {
    session->next_check_time = now + check_seconds;
    return;
  }
  // The server's last word tells a restart from a kill.
  for (uint64_t connection = session->restarts; !session->lost && session->restarts == connection;) {
    td_session_wait(session, td_monotonic_seconds() + retry_seconds);
  }
}

// ---- The new connection ----

static td_status compare_devices(const struct td_device_list *old, const struct td_device_list *new) {
  for (size_t i = 0; i < old->count; i++) {
    const td_device_description *device = &old->items[i];
    if (i < new->count && strcmp(device->kind, new->items[i].kind) == 0 && device->ordinal == new->items[i].ordinal) {
      continue;
    }
    return td_error(TD_FAILED_PRECONDITION, "the server restarted with other devices: number %zu is no longer %s:%u", i,
                    device->kind, device->ordinal);
  }
  return NULL;
}

// Without its queue, the channel would quietly be a private one. Needs the lock, and lets go of it meanwhile.
static td_status attach_queues(td_session *session, td_session *fresh) {
  for (const td_infeed_state *state = session->infeeds; state; state = state->next) {
    if (!state->name[0]) continue;
    char name[sizeof state->name];
    memcpy(name, state->name, sizeof name);
    td_feed_queue queue = {0};
    pthread_mutex_unlock(&session->lock);
    td_status status = td_attach_queue(fresh, name, state->channel, &queue);
    pthread_mutex_lock(&session->lock);
    if (!status && queue.device != state->device) status = td_error(TD_FAILED_PRECONDITION, "it is on another device");
    TD_TRY(td_status_prefix(status, "the server restarted, and the queue %s did not come back", name));
  }
  return NULL;
}

static bool is_in_use(const td_session *session) {
  return session->senders || session->has_reader || session->turns_taken != session->turns_ended;
}

#define SWAP(field)                                   \
  do {                                                \
    __typeof__(session->field) kept = session->field; \
    session->field = fresh->field;                    \
    fresh->field = kept;                              \
  } while (0)

// Leaves `fresh` with the old connection.
static td_status take_connection(td_session *session, td_session *fresh, uint64_t last_lost_handle) {
  while (is_in_use(session)) td_wait_on(&session->changed, &session->lock, td_monotonic_seconds() + check_seconds);
  if (session->has_ended) return td_status_clone(session->lost);
  SWAP(socket);
  SWAP(tls);
  SWAP(inbox);
  SWAP(ring);
  SWAP(mailbox);
  SWAP(lost);
  SWAP(server_id);
  td_infeeds_restart(session);
  session->last_lost_handle = last_lost_handle;
  session->restarts++;
  return NULL;
}

// Needs the lock, and lets go of it meanwhile.
static td_status try_once(td_session *session) {
  td_contact contact = session->contact;
  uint64_t last_lost_handle = session->last_id;
  td_session *fresh = NULL;
  int socket = -1;
  pthread_mutex_unlock(&session->lock);
  td_status status = td_dial(contact.address.text, contact.socket_kind, contact.timeout_seconds, &socket);
  if (!status) status = td_session_open(socket, &contact, last_lost_handle, &fresh);
  pthread_mutex_lock(&session->lock);
  status = td_status_prefix(status, "%s; cannot connect to %s again", td_status_message(session->lost),
                            contact.address.text);
  // Then it may have ended the connection on purpose, though its word for that did not get here.
  if (!status && fresh->server_id == session->server_id) {
    session->has_ended = true;
    status = td_status_clone(session->lost);
  }
  if (!status) status = compare_devices(session->devices, fresh->devices);
  if (!status) status = attach_queues(session, fresh);
  if (!status) status = take_connection(session, fresh, last_lost_handle);
  td_disconnect(fresh);
  return status;
}

static td_status read_patience(double *seconds) {
  const char *text = getenv("TENSORD_RECONNECT_SECONDS");
  if (!text || !*text) return NULL;
  char *end = NULL;
  *seconds = strtod(text, &end);
  return !*end && *seconds >= 0 ? NULL : td_invalid("TENSORD_RECONNECT_SECONDS is '%s', not a number of seconds", text);
}

// Lets go of the lock meanwhile. False if a handler of SIGINT has run. Other signals wait, so as not to pass for that.
static bool pause_between_tries(td_session *session) {
  sigset_t usual, blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &usual);
  sigfillset(&blocked);
  if (!sigismember(&usual, SIGINT)) sigdelset(&blocked, SIGINT);
  pthread_mutex_unlock(&session->lock);
  bool is_whole = ppoll(NULL, 0, &(struct timespec){.tv_nsec = (long)(retry_seconds * 1e9)}, &blocked) == 0;
  pthread_mutex_lock(&session->lock);
  return is_whole;
}

// A server that is away is waited for, but only once for each loss.
static td_status try_patiently(td_session *session) {
  double patience = default_patience_seconds;
  if (session->lost && !session->has_ended) TD_TRY(read_patience(&patience));
  while (session->lost && !session->has_ended) {
    td_status status = try_once(session);
    double now = td_monotonic_seconds();
    if (td_status_code(status) != TD_UNAVAILABLE || session->has_ended || now - session->loss_time >= patience) {
      return status;
    }
    if (!pause_between_tries(session)) {
      session->loss_time = -INFINITY;
      return status;
    }
    td_status_free(status);
  }
  return td_status_clone(session->lost);
}

td_status td_session_reconnect(td_session *session) {
  if (!session->can_reconnect) return NULL;
  double now = td_monotonic_seconds();
  if (now < session->next_check_time) return NULL;
  pthread_mutex_lock(&session->reconnecting);
  pthread_mutex_lock(&session->lock);
  look_for_loss(session, now);
  td_status status = try_patiently(session);
  pthread_mutex_unlock(&session->lock);
  pthread_mutex_unlock(&session->reconnecting);
  return status;
}
