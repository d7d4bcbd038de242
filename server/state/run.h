// The state of an Execute.
#pragma once

#include "server/state/turn.h"

// The inputs are the executable and the arguments. The outputs are the result and then its leaves.
typedef struct td_execution {
  td_turn turn;
  td_executable *executable;
  bool is_only_for_results;  // So its feeds do not count as observers.
  bool *is_offered;          // For each argument, whether it is donated on start. May be NULL.
  td_run run;
  // For each leaf of the arguments, and once the device has the run, of the result and for its prepared weights.
  td_pins pins;
  uint64_t reserved_bytes;  // For the run itself, while its arguments are on their way.
  td_memory_claim claim;
  uint64_t temp_bytes;
  uint64_t memory_wait_start, memory_wait_ns;
  // Each run that the device has for this lane has another bit. `needs` has those whose results this one takes.
  uint64_t bit, needs;

  const td_feed *awaited_feed;  // Set while the run waits for us.
  uint64_t feed_wait_start_ms;
  td_feed_transfer transfer;
  const td_feed *moved_feed;
  td_value *moved_entry;  // Set from when it has been claimed.
  td_pins entry_pins;
} td_execution;
