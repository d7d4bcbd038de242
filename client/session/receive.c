#include "client/session/receive.h"

#include <stdlib.h>
#include <string.h>

#include "client/session/future.h"
#include "client/session/infeeds.h"
#include "client/session/socket.h"
#include "core/base/message.h"
#include "core/base/nibbles.h"
#include "core/wire/frame.h"

// A piece of at least DIRECT_BYTES is read straight to its place.
enum { INBOX_BYTES = 64 << 10, DIRECT_BYTES = 16 << 10 };

static td_status bad_answer(const char *how) {
  return td_error(TD_UNAVAILABLE, "the peer does not speak tensord's protocol: %s", how);
}

static td_status error_of(const Td__Error *error) {
  bool known = error->code > TD_OK && error->code <= TD_UNAUTHENTICATED;
  return td_error(known ? (td_code)error->code : TD_UNKNOWN, "%s", error->message);
}

static bool wants_data(const td_future *future) {
  return td_pieces_are_left(&future->pieces);
}

static void unpack_arrays(td_future *future) {
  size_t count = 0;
  const td_shape **leaves = td_list_leaves(&future->arena, &future->placed.shape, &count);
  for (size_t i = 0; i < count; i++) td_to_literal_form(leaves[i], future->placed.leaves[i]);
}

static td_status deliver(void *context) {
  td_future *future = context;
  if (future->placed.leaves) unpack_arrays(future);
  return future->type->deliver ? future->type->deliver(future) : NULL;
}

static void finish_if_whole(td_future *future) {
  if (!wants_data(future)) td_future_finish(future, td_arena_guard(&future->arena, deliver, future));
}

typedef struct message_job {
  td_session *session;
  td_future *future;
  td_arena *arena;
  td_bytes bytes;
} message_job;

static td_status unpack(const message_job *job, Td__Response **response) {
  ProtobufCMessage *message = NULL;
  td_status status = td_message_unpack(job->arena, &td__response__descriptor, job->bytes, &message);
  if (status) {
    td_status_free(status);
    return bad_answer("a response is malformed");
  }
  *response = (Td__Response *)message;
  return (*response)->error ? error_of((*response)->error) : NULL;
}

static td_status accept_response(void *context) {
  message_job *job = context;
  td_future *future = job->future;
  bool second = future->response != NULL;
  TD_TRY(unpack(job, &future->response));
  if (second || future->response->body_case != future->type->body) return bad_answer("a response fits no request");
  if (future->type->place_data) TD_TRY(future->type->place_data(future));
  size_t bytes = td_pieces_bytes_left(&future->pieces);
  return bytes == future->response->data_bytes ? NULL : bad_answer("a response has the wrong amount of data");
}

static td_status accept_event(void *context) {
  message_job *job = context;
  Td__Response *event = NULL;
  TD_TRY(unpack(job, &event));
  return td_handle_feed_event(job->session, event, job->arena);
}

static td_status handle_message(td_session *session, uint64_t id, td_bytes bytes) {
  if (id == 0) {
    td_arena arena = {0};
    td_status status = td_arena_guard(&arena, accept_event, &(message_job){session, NULL, &arena, bytes});
    td_arena_free(&arena);
    return status;
  }
  td_future *future = td_future_find(session, id);
  if (!future) return NULL;
  message_job job = {session, future, &future->arena, bytes};
  td_status status = td_arena_guard(&future->arena, accept_response, &job);
  if (status) {
    td_future_finish(future, status);
  } else {
    finish_if_whole(future);
  }
  return NULL;
}

// Where the payload that is being read goes next. NULL if nobody wants it any more.
static td_future *payload_target(td_session *session, struct iovec *place) {
  td_future *future = session->inbox.payload_left ? td_future_find(session, session->inbox.payload_id) : NULL;
  if (!future || !wants_data(future)) return NULL;
  *place = future->pieces.list.items[future->pieces.next];
  place->iov_len = TD_MIN(place->iov_len, session->inbox.payload_left);
  return future;
}

static void count_payload(td_session *session, td_future *future, size_t bytes) {
  session->inbox.payload_left -= bytes;
  session->data_received += bytes;
  if (!future) return;
  td_advance_pieces(&future->pieces, bytes);
  finish_if_whole(future);
}

