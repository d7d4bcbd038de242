#include "server/net/output.h"

#include <stdlib.h>
#include <string.h>

enum {
  // Output that waits for a peer. Above the first no more requests are read. Those that have been read can still
  // bring it to the second, and then the peer is dropped.
  PAUSE_BYTES = 8 << 20,
  DROP_BYTES = 256 << 20,
  // The same two for a user who has no memory to spare.
  SHORT_PAUSE_BYTES = 64 << 10,
  SHORT_DROP_BYTES = 2 << 20,
  // About what OpenSSL holds for a connection.
  TLS_BYTES = 128 << 10,
  // A payload of this size goes to the socket at once, which saves copying it.
  DIRECT_BYTES = 32 << 10,
};

// ---- Buffers ----

void td_connection_recharge(td_connection *connection) {
  if (!connection->account) return;
  td_memory_refund(connection->account, TD_RECORDS, connection->charged_bytes);
  connection->charged_bytes = connection->message.capacity + connection->unsealed.capacity +
                              connection->output.capacity + connection->writing.capacity +
                              connection->unparsed.capacity + (connection->tls ? TLS_BYTES : 0);
  td_memory_charge(connection->account, TD_RECORDS, connection->charged_bytes);
}

// Makes the buffer longer and returns the new part, or closes the connection and returns NULL.
static char *extend(td_connection *connection, td_byte_buffer *buffer, size_t bytes) {
  if (!buffer->data || bytes > buffer->capacity - buffer->size) {
    size_t capacity = TD_MAX(buffer->size + bytes, 2 * buffer->capacity + 256);
    char *data = realloc(buffer->data, capacity);
    if (!data) {
      td_connection_close(connection, td_out_of_memory());
      return NULL;
    }
    *buffer = (td_byte_buffer){data, buffer->size, capacity};
    td_connection_recharge(connection);
  }
  buffer->size += bytes;
  return buffer->data + buffer->size - bytes;
}

void td_connection_append(td_connection *connection, td_byte_buffer *buffer, td_bytes bytes) {
  char *place = bytes.size ? extend(connection, buffer, bytes.size) : NULL;
  if (place) memcpy(place, bytes.data, bytes.size);
}

void td_connection_empty(td_connection *connection, td_byte_buffer *buffer) {
  buffer->size = 0;
  if (buffer->capacity <= TD_KEPT_BUFFER_BYTES) return;
  free(buffer->data);
  *buffer = (td_byte_buffer){0};
  td_connection_recharge(connection);
}

void td_connection_mark_unflushed(td_connection *connection) {
  if (!connection->prev) DL_APPEND(connection->group->unflushed, connection);
}

// ---- Writing ----

size_t td_connection_queued_bytes(const td_connection *connection) {
  return connection->unsealed.size + connection->output.size + connection->writing.size;
}

// Writes as much of the output and then of `payload` as the socket takes now, and leaves the rest in the output.
static void write_some(td_connection *connection, td_bytes payload) {
  td_byte_buffer *output = &connection->output;
  struct iovec mail[] = {{output->data, output->size}, {(void *)payload.data, payload.size}};
  if (td_mailbox_put(&connection->mailbox, mail, TD_COUNT(mail))) {
    td_connection_empty(connection, output);
    return;
  }
  uv_buf_t parts[] = {{output->data, output->size}, {(char *)payload.data, payload.size}};
  int result = uv_try_write(&connection->socket.stream, parts, payload.size ? 2 : 1);
  size_t written = (size_t)TD_MAX(result, 0);
  connection->mailbox.socket_bytes_sent += written;
  if (written < output->size) {
    output->size -= written;
    memmove(output->data, output->data + written, output->size);
  } else {
    if (payload.size) td_bytes_take(&payload, written - output->size);
    td_connection_empty(connection, output);
  }
  td_connection_append(connection, output, payload);
}

static void seal_some(td_connection *connection, td_bytes plain) {
  do {
    td_bytes record = td_bytes_take(&plain, SSL_is_init_finished(connection->tls) ? TD_TLS_RECORD_BYTES : 0);
    td_status status = td_tls_write(connection->tls, record);
    size_t bytes = td_tls_outgoing_bytes(connection->tls);
    char *place = bytes ? extend(connection, &connection->output, bytes) : NULL;
    if (place) td_tls_give_out(connection->tls, place, bytes);
    if (status) td_connection_close(connection, status);
    if (!place || status || !record.size) return;
  } while (plain.size);
}

// Encrypts the frames that wait, and then `payload`, into the output.
static void seal(td_connection *connection, td_bytes payload) {
  // A failure on the way queues a last word, which must not move these bytes.
  td_byte_buffer frames = connection->unsealed;
  connection->unsealed = (td_byte_buffer){0};
  seal_some(connection, (td_bytes){frames.data, frames.size});
  if (payload.size) seal_some(connection, payload);
  free(connection->unsealed.data);
  connection->unsealed = frames;
  td_connection_empty(connection, &connection->unsealed);
}

