// Frames over a socket, with bounded buffers in both directions.
#pragma once

#include "core/base/arena.h"
#include "core/wire/frame.h"
#include "core/wire/mailbox.h"
#include "core/wire/tls.h"
#include "proto/service.pb-c.h"
#include "server/base/memory.h"
#include "server/base/table.h"
#include "server/net/listener.h"

typedef struct td_connection td_connection;

// What all connections share.
typedef struct td_connections {
  void (*on_message)(td_connection *connection, uint64_t id, td_bytes message);
  // Payloads come in pieces of any size.
  void (*on_payload)(td_connection *connection, uint64_t id, td_bytes piece);
  // All that was sent has been handed to the system, or the ring has a free slot.
  void (*on_drained)(td_connection *connection);
  // It has rested, and its new turn begins.
  void (*on_rested)(td_connection *connection);
  // The last call. `reason` is NULL if the peer simply left.
  void (*on_closed)(td_connection *connection, td_status reason);

  SSL_CTX *tls;  // NULL unless the server listens on TCP.
  td_connection *unflushed, *resting;
  td_connection *watched;  // Those whose mailbox is open, or has mail.
  size_t mailbox_count;
  td_connection *overdrawn;  // The one that gathers a long message for which its user has no room.
  uint64_t round;            // Each connection has one turn in it.
  bool has_read;             // Since the last flush.
  char input[256 << 10], decrypted[TD_TLS_RECORD_BYTES], mail[TD_BOX_BYTES];
} td_connections;

typedef struct td_byte_buffer {
  char *data;
  size_t size, capacity;
} td_byte_buffer;

struct td_connection {
  td_socket socket;
  td_connections *group;
  // NULL until the owner knows the user. Until then only little may be sent, and afterwards the buffers are charged.
  td_memory *account;
  size_t stranger_bytes;
  bool may_be_plain;  // Otherwise the peer must begin with TLS. On TCP it always may.
  bool has_begun;
  SSL *tls;
  bool has_proved, leaves_tls;  // Set by the owner: a Challenge is answered; TLS ends after what is queued.
  td_byte_buffer unsealed;      // With TLS, frames wait here to be encrypted together.
  bool takes_ring;              // Set by the owner, and cleared once it has been offered.
  uint8_t ring_slots;           // Set by the owner.
  bool pins_ring;               // Likewise: a device may ask for its file.
  struct td_connection_ring *ring;
  unsigned slots_read, messages_read;  // In the present read.
  size_t charged_bytes;

  bool takes_mailbox;  // Set by the owner, and cleared once it has been passed.
  td_mailbox mailbox;
  uint64_t messages_ever, mail_round;
  td_connection *prev_watched, *next_watched;

  uint8_t prefix[TD_FRAME_PREFIX_BYTES];
  enum { TD_READING_PREFIX, TD_READING_MESSAGE, TD_READING_PAYLOAD } reading;
  size_t prefix_bytes;
  td_frame frame;          // Its payload_bytes counts down.
  td_byte_buffer message;  // If it came in pieces.

  uint64_t round, spent_ns;  // Of its last turn.
  bool is_resting;           // Its time is up until the next round.
  td_byte_buffer unparsed;   // What had been read by then.
  td_connection *prev_resting, *next_resting;

  td_byte_buffer output, writing;
  uv_write_t write;
  // It is not read while it has too much output, while the owner holds it, or once it has had its turn.
  bool is_paused, is_held, has_had_turn, has_peer_left, is_closing;
  td_status close_reason;
  td_connection *prev, *next;  // In `unflushed`, if `prev` is set.
};

// A Response with the member `field`, which is numbered `CASE`.
#define TD_RESPONSE(CASE, field, body)                                                                         \
  (&(Td__Response){PROTOBUF_C_MESSAGE_INIT(&td__response__descriptor), .body_case = TD__RESPONSE__BODY_##CASE, \
                   .field = (body)})

// `connection` is zeroed. Whatever happens, on_closed follows.
void td_connection_accept(td_connection *connection, td_connections *group, uv_stream_t *listener, td_peer *peer);
// Queues a frame. `message` may be NULL.
void td_connection_send(td_connection *connection, uint64_t id, const ProtobufCMessage *message, td_bytes payload);
void td_connection_send_error(td_connection *connection, uint64_t id, td_status error);
// Sends a payload that lies in the ring.
void td_connection_send_slot(td_connection *connection, uint64_t id, uint8_t slot, size_t bytes);
// Sends a frame at once, with one or two descriptors. Nothing may be queued. False if the socket does not take it now.
bool td_connection_pass(td_connection *connection, const ProtobufCMessage *message, const int *descriptors,
                        size_t count);
size_t td_connection_queued_bytes(const td_connection *connection);
// While it is held, nothing is read beyond what has been already.
void td_connection_hold(td_connection *connection, bool is_held);
// Takes `reason`, and tells it to the peer. No more is read or sent, and on_closed comes later.
void td_connection_close(td_connection *connection, td_status reason);

// Counts time that the loop has worked for the connection, which may set `is_resting`.
void td_connection_spend(td_connection *connection, uint64_t nanoseconds);
// Lets those that rest go on, and reads the mailboxes.
void td_connections_begin_round(td_connections *group);
// Before the loop sleeps. False if it may not, as mail has come.
bool td_connections_close_mailboxes(td_connections *group);

// Writes what has been queued. Returns whether anything was read or queued since the last time.
bool td_connections_flush(td_connections *group);
