// A run, from when it goes to its device.
#pragma once

#include "server/state/turn.h"

// Small runs go to the device before those ahead of them have ended, so that it never waits for this thread.
#define TD_MOST_RUNS_AHEAD 32

// The inputs are the executable and the arguments. The outputs are the result and then its leaves.
typedef struct td_execution {
  td_turn turn;
  td_executable *executable;
  td_run run;
  size_t block_count;
  td_block **blocks;  // For each leaf of the arguments and then of the result. Their buffers follow in memory.
  td_memory_claim claim;
  uint64_t temp_bytes;
  uint64_t memory_wait_start, memory_wait_ns;
  // Each run that the device has for this lane has another bit. `needs` has those whose results this one takes.
  uint64_t bit, needs;

  const td_feed *awaited_feed;  // Set while the run waits for us.
  td_feed_transfer transfer;
  const td_feed *moved_feed;
  td_value *moved_entry;
} td_execution;

// Its inputs are there and its claim is granted. `reused` is as `given` for td_value_create.
TD_MUST_USE td_status td_execution_submit(td_execution *self, const td_program *program, td_block *const *reused);
// For one with an `awaited_feed`.
TD_MUST_USE td_status td_execution_serve_feed(td_execution *self);
// Whether an unfinished run that the device has takes this one's results.
bool td_execution_has_heir(const td_execution *self);
// These two serve as a td_call's `finished` and `destroy`.
void td_execution_finished(td_request *request, td_status status);
void td_execution_destroy(td_request *request);
