// The state of an Execute.
#pragma once

#include "server/state/turn.h"

// The inputs are the executable and the arguments. The outputs are the result and then its leaves.
typedef struct td_execution {
  td_turn turn;
  td_executable *executable;
  bool is_only_for_results;  // So its feeds do not count as observers.
  td_run run;
  size_t block_count;
  td_block **blocks;  // For each leaf of the arguments and then of the result. Their buffers follow in memory.
  td_memory_claim claim;
  uint64_t temp_bytes;
  uint64_t memory_wait_start, memory_wait_ns;
  // Each run that the device has for this lane has another bit. `needs` has those whose results this one takes.
  uint64_t bit, needs;

  const td_feed *awaited_feed;  // Set while the run waits for us.
  uint64_t feed_wait_start_ms;
  td_feed_transfer transfer;
  const td_feed *moved_feed;
  td_value *moved_entry;
} td_execution;
