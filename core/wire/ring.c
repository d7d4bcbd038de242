#include "core/wire/ring.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/wire/sealed.h"

bool td_ring_create(td_ring *ring, uint8_t slots, int passed[2]) {
  void *mapped = NULL;
  int memory = td_sealed_create("tensord ring", td_ring_bytes(slots), &mapped), ends[2];
  if (memory < 0) return false;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    munmap(mapped, td_ring_bytes(slots));
    close(memory);
    return false;
  }
  *ring = (td_ring){mapped, ends[0], slots, .is_servers = true};
  passed[0] = memory;
  passed[1] = ends[1];
  return true;
}

void td_ring_accept(td_ring *ring, const int passed[2]) {
  size_t slots = (size_t)lseek(passed[0], 0, SEEK_END) / td_ring_bytes(1);
  char *mapped =
      slots >= TD_RING_SLOTS && slots <= TD_RING_MOST_SLOTS ? td_sealed_map(passed[0], td_ring_bytes(slots)) : NULL;
  close(passed[0]);
  if (!mapped) {
    close(passed[1]);
    return;
  }
  *ring = (td_ring){mapped, passed[1], (uint8_t)slots, .is_usable = true};
  for (int slot = 1; slot <= ring->slots; slot++) {
    td_ring_put_back(ring, slot);
    td_ring_free_incoming(ring, slot);
  }
}

void td_ring_close(td_ring *ring) {
  if (!ring->memory) return;
  munmap(ring->memory, td_ring_bytes(ring->slots));
  close(ring->bell);
  *ring = (td_ring){0};
}

static void hear_bell(td_ring *ring) {
  uint8_t slots[TD_RING_MOST_SLOTS];
  ssize_t count = recv(ring->bell, slots, sizeof slots, MSG_DONTWAIT);
  if (count >= 0 || errno != EAGAIN) ring->is_usable = count > 0;
  for (ssize_t i = 0; i < count; i++) {
    if (slots[i] >= 1 && slots[i] <= ring->slots) td_ring_put_back(ring, slots[i]);
  }
}

uint8_t td_ring_take(td_ring *ring) {
  if (ring->memory && !ring->free_slots) hear_bell(ring);
  uint8_t slot = (uint8_t)__builtin_ffs((int)ring->free_slots);
  ring->free_slots &= ring->free_slots - 1;
  return slot;
}

void td_ring_put_back(td_ring *ring, uint8_t slot) {
  ring->free_slots |= 1U << (slot - 1);
}

static char *slot_at(const td_ring *ring, bool is_servers, uint8_t slot) {
  return ring->memory + (size_t)(is_servers * ring->slots + slot - 1) * TD_RING_SLOT_BYTES;
}

void *td_ring_outgoing(const td_ring *ring, uint8_t slot) {
  return slot_at(ring, ring->is_servers, slot);
}

const void *td_ring_incoming(const td_ring *ring, uint8_t slot) {
  return slot_at(ring, !ring->is_servers, slot);
}

// The bell has room for every slot. If this fails, the peer has left or has broken the rules.
void td_ring_free_incoming(const td_ring *ring, uint8_t slot) {
  send(ring->bell, &slot, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
