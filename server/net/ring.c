#include "server/net/ring.h"

#include <stdlib.h>
#include <unistd.h>

// A ring is not worth memory that is scarce.
enum { SPARE_RINGS = 16 };

static void on_bell_closed(uv_handle_t *handle) {
  td_connection_ring *ring = (td_connection_ring *)handle;
  td_ring_close(&ring->shared);
  if (ring->memory.file >= 0) close(ring->memory.file);
  free(ring);
}

void td_connection_close_ring(td_connection *connection) {
  if (!connection->ring) return;
  td_memory_refund(connection->account, TD_OVERHEAD, connection->ring->memory.bytes);
  uv_close((uv_handle_t *)&connection->ring->bell, on_bell_closed);
  connection->ring = NULL;
}

static bool pass_ring(td_connection *connection, const int passed[2]) {
  Td__Ring body = TD__RING__INIT;
  return td_connection_pass(connection, &TD_RESPONSE(RING, ring, &body)->base, passed, 2);
}

static bool has_room_for(const td_connection *connection, size_t slots) {
  return td_memory_has_room(connection->account, SPARE_RINGS * td_ring_bytes(slots));
}

void td_connection_offer_ring(td_connection *connection) {
  if (!connection->takes_ring || connection->is_closing || td_connection_queued_bytes(connection)) return;
  uint8_t slots = has_room_for(connection, connection->ring_slots) ? connection->ring_slots : TD_RING_SLOTS;
  if (!has_room_for(connection, slots)) return;
  int passed[2];
  td_connection_ring *ring = calloc(1, sizeof *ring);
  if (!ring || !td_ring_create(&ring->shared, slots, passed)) {
    free(ring);
    return;
  }
  ring->memory = (td_shared_memory){connection->pins_ring ? passed[0] : -1, ring->shared.memory, td_ring_bytes(slots)};
  if (uv_poll_init(connection->socket.handle.loop, &ring->bell, ring->shared.bell) < 0) {
    on_bell_closed((uv_handle_t *)ring);
  } else {
    ring->connection = connection;
    connection->ring = ring;
    td_memory_charge(connection->account, TD_OVERHEAD, ring->memory.bytes);
    connection->takes_ring = !pass_ring(connection, passed);
    if (connection->takes_ring) td_connection_close_ring(connection);
  }
  if (!connection->pins_ring) close(passed[0]);
  close(passed[1]);
}

static void on_bell(uv_poll_t *bell, int result, int events) {
  (void)result;
  (void)events;
  td_connection *connection = ((td_connection_ring *)bell)->connection;
  uv_poll_stop(bell);
  connection->group->on_drained(connection);
}

bool td_connection_take_slot(td_connection *connection, uint8_t *slot) {
  td_connection_ring *ring = connection->ring;
  *slot = ring ? td_ring_take(&ring->shared) : 0;
  if (!ring || *slot || !ring->shared.is_usable) return true;
  if (!uv_is_active((uv_handle_t *)&ring->bell)) uv_poll_start(&ring->bell, UV_READABLE, on_bell);
  return false;
}

void td_connection_hold_slot(td_connection *connection, uint8_t slot) {
  connection->ring->holds[slot]++;
}

void td_connection_release_slot(td_connection *connection, uint8_t slot) {
  if (!--connection->ring->holds[slot]) td_ring_free_incoming(&connection->ring->shared, slot);
}
