// The beginning and end of a connection, and the flush that ends each turn of the loop.
#include <stdlib.h>

#include "server/net/connection.h"
#include "server/net/input.h"
#include "server/net/mailbox.h"
#include "server/net/output.h"

static void on_written(uv_write_t *write, int result) {
  td_connection *connection = TD_CONTAINER(write, td_connection, write);
  td_connection_empty(connection, &connection->writing);
  if (connection->is_closing) return;
  if (result < 0) td_connection_close(connection, NULL);
  td_connection_mark_unflushed(connection);
}

static void on_closed(uv_handle_t *handle) {
  td_connection *connection = (td_connection *)handle;
  td_status reason = connection->close_reason;
  if (connection->is_resting) DL_DELETE2(connection->group->resting, connection, prev_resting, next_resting);
  if (connection->group->overdrawn == connection) connection->group->overdrawn = NULL;
  free(connection->unparsed.data);
  free(connection->message.data);
  free(connection->output.data);
  free(connection->writing.data);
  free(connection->unsealed.data);
  td_connection_destroy_mailbox(connection);
  SSL_free(connection->tls);
  if (connection->account) td_memory_refund(connection->account, TD_RECORDS, connection->charged_bytes);
  connection->group->on_closed(connection, reason);
  td_status_free(reason);
}

static void flush(td_connection *connection) {
  if (connection->is_closing) {
    uv_close(&connection->socket.handle, on_closed);
    return;
  }
  if (connection->has_had_turn || connection->is_paused) {
    connection->has_had_turn = false;
    connection->is_paused &= td_connection_queued_bytes(connection) != 0;
    td_connection_update_reading(connection);
  }
  td_connection_watch_mailbox(connection);  // A request often follows an answer.
  if (connection->writing.size) return;
  if (connection->output.size) {
    td_byte_buffer rest = connection->output;
    connection->output = connection->writing;
    connection->writing = rest;
    uv_buf_t part = {rest.data, rest.size};
    connection->mailbox.socket_bytes_sent += rest.size;
    if (uv_write(&connection->write, &connection->socket.stream, &part, 1, on_written) < 0) {
      td_connection_close(connection, NULL);
    }
    return;
  }
  td_connection_offer_mailbox(connection);
  connection->group->on_drained(connection);
}

bool td_connections_flush(td_connections *group) {
  bool was_active = group->has_read || group->unflushed || group->resting;
  group->has_read = false;
  while (group->unflushed) {
    td_connection *connection = group->unflushed;
    // While it is still listed, since a failure lists it.
    td_connection_write_queued(connection);
    DL_DELETE(group->unflushed, connection);
    connection->prev = NULL;
    flush(connection);
  }
  return was_active;
}

void td_connection_accept(td_connection *connection, td_connections *group, uv_stream_t *listener, td_peer *peer) {
  td_socket *socket = &connection->socket;
  connection->group = group;
  if (!td_socket_accept(socket, listener, peer) || !td_connection_start_reading(connection)) {
    td_connection_close(connection, NULL);
  }
  connection->may_be_plain = !peer->is_remote;
}
