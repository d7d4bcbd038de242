// What can be known of a while loop when compiling.
#pragma once

#include "core/hlo/graph.h"

// True if the body runs exactly `*count` times and the condition has no effect, so that it need not run at all. That
// is known when the condition compares an integer counter with a bound, the counter moves by a fixed step and does not
// wrap around, and the start, step and bound are constants: in place, or in state that the body leaves alone.
bool td_trip_count(const td_instruction *loop, uint64_t *count);

// Whether a part of the state is an integer that is `*start` + turn * `*step`, wrapped to its type.
bool td_is_induction(const td_instruction *loop, size_t part, uint64_t *start, uint64_t *step);

// False if the body just hands on this element of the loop's tuple.
bool td_changes_part(const td_instruction *loop, size_t part);
