// What can be known of a while loop when compiling.
#pragma once

#include "core/hlo/graph.h"

// True if the body runs exactly `*count` times and the condition has no effect, so that it need not run at all. That
// is known when the condition compares an integer counter with a bound, the counter moves by a fixed step and does not
// wrap around, and the start, step and bound are constants: in place, or in state that the body leaves alone.
bool td_trip_count(const td_instruction *loop, uint64_t *count);

// The counter of such a loop. It is `start` + turn * `step`, wrapped to its type.
typedef struct td_loop_counter {
  uint64_t start, step, count;
  int64_t part;  // Of the loop's tuple, or negative if it is the whole state.
} td_loop_counter;

bool td_find_loop_counter(const td_instruction *loop, td_loop_counter *counter);

// False if the body just hands on this element of the loop's tuple.
bool td_changes_part(const td_instruction *loop, size_t part);
