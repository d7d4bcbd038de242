// The state of an Execute.
#pragma once

#include "server/state/turn.h"

// A run on several devices. The first part is the request itself.
typedef struct td_gang_run {
  size_t references;  // Its parts'.
  size_t unended;     // The parts that devices have, and have not ended.
  bool has_failed;
  char device_names[48];  // For people, for example "cpu:0-7" or "cuda:2,0".
  td_gang *description;
  size_t part_count;
  struct td_execution *parts[];  // In the order of their ranks. Once they have finished, any may be NULL.
} td_gang_run;

// A run on one device, or one part of a gang. The inputs are the executable and the arguments. The outputs are the
// result and then its leaves.
typedef struct td_execution {
  td_turn turn;
  td_gang_run *gang;  // May be NULL.
  uint32_t rank;
  struct td_launch_record *launch;  // Of the first part of a gang across hosts, until it has finished.
  td_executable *executable;        // Set once the device has the run.
  bool has_ended;                   // On its device. It may yet fail with its gang, or with a run ahead of it.
  bool is_only_for_results;         // So its feeds do not count as observers.
  bool *is_offered;                 // For each argument, whether it is donated on start. May be NULL.
  td_run run;
  // Of the parts that share a memory, the first asks for all, and holds their arguments until they start.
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

typedef struct td_parts {
  size_t count;
  td_execution *const *items;
} td_parts;

// Those of its gang, or else just itself. So the list may be `run`.
static inline td_parts td_parts_of(td_execution *const *run) {
  td_gang_run *gang = (*run)->gang;
  return gang ? (td_parts){gang->part_count, gang->parts} : (td_parts){1, run};
}

// The one that the device works on or waits with, or NULL.
static inline td_execution *td_lane_present_run(const td_lane *lane) {
  td_turn *turn = lane->running;
  while (turn && ((td_execution *)turn)->has_ended) turn = turn->next;
  return (td_execution *)turn;
}
