#include "client/session/send.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "client/session/future.h"
#include "client/session/receive.h"
#include "client/session/socket.h"
#include "client/session/wait.h"
#include "core/wire/frame.h"
#include "proto/service.pb-c.h"

enum { PIECES_PER_FRAME = 128, RELEASES_PER_FRAME = 512, RECEIPTS_PER_WRITE = 32, VARINT_BYTES = 10 };

static bool write_socket(td_session *session, struct iovec *parts, size_t count) {
  td_pieces rest = {{parts, count}};
  while (rest.next < count && !session->lost) {
    struct msghdr message = {.msg_iov = parts + rest.next, .msg_iovlen = count - rest.next};
    pthread_mutex_unlock(&session->lock);
    ssize_t sent = sendmsg(session->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    int error = errno;
    pthread_mutex_lock(&session->lock);
    if (sent < 0 && error == EAGAIN) {
      td_session_wait_for_room(session);
    } else if (sent < 0) {
      while (td_session_read(session)) continue;  // The server may have said why.
      td_session_lose(session, td_server_lost(strerror(error)));
    }
    if (sent > 0) session->mailbox.socket_bytes_sent += (uint64_t)sent;
    while (sent > 0) {
      size_t bytes = TD_MIN((size_t)sent, parts[rest.next].iov_len);
      td_advance_pieces(&rest, bytes);
      sent -= (ssize_t)bytes;
    }
  }
  return rest.next == count;
}

// Needs the lock and the turn. Returns whether all was written.
static bool write_all(td_session *session, struct iovec *parts, size_t count) {
  if (!session->lost && td_mailbox_put(&session->mailbox, parts, count)) return true;
  if (!session->tls) return write_socket(session, parts, count);
  for (td_pieces plain = {{parts, count}}; !session->lost;) {
    struct iovec sealed = {0};
    td_status status = td_session_tls_seal(session->tls, &plain, &sealed);
    if (status) td_session_lose(session, status);
    if (status || !sealed.iov_len) return !status;
    write_socket(session, &sealed, 1);
  }
  return false;
}

typedef struct batch {
  size_t size;
  uint8_t bytes[TD_FRAME_PREFIX_BYTES + (RELEASES_PER_FRAME + 2) * VARINT_BYTES +
                RECEIPTS_PER_WRITE * (TD_FRAME_PREFIX_BYTES + 5 * VARINT_BYTES)];
} batch;

static void add_quietly(td_session *session, batch *frames, Td__Request *request) {
  uint8_t *prefix = frames->bytes + frames->size;
  request->quiet = true;
  size_t bytes = td__request__pack(request, prefix + TD_FRAME_PREFIX_BYTES);
  td_frame_encode((td_frame){.message_bytes = (uint32_t)bytes, .id = ++session->last_id}, prefix);
  frames->size += TD_FRAME_PREFIX_BYTES + bytes;
}

static void add_frees(td_session *session, batch *frames) {
  td_releases *releases = &session->releases;
  Td__Unregister body = TD__UNREGISTER__INIT;
  body.n_handles = TD_MIN(releases->count, RELEASES_PER_FRAME);
  releases->count -= body.n_handles;
  body.handles = TD_END(*releases);
  Td__Request request = TD__REQUEST__INIT;
  request.call_case = TD__REQUEST__CALL_UNREGISTER;
  request.unregister = &body;
  add_quietly(session, frames, &request);
}

static void add_receipt(td_session *session, batch *frames) {
  td_loan *loan = session->releases.loans;
  session->releases.loans = loan->next;
  Td__Queue queue = td_queue_message((td_feed_queue){loan->device, loan->channel});
  Td__Receipt body = TD__RECEIPT__INIT;
  body.queue = &queue;
  body.request = loan->request;
  body.declines = loan->is_declined;
  Td__Request request = TD__REQUEST__INIT;
  request.call_case = TD__REQUEST__CALL_RECEIPT;
  request.receipt = &body;
  add_quietly(session, frames, &request);
  free(loan);
}

// Waits for the turn, and writes the batched requests and then parts[1] and on. parts[0] is for its own use.
static bool write_in_turn(td_session *session, struct iovec *parts, size_t count) {
  uint64_t turn = session->turns_taken++;
  while (session->turns_ended != turn) td_wait_on(&session->turn_ended, &session->lock, INFINITY);
  const td_releases *releases = &session->releases;
  batch frames;
  for (;; write_all(session, parts, 1)) {
    frames.size = 0;
    if (releases->count) add_frees(session, &frames);
    for (int i = 0; i < RECEIPTS_PER_WRITE && releases->loans; i++) add_receipt(session, &frames);
    parts[0] = (struct iovec){frames.bytes, frames.size};
    if (!releases->count && !releases->loans) break;
  }
  size_t first = frames.size ? 0 : 1;
  bool written = write_all(session, parts + first, count - first);
  session->turns_ended++;
  pthread_cond_broadcast(&session->turn_ended);
  return written;
}

// Needs the lock. Returns the slot that it has filled, or 0.
static uint8_t fill_slot(td_session *session, td_pieces *data, size_t *bytes) {
  // The ring comes as an event, and a thread that only sends would not see it.
  if (!session->ring.memory && !session->has_reader && td_session_read(session))
    pthread_cond_broadcast(&session->changed);
  uint8_t slot = td_session_wait_for_slot(session);
  if (!slot) return 0;
  pthread_mutex_unlock(&session->lock);
  *bytes = td_gather_pieces(data, td_ring_outgoing(&session->ring, slot), TD_RING_SLOT_BYTES);
  pthread_mutex_lock(&session->lock);
  return slot;
}

td_status td_session_check(const td_session *session, uint64_t connection) {
  return connection == session->restarts ? td_status_clone(session->lost) : td_server_lost("it restarted");
}

static td_status send_frames(td_session *session, uint64_t id, td_bytes message, td_pieces *data) {
  bool written = false;
  size_t left = td_pieces_bytes_left(data);
  do {
    uint8_t prefix[TD_FRAME_PREFIX_BYTES];
    struct iovec parts[3 + PIECES_PER_FRAME];
    size_t count = 1, payload = 0;
    parts[count++] = (struct iovec){prefix, sizeof prefix};
    if (message.size) parts[count++] = (struct iovec){(void *)message.data, message.size};
    uint8_t slot = left >= TD_RING_LEAST_BYTES && !session->tls ? fill_slot(session, data, &payload) : 0;
    while (!slot && td_pieces_are_left(data) && count < TD_COUNT(parts) && payload < TD_MAX_PAYLOAD_BYTES) {
      struct iovec piece = data->list.items[data->next];
      piece.iov_len = TD_MIN(piece.iov_len, TD_MAX_PAYLOAD_BYTES - payload);
      td_advance_pieces(data, piece.iov_len);
      payload += piece.iov_len;
      parts[count++] = piece;
    }
    td_frame_encode((td_frame){(uint32_t)message.size, (uint32_t)payload, id, slot}, prefix);
    written = write_in_turn(session, parts, count);
    message.size = 0;
    if (payload) session->data_sent += payload;
    left -= payload;
  } while (left && written);
  return written ? NULL : td_status_clone(session->lost);
}

td_status td_session_send(td_session *session, uint64_t connection, uint64_t id, td_bytes message, td_pieces *data) {
  pthread_mutex_lock(&session->lock);
  session->senders++;
  td_status status = td_session_check(session, connection);
  if (!status) status = send_frames(session, id, message, data);
  session->senders--;
  pthread_mutex_unlock(&session->lock);
  return status;
}

void td_session_send_releases(td_session *session) {
  write_in_turn(session, &(struct iovec){0}, 1);
}
