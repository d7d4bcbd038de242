#include "server/net/input.h"

#include <stdlib.h>
#include <string.h>

#include "server/net/mailbox.h"
#include "server/net/output.h"
#include "server/net/ring.h"

enum {
  // A handshake and a Hello fit many times over.
  STRANGER_BYTES = 32 << 10,
  // One read takes this much besides the payload that is coming, and one that brings this many requests is the last
  // until the other clients have had theirs.
  TURN_BYTES = 16 << 10,
  TURN_MESSAGES = 16,
  // A short request can be long work, so a turn also ends with the one that brings it to this.
  TURN_NS = 1000000,
  // A mailbox that stays empty for so many rounds is closed, as each open one adds to every round.
  IDLE_ROUNDS = 1000,
};

// ---- Frames ----

static void read_slot(td_connection *connection) {
  td_frame frame = connection->frame;
  connection->reading = TD_READING_PREFIX;
  td_connection_ring *ring = connection->ring;
  uint8_t slots = ring ? ring->shared.slots : 0;
  // Slots are freed only once they are read, so one read from the socket cannot name more than there are.
  if (!ring || frame.slot > slots || ring->holds[frame.slot] || ++connection->slots_read > slots) {
    td_connection_close(connection, td_invalid("malformed frame: it names a slot that the client does not have"));
    return;
  }
  td_connection_hold_slot(connection, ring->slot_being_read = frame.slot);
  connection->group->on_payload(connection, frame.id,
                                (td_bytes){td_ring_incoming(&ring->shared, frame.slot), frame.payload_bytes});
  ring->slot_being_read = 0;
  td_connection_release_slot(connection, frame.slot);
}

// One at a time may go past the limit, so that a user whose handles fill its memory can still free or use many at once.
static td_status check_gathered(td_connection *connection) {
  td_connections *group = connection->group;
  if (connection->message.size <= TD_KEPT_BUFFER_BYTES || group->overdrawn == connection) return NULL;
  td_status no_room = td_memory_check_records(connection->account, 0, "a message");
  if (!no_room || group->overdrawn) return no_room;
  td_status_free(no_room);
  group->overdrawn = connection;
  return NULL;
}

static void read_message(td_connection *connection, td_bytes *input) {
  td_bytes message = td_bytes_take(input, connection->frame.message_bytes - connection->message.size);
  if (message.size < connection->frame.message_bytes) {
    td_connection_append(connection, &connection->message, message);
    message = (td_bytes){connection->message.data, connection->message.size};
    td_status no_room = check_gathered(connection);
    if (no_room) td_connection_close(connection, no_room);
    if (no_room || message.size < connection->frame.message_bytes) return;
  }
  connection->reading = connection->frame.payload_bytes ? TD_READING_PAYLOAD : TD_READING_PREFIX;
  connection->messages_read++;
  connection->messages_ever++;
  connection->group->on_message(connection, connection->frame.id, message);
  td_connection_empty(connection, &connection->message);
  if (connection->group->overdrawn == connection) connection->group->overdrawn = NULL;
}

// True once it is whole.
static bool gather_prefix(td_connection *connection, td_bytes *input) {
  td_bytes piece = td_bytes_take(input, TD_FRAME_PREFIX_BYTES - connection->prefix_bytes);
  memcpy(connection->prefix + connection->prefix_bytes, piece.data, piece.size);
  connection->prefix_bytes = (connection->prefix_bytes + piece.size) % TD_FRAME_PREFIX_BYTES;
  return !connection->prefix_bytes;
}

static void read_prefix(td_connection *connection, td_bytes *input) {
  if (!gather_prefix(connection, input)) return;
  td_status status = td_frame_decode(connection->prefix, &connection->frame);
  if (!status && !connection->account && connection->frame.message_bytes > TD_MAX_HELLO_BYTES) {
    status = td_invalid("malformed frame: the first message is over the limit of %d bytes", TD_MAX_HELLO_BYTES);
  }
  if (status) {
    td_connection_close(connection, status);
  } else if (td_frame_continues(connection->frame)) {
    connection->reading = TD_READING_PAYLOAD;
  } else {
    connection->reading = TD_READING_MESSAGE;
    read_message(connection, input);
  }
}

