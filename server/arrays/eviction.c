#include "server/arrays/eviction.h"

#include "server/arrays/parking.h"

enum { RECENT_MS = 1000, BLOCKS_PER_MOVE = 256 };

typedef struct eviction {
  td_arrays *arrays;
  const td_memory *part;
  bool spares_recent;
  // What has gone or is going, of the account that was last taken from.
  td_memory *account;
  uint64_t dropped_bytes;
  td_move *parking;
} eviction;

static void flush(eviction *self) {
  if (self->dropped_bytes) td_arrays_note_move(self->arrays, TD_DROPPED, self->account, self->dropped_bytes, 0);
  if (self->parking) td_move_start(self->parking);
  self->dropped_bytes = 0;
  self->parking = NULL;
}

static bool park(eviction *self, td_copy *copy) {
  td_block *block = copy->block;
  td_memory *host = copy->occupant.account->host;
  if (!td_memory_make_room(host, td_copy_cost(block->bytes), 0, 0)) return false;
  if (!self->parking && !(self->parking = td_parking_create(block->place, BLOCKS_PER_MOVE))) return false;
  td_status failure = td_move_add_copy(self->parking, block, host, &(td_copy *){0});
  td_status_free(failure);
  if (failure) return false;
  td_occupant_set_state(&copy->occupant, TD_LEAVING);
  if (self->parking->count == BLOCKS_PER_MOVE) flush(self);
  return true;
}

static bool take(eviction *self, td_occupant *occupant) {
  if (occupant->account != self->account) flush(self);
  self->account = occupant->account;
  td_copy *copy = occupant->is_image ? NULL : (td_copy *)occupant;
  if (copy ? td_copy_is_spare(copy) : td_bundle_image_is_spare((td_bundle *)occupant)) {
    self->dropped_bytes += copy ? td_copy_bytes(copy) : occupant->bytes;
    if (copy) td_copy_drop(copy);
    if (!copy) td_bundle_drop_image((td_bundle *)occupant);
    return true;
  }
  if (copy && td_copy_can_be_parked(copy)) return park(self, copy);
  td_occupant_set_state(occupant, TD_FIXED);
  return false;
}

// Returns whether there is enough. Without `acts` it only looks.
static bool walk(eviction *self, td_shortage left, bool acts) {
  uint64_t now = uv_now(self->arrays->loop);
  td_occupant *next = self->part->whole->idle_occupants;
  for (td_occupant *occupant; (occupant = next) && (left.in_part || left.in_whole);) {
    next = occupant->next;
    if (self->spares_recent && now - occupant->used_ms < RECENT_MS) break;
    bool is_in_part = occupant->account == self->part;
    // What the part gives up counts for the whole too.
    if (!is_in_part && left.in_whole <= left.in_part) continue;
    uint64_t bytes = occupant->bytes;
    if (occupant->survey > self->arrays->forgotten_surveys || (acts && !take(self, occupant))) continue;
    left.in_whole -= TD_MIN(left.in_whole, bytes);
    if (is_in_part) left.in_part -= TD_MIN(left.in_part, bytes);
  }
  return !left.in_part && !left.in_whole;
}

void td_evict(td_evictor *evictor, const td_memory *part, td_shortage shortage, bool spares_recent) {
  eviction self = {(td_arrays *)evictor, part, spares_recent};
  if (walk(&self, shortage, false)) walk(&self, shortage, true);
  flush(&self);
}
