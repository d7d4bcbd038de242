// A run, from when it goes to its device.
#pragma once

#include "server/state/run.h"

// Small runs go to the device before those ahead of them have ended, so that it never waits for this thread.
#define TD_MOST_RUNS_AHEAD 32

// Writes a block for each leaf, and returns their number.
size_t td_execution_list_arguments(const td_execution *self, td_block **blocks);
// For one whose claim is granted, and whose arguments have just been surveyed. This pins them and brings those that
// are missing, and holds the bytes that the run itself needs.
TD_MUST_USE td_status td_execution_hold(td_execution *self, td_blocks arguments, uint64_t run_bytes);
void td_execution_let_go(td_execution *self);
// For one that misses no argument. `reused` is as `given` for td_value_create. It leaves `later_bytes` of room for the
// parts of its gang that follow.
TD_MUST_USE td_status td_execution_submit(td_execution *self, td_block *const *reused, uint64_t later_bytes);
// Whether nothing but this run, and a handle that gives way to it, refers to its input of this number.
bool td_execution_owns_input(const td_execution *self, size_t input);
// For one with an `awaited_feed`.
TD_MUST_USE td_status td_execution_serve_feed(td_execution *self);
// Whether an unfinished run that the device has takes this one's results.
bool td_execution_has_heir(const td_execution *self);
// These two serve as a td_call's `finished` and `destroy`.
void td_execution_finished(td_request *request, td_status status);
void td_execution_destroy(td_request *request);
