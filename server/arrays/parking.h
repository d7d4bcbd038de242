// Giving blocks a copy in the server's own memory.
#pragma once

#include "server/arrays/move.h"

// A move of up to `capacity` blocks, for td_move_add_copy. It frees itself when it is done, and drops the sources that
// are leaving. NULL if there is no memory.
td_move *td_parking_create(const td_place *place, size_t capacity);

typedef struct td_parking_progress {
  bool is_moving;  // Ask again when a move has ended.
  // Otherwise, if either is not 0, nothing can move until the owner has the first, and the host the second besides.
  uint64_t lacking_bytes, lacking_besides;
} td_parking_progress;

// Goes on to make published blocks safe, at the cost of their owners. A copy in an executor on the host is dropped as
// soon as it has been parked, so it needs room only for a moment, which does not count against its owner.
TD_MUST_USE td_status td_blocks_make_safe(td_blocks blocks, td_parking_progress *progress);
