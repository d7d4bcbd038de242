// Inside a connection: the life of its mailbox.
#pragma once

#include "server/net/connection.h"

// Passes one to a client that takes it and has made many requests. Nothing may be queued.
void td_connection_offer_mailbox(td_connection *connection);
// Opens it, and has the loop look at it, unless the connection is not being read.
void td_connection_watch_mailbox(td_connection *connection);
void td_connection_unwatch_mailbox(td_connection *connection);
void td_connection_destroy_mailbox(td_connection *connection);

static inline bool td_connection_wants_input(const td_connection *connection) {
  return !connection->is_closing && !connection->is_paused && !connection->is_held && !connection->is_resting;
}