static void read_payload(td_connection *connection, td_bytes *input) {
  td_bytes piece = td_bytes_take(input, connection->frame.payload_bytes);
  connection->frame.payload_bytes -= piece.size;
  if (!connection->frame.payload_bytes) connection->reading = TD_READING_PREFIX;
  connection->group->on_payload(connection, connection->frame.id, piece);
}

static void read_frames(td_connection *connection, td_bytes input) {
  while (!connection->is_closing && input.size) {
    if (connection->is_resting) {
      td_connection_append(connection, &connection->unparsed, input);
      return;
    }
    switch (connection->reading) {
    case TD_READING_PREFIX: read_prefix(connection, &input); break;
    case TD_READING_MESSAGE: read_message(connection, &input); break;
    case TD_READING_PAYLOAD: read_payload(connection, &input); break;
    }
    if (connection->reading == TD_READING_PAYLOAD && connection->frame.slot && !connection->is_closing) {
      read_slot(connection);
    }
  }
}

static td_status read_records(td_connection *connection, td_bytes input) {
  char *plain = connection->group->decrypted;
  while (!connection->is_closing && input.size) {
    if (!connection->account && connection->stranger_bytes > STRANGER_BYTES) {
      return td_error(TD_RESOURCE_EXHAUSTED, "over %d bytes came before Hello", STRANGER_BYTES);
    }
    td_bytes piece = td_bytes_take(&input, TD_TLS_RECORD_BYTES);
    connection->stranger_bytes += piece.size;
    TD_TRY(td_tls_take_in(connection->tls, piece));
    for (size_t got = 1; got && !connection->is_closing;) {
      TD_TRY(td_tls_read(connection->tls, plain, sizeof connection->group->decrypted, &got));
      read_frames(connection, (td_bytes){plain, got});
    }
  }
  if (td_tls_outgoing_bytes(connection->tls)) td_connection_mark_unflushed(connection);
  return NULL;
}

// A TLS handshake record begins with 22 and the version 3.1 or later, which as a frame would be too long a Hello.
static td_status begin(td_connection *connection) {
  uint8_t start[TD_FRAME_PREFIX_BYTES];
  memcpy(start, connection->prefix, sizeof start);
  connection->has_begun = true;
  if (connection->socket.handle.type != UV_TCP || start[0] != 22 || start[1] != 3 || !start[2]) {
    if (!connection->may_be_plain) return td_error(TD_UNAUTHENTICATED, "a connection from another host must use TLS");
    read_frames(connection, (td_bytes){start, sizeof start});
    return NULL;
  }
  SSL *tls = NULL;
  td_status status = td_tls_create(connection->group->tls, &tls);
  if (status) {
    SSL_free(tls);
    return status;
  }
  SSL_set_accept_state(connection->tls = tls);
  return read_records(connection, (td_bytes){start, sizeof start});
}

static size_t turn_bytes(const td_connection *connection) {
  return TURN_BYTES + (connection->reading == TD_READING_PREFIX ? 0 : connection->frame.payload_bytes);
}

static void read_mail(td_connection *connection, size_t bytes) {
  if (!bytes) return;
  connection->group->has_read = true;
  connection->slots_read = 0;
  td_mailbox_take(&connection->mailbox, connection->group->mail, bytes);
  read_frames(connection, (td_bytes){connection->group->mail, bytes});
}

static void read_mailboxes(td_connections *group) {
  td_connection *connection = NULL, *next = NULL;
  DL_FOREACH_SAFE2(group->watched, connection, next, next_watched) {
    size_t waiting = td_mailbox_waiting(&connection->mailbox);
    if (!td_connection_wants_input(connection) || (!waiting && group->round - connection->mail_round > IDLE_ROUNDS)) {
      td_connection_unwatch_mailbox(connection);
      read_mail(connection, td_mailbox_close(&connection->mailbox));
    } else if (waiting) {
      read_mail(connection, TD_MIN(waiting, turn_bytes(connection)));
      td_connection_watch_mailbox(connection);
    }
  }
}

