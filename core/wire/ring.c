#include "core/wire/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static char *map(int memory, size_t slots) {
  char *mapped = mmap(NULL, td_ring_bytes(slots), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (mapped == MAP_FAILED) return NULL;
  madvise(mapped, td_ring_bytes(slots), MADV_DONTFORK);
  return mapped;
}

bool td_ring_create(td_ring *ring, uint8_t slots, int passed[2]) {
  int memory = memfd_create("tensord ring", MFD_CLOEXEC | MFD_ALLOW_SEALING), ends[2];
  if (memory < 0) return false;
  bool is_sealed = ftruncate(memory, (off_t)td_ring_bytes(slots)) == 0 &&
                   fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  char *mapped = is_sealed ? map(memory, slots) : NULL;
  if (!mapped || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    if (mapped) munmap(mapped, td_ring_bytes(slots));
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
  char *mapped = slots >= TD_RING_SLOTS && slots <= TD_RING_MOST_SLOTS ? map(passed[0], slots) : NULL;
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