void td_connection_write_queued(td_connection *connection) {
  if (connection->tls) seal(connection, (td_bytes){0});
  if (connection->tls && connection->leaves_tls) {
    SSL_free(connection->tls);
    connection->tls = NULL;
    td_connection_recharge(connection);
  }
  if (connection->output.size && !connection->writing.size) write_some(connection, (td_bytes){0});
}

static void queue_frame(td_connection *connection, td_frame frame, const ProtobufCMessage *message, td_bytes payload) {
  td_byte_buffer *queue = connection->tls ? &connection->unsealed : &connection->output;
  frame.message_bytes = message ? (uint32_t)protobuf_c_message_get_packed_size(message) : 0;
  uint8_t *place = (uint8_t *)extend(connection, queue, TD_FRAME_PREFIX_BYTES + frame.message_bytes);
  if (!place) return;
  td_frame_encode(frame, place);
  if (message) protobuf_c_message_pack(message, place + TD_FRAME_PREFIX_BYTES);
  if (frame.payload_bytes >= DIRECT_BYTES && connection->tls) {
    seal(connection, payload);
  } else if (frame.payload_bytes >= DIRECT_BYTES && !connection->writing.size) {
    write_some(connection, payload);
  } else {
    td_connection_append(connection, queue, payload);
  }
  td_connection_mark_unflushed(connection);
}

static void send_frame(td_connection *connection, td_frame frame, const ProtobufCMessage *message, td_bytes payload) {
  if (connection->is_closing) return;
  queue_frame(connection, frame, message, payload);
  size_t queued = td_connection_queued_bytes(connection);
  if (queued <= SHORT_PAUSE_BYTES) return;
  td_status no_room = connection->account ? td_memory_check_records(connection->account, 0, "output") : NULL;
  if (queued > (no_room ? SHORT_PAUSE_BYTES : PAUSE_BYTES) && !connection->is_paused) {
    connection->is_paused = true;
    uv_read_stop(&connection->socket.stream);
  }
  if (queued > (no_room ? SHORT_DROP_BYTES : DROP_BYTES)) {
    td_connection_close(connection, td_error(TD_RESOURCE_EXHAUSTED, "%zu bytes of responses are unread", queued));
  }
  td_status_free(no_room);
}

void td_connection_send(td_connection *connection, uint64_t id, const ProtobufCMessage *message, td_bytes payload) {
  send_frame(connection, (td_frame){.payload_bytes = (uint32_t)payload.size, .id = id}, message, payload);
}

void td_connection_send_slot(td_connection *connection, uint64_t id, uint8_t slot, size_t bytes) {
  send_frame(connection, (td_frame){0, (uint32_t)bytes, id, slot}, NULL, (td_bytes){0});
}

bool td_connection_pass(td_connection *connection, const ProtobufCMessage *message, const int *descriptors,
                        size_t count) {
  td_byte_buffer *output = &connection->output;
  queue_frame(connection, (td_frame){0}, message, (td_bytes){0});
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int[2]))] = {0};
  // They ride on the first byte.
  struct msghdr passing = {.msg_iov = &(struct iovec){output->data, 1},
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = CMSG_SPACE(count * sizeof(int))};
  struct cmsghdr *header = CMSG_FIRSTHDR(&passing);
  *header = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(header), descriptors, count * sizeof(int));
  if (connection->is_closing) return false;
  bool is_passed = sendmsg(td_socket_descriptor(&connection->socket), &passing, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
  connection->mailbox.socket_bytes_sent += is_passed;
  output->size = is_passed ? output->size - 1 : 0;
  memmove(output->data, output->data + 1, output->size);
  return is_passed;
}

static Td__Error error_message(td_status error) {
  Td__Error message = TD__ERROR__INIT;
  message.code = (int32_t)td_status_code(error);
  message.message = (char *)td_status_message(error);
  return message;
}

void td_connection_send_error(td_connection *connection, uint64_t id, td_status error) {
  Td__Error body = error_message(error);
  Td__Response response = TD__RESPONSE__INIT;
  response.error = &body;
  td_connection_send(connection, id, &response.base, (td_bytes){0});
}

void td_connection_close(td_connection *connection, td_status reason) {
  if (connection->is_closing) {
    td_status_free(reason);
    return;
  }
  // Each such visit tests one guess, so it belongs in the log.
  if (!reason && connection->has_proved && !connection->account) {
    reason = td_error(TD_UNAUTHENTICATED, "the peer left after its Challenge, so its token is wrong");
  }
  connection->is_closing = true;
  connection->close_reason = reason;
  uv_read_stop(&connection->socket.stream);
  td_connection_mark_unflushed(connection);
  if (!reason) return;
  Td__Error error = error_message(reason);
  Td__Response last_word = TD__RESPONSE__INIT;
  last_word.error = &error;
  queue_frame(connection, (td_frame){0}, &last_word.base, (td_bytes){0});
}