static void lend_input(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  (void)suggested;
  td_connection *connection = (td_connection *)handle;
  *buffer = uv_buf_init(connection->group->input, TD_MIN(turn_bytes(connection), sizeof connection->group->input));
}

static td_status read_input(td_connection *connection, td_bytes input) {
  if (!connection->has_begun && gather_prefix(connection, &input)) TD_TRY(begin(connection));
  if (connection->tls) return read_records(connection, input);
  read_frames(connection, input);
  return NULL;
}

static void on_read(uv_stream_t *stream, ssize_t bytes, const uv_buf_t *buffer) {
  td_connection *connection = (td_connection *)stream;
  connection->group->has_read = true;
  if (bytes) read_mail(connection, td_mailbox_waiting(&connection->mailbox));
  connection->slots_read = connection->messages_read = 0;
  td_status status = bytes > 0 ? read_input(connection, (td_bytes){buffer->base, (size_t)bytes}) : NULL;
  if (bytes == UV_ETIMEDOUT || bytes == UV_EHOSTUNREACH || bytes == UV_ENETUNREACH) status = td_peer_vanished();
  // Its last mail may yet have to be read.
  connection->has_peer_left = bytes < 0;
  if (status || (bytes < 0 && !connection->is_resting)) td_connection_close(connection, status);
  if (bytes > 0) connection->mailbox.socket_bytes_read += (uint64_t)bytes;
  td_connection_watch_mailbox(connection);
  // After a read that fills the buffer, libuv reads again.
  if (connection->messages_read >= TURN_MESSAGES && (size_t)bytes == buffer->len) {
    connection->has_had_turn = true;
    uv_read_stop(stream);
    td_connection_mark_unflushed(connection);
  }
}

bool td_connection_start_reading(td_connection *connection) {
  return uv_read_start(&connection->socket.stream, lend_input, on_read) == 0;
}

void td_connection_update_reading(td_connection *connection) {
  if (!td_connection_wants_input(connection) || connection->has_had_turn) {
    uv_read_stop(&connection->socket.stream);
  } else {
    td_connection_start_reading(connection);
  }
}

void td_connection_hold(td_connection *connection, bool is_held) {
  connection->is_held = is_held;
  td_connection_update_reading(connection);
}

// ---- Turns ----

void td_connection_spend(td_connection *connection, uint64_t nanoseconds) {
  td_connections *group = connection->group;
  connection->spent_ns = nanoseconds + (connection->round == group->round ? connection->spent_ns : 0);
  connection->round = group->round;
  if (connection->spent_ns < TURN_NS || connection->is_resting || connection->is_closing) return;
  connection->is_resting = true;
  DL_APPEND2(group->resting, connection, prev_resting, next_resting);
  td_connection_update_reading(connection);
}

void td_connections_begin_round(td_connections *group) {
  td_connection *rested = group->resting, *connection = NULL, *next = NULL;
  group->resting = NULL;
  group->round++;
  DL_FOREACH_SAFE2(rested, connection, next, next_resting) {
    // A round may begin before the others' sockets have been read, so one that had a long turn sits this one out.
    if (connection->spent_ns >= 4 * TURN_NS && !connection->is_closing) {
      connection->spent_ns = 0;
      DL_APPEND2(group->resting, connection, prev_resting, next_resting);
      continue;
    }
    connection->is_resting = false;
    if (connection->is_closing) continue;
    group->on_rested(connection);
    if (connection->is_resting) continue;
    td_byte_buffer input = connection->unparsed;
    connection->unparsed = (td_byte_buffer){0};
    read_frames(connection, (td_bytes){input.data, input.size});
    free(input.data);
    td_connection_recharge(connection);
    if (connection->has_peer_left && !connection->is_resting) td_connection_close(connection, NULL);
    td_connection_update_reading(connection);
  }
  read_mailboxes(group);
}