// Returns how many of the bytes it has used.
static size_t take_payload(td_session *session, const uint8_t *data, size_t held) {
  struct iovec place = {NULL, session->inbox.payload_left};
  td_future *future = payload_target(session, &place);
  size_t bytes = TD_MIN(held, place.iov_len);
  if (future) memcpy(place.iov_base, data, bytes);
  count_payload(session, future, bytes);
  return bytes;
}

static td_status take_slot(td_session *session, uint8_t slot) {
  if (slot > session->ring.slots) return bad_answer("a frame names a slot that was not passed");
  const uint8_t *data = td_ring_incoming(&session->ring, slot);
  while (session->inbox.payload_left) data += take_payload(session, data, session->inbox.payload_left);
  td_ring_free_incoming(&session->ring, slot);
  return NULL;
}

// Handles all that is whole in the inbox, and says how many bytes the inbox must hold to get further.
static td_status handle_inbox(td_session *session, size_t *needed) {
  td_inbox *inbox = &session->inbox;
  for (size_t held = 0; (held = inbox->end - inbox->start) > 0;) {
    const uint8_t *at = inbox->bytes + inbox->start;
    if (inbox->payload_left) {
      inbox->start += take_payload(session, at, held);
      continue;
    }
    if (held < TD_FRAME_PREFIX_BYTES) break;
    td_frame frame;
    td_status status = td_frame_decode(at, &frame);
    if (status) {
      td_status_free(status);
      return bad_answer("a frame is too large");
    }
    *needed = TD_FRAME_PREFIX_BYTES + frame.message_bytes;
    if (held < *needed) break;
    if (!td_frame_continues(frame)) {
      TD_TRY(handle_message(session, frame.id, (td_bytes){at + TD_FRAME_PREFIX_BYTES, frame.message_bytes}));
    }
    inbox->start += *needed;
    inbox->payload_id = frame.id;
    inbox->payload_left = frame.payload_bytes;
    if (frame.slot) TD_TRY(take_slot(session, frame.slot));
  }
  return NULL;
}

static td_status make_room(td_inbox *inbox, size_t needed) {
  inbox->end -= inbox->start;
  if (inbox->start) memmove(inbox->bytes, inbox->bytes + inbox->start, inbox->end);
  inbox->start = 0;
  if (needed <= inbox->capacity) return NULL;
  uint8_t *larger = realloc(inbox->bytes, needed);
  if (!larger) return td_out_of_memory();
  inbox->bytes = larger;
  inbox->capacity = needed;
  return NULL;
}

// The mailbox is closed while the socket is read, or else mail could come just before the socket's bytes and be passed.
static td_status read_plain(td_session *session, struct iovec place, size_t *got) {
  td_mailbox *mailbox = &session->mailbox;
  size_t waiting = td_mailbox_waiting(mailbox);
  if (!waiting) waiting = td_mailbox_close(mailbox);
  if (waiting) {
    td_mailbox_take(mailbox, place.iov_base, *got = TD_MIN(waiting, place.iov_len));
  } else {
    TD_TRY(td_socket_read(session->socket, &session->ring, mailbox, place, got));
    mailbox->socket_bytes_read += *got;
  }
  td_mailbox_open(mailbox);
  return NULL;
}

static td_status read_once(td_session *session, bool *any) {
  td_inbox *inbox = &session->inbox;
  TD_TRY(make_room(inbox, INBOX_BYTES));
  struct iovec place = {0};
  td_future *future = payload_target(session, &place);
  bool direct = future && place.iov_len >= DIRECT_BYTES;
  if (!direct) place = (struct iovec){inbox->bytes + inbox->end, inbox->capacity - inbox->end};
  size_t got = 0;
  TD_TRY(session->tls ? td_session_tls_read(session->tls, place, &got) : read_plain(session, place, &got));
  if (!got) return NULL;
  *any = true;
  if (direct) {
    count_payload(session, future, got);
    return NULL;
  }
  inbox->end += got;
  size_t needed = 0;
  TD_TRY(handle_inbox(session, &needed));
  return make_room(inbox, needed);
}

bool td_session_read(td_session *session) {
  bool any = false;
  td_status status = session->lost ? NULL : read_once(session, &any);
  while (any && !status && session->tls && td_session_tls_has_unread(session->tls)) status = read_once(session, &any);
  if (status) td_session_lose(session, status);
  return any;
}
