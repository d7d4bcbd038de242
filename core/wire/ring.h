// Shared memory that carries large payloads beside a unix socket.
//
// The server makes it, sealed against resizing, and passes it with one end of a socket pair, the bell. It has slots,
// numbered from 1, for the client to fill, and then as many for the server. The sender fills a free slot and names it
// in a frame. The receiver copies it out, and frees it by sending its number as a byte on the bell. The client's slots
// are free at first. It frees each of the server's once it has mapped the ring, or closes the bell if it cannot.
#pragma once

#include "core/base/status.h"

enum {
  // In each direction. An executor's copies take longer to come back than the server's own, so it needs more under way.
  TD_RING_SLOTS = 4,
  TD_RING_MOST_SLOTS = 16,
  TD_RING_SLOT_BYTES = 512 << 10,
  // Less goes through the socket as fast.
  TD_RING_LEAST_BYTES = 64 << 10,
};

typedef struct td_ring {
  char *memory;  // NULL if there is no ring.
  int bell;
  uint8_t slots;
  bool is_servers;
  bool is_usable;  // For sending: the peer has mapped it, and has not closed the bell.
  unsigned free_slots;
} td_ring;

static inline size_t td_ring_bytes(size_t slots) {
  return 2 * slots * TD_RING_SLOT_BYTES;
}

// `passed` gets the memory and the client's end of the bell, for the caller to pass and close. False on any failure.
bool td_ring_create(td_ring *ring, uint8_t slots, int passed[2]);
// Takes the descriptors.
void td_ring_accept(td_ring *ring, const int passed[2]);
void td_ring_close(td_ring *ring);

// A free slot, or 0. Never waits: the bell is readable when there may be one.
uint8_t td_ring_take(td_ring *ring);
// For a slot that was taken and not sent.
void td_ring_put_back(td_ring *ring, uint8_t slot);
void *td_ring_outgoing(const td_ring *ring, uint8_t slot);
// The peer can change these bytes at any time, so read each once.
const void *td_ring_incoming(const td_ring *ring, uint8_t slot);
void td_ring_free_incoming(const td_ring *ring, uint8_t slot);
