// Makes blocks available on a requester's device, and pins them there.
//
// A survey finds what is missing. Once there is room for that, and within the same step of the request, the pins are
// taken. They can be used when the copies have arrived.
#pragma once

#include "server/arrays/block.h"

typedef enum td_purpose {
  TD_TO_RUN,
  TD_TO_READ,  // Once and in order. So a copy on one of the server's own devices will do, or the file.
} td_purpose;

typedef struct td_survey {
  bool is_complete;  // Nothing has to move.
  bool must_wait;    // For a move to end. Then survey again.
  uint64_t bytes;    // That the requester's account needs.
  // That the accounts of those who published the blocks need in the same memory. They make their own room.
  uint64_t others_bytes;
} td_survey;

// What it finds is not evicted until td_arrays_forget_surveys.
TD_MUST_USE td_status td_survey_blocks(const td_place *place, td_blocks blocks, td_purpose purpose, td_survey *survey);
static inline void td_arrays_forget_surveys(td_arrays *arrays) {
  arrays->forgotten_surveys = arrays->surveys;
}

// For each block its copy and that one's buffer. A token's are NULL. Zero-initialize to start.
typedef struct td_pins {
  size_t count;
  td_copy **copies;
  td_buffer **buffers;  // Those of copies that had to move are set by td_pins_check.
} td_pins;

// The blocks have been surveyed, or were made on `place`. td_pins_release follows even if this fails.
TD_MUST_USE td_status td_pins_take(td_pins *pins, const td_place *place, td_blocks blocks, td_purpose purpose);
// If they have not arrived, ask again when a move has ended.
TD_MUST_USE td_status td_pins_check(td_pins *pins, bool *have_arrived);
void td_pins_release(td_pins *pins);
