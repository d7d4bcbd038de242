// Keeps the resident memory of the server and its executors within the host's limit and an allowance.
//
// The accounts cannot know what malloc holds on to between freed records and small arrays, nor the executables that
// only the cache has. So that is measured, given back when the room is wanted, and otherwise counted as stranded.
#pragma once

#include "server/base/executors.h"

// Freed arrays that a process keeps for reuse, as a part of the memory limit.
enum { TD_POOLED_SHARE = 4 };

typedef struct td_residence {
  td_memory_gauge gauge;
  td_memory *host;
  struct td_compiler *compiler;
  const td_hardware *hardware;  // Of the host's devices.
  int status_file;
  int64_t allowance;
  // Resident beyond the accounts and the allowance: now, and the least since malloc was last trimmed.
  int64_t excess, least_excess;
  uint64_t own_stranded, guests_stranded, most_stranded;
  uint64_t spare_bytes;  // That each process may keep for reuse, or UINT64_MAX while there are no executors.
} td_residence;

// Call it once the devices are there. What the process holds by then is part of the allowance.
TD_MUST_USE td_status td_residence_start(td_residence *residence, td_memory *host, struct td_compiler *compiler,
                                         const td_hardware hardware[TD_HOST_DEVICES]);
// Call it once in each turn of the loop. It shares out the room for spare memory.
void td_residence_review(td_residence *residence);
void td_residence_stop(td_residence *residence);
