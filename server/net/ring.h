// A connection's ring of shared memory, as the server uses it.
#pragma once

#include "core/wire/ring.h"
#include "devices/device.h"
#include "server/net/connection.h"

typedef struct td_connection_ring {
  uv_poll_t bell;
  td_ring shared;
  td_connection *connection;
  td_shared_memory memory;                 // Its file is -1 unless the connection pins its ring.
  uint8_t slot_being_read;                 // While its payload is handed on, and otherwise 0.
  uint32_t holds[1 + TD_RING_MOST_SLOTS];  // By the client's slot.
} td_connection_ring;

// Makes and passes the ring, if the client takes one and the moment is right. Without it all works, but more slowly.
void td_connection_offer_ring(td_connection *connection);
// `*slot` is 0 if the socket is to be used. False if no slot is free yet, and then on_drained follows.
bool td_connection_take_slot(td_connection *connection, uint8_t *slot);
// A slot that the client has filled is freed when its last hold ends.
void td_connection_hold_slot(td_connection *connection, uint8_t slot);
void td_connection_release_slot(td_connection *connection, uint8_t slot);
// Once the connection has closed and no device uses the ring.
void td_connection_close_ring(td_connection *connection);
