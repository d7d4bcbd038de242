// What all arrays share.
#pragma once

#include "server/base/place.h"
#include "server/store/store.h"

typedef enum td_move_kind {
  TD_PARKED,   // From a device to the host's memory.
  TD_DROPPED,  // From a memory, as there is another copy.
  TD_FETCHED,  // To a device, from memory.
  TD_LOADED,   // To a device, from a file.
  TD_MOVE_KIND_COUNT
} td_move_kind;

typedef struct td_arrays {
  td_evictor evictor;
  td_store *store;
  uv_loop_t *loop;
  const td_place *places;  // The server's own, whose devices are trusted.
  td_device *parking;      // One of those, whose buffers are in the host's memory.
  bool has_moved;          // A move has ended since the requests that wait for one were woken.
  bool is_stopping;        // So nothing more is fetched.
  size_t moves, images, most_images;
  // Surveys are numbered. What those after `forgotten_surveys` have found is not evicted.
  uint64_t surveys, forgotten_surveys;
  uint64_t editions;  // See td_block.
  uint64_t moved_bytes[TD_MOVE_KIND_COUNT];
  td_log_budget log_budget;
} td_arrays;

// Counts and logs. `account` is the one that the bytes have left or come to, and `start_time` is by uv_hrtime, or 0.
void td_arrays_note_move(td_arrays *arrays, td_move_kind kind, const td_memory *account, uint64_t bytes,
                         uint64_t start_time);
const char *td_move_kind_name(td_move_kind kind);
