// Keeps the process's resident memory within the host's limit and an allowance.
//
// The accounts cannot know what malloc holds on to between freed records and small arrays, nor the executables that
// only the cache has. So that is measured, given back when the room is wanted, and otherwise counted as stranded.
#pragma once

#include "server/base/memory.h"

typedef struct td_residence {
  td_memory_gauge gauge;
  td_memory *host;
  struct td_compiler *compiler;
  int status_file;
  int64_t allowance;
  // Resident beyond the accounts and the allowance: now, and the least since malloc was last trimmed.
  int64_t excess, least_excess;
  uint64_t most_stranded;
} td_residence;

// Call it once the devices are there. What the process holds by then is part of the allowance.
TD_MUST_USE td_status td_residence_start(td_residence *residence, td_memory *host, struct td_compiler *compiler,
                                         size_t threads);
void td_residence_stop(td_residence *residence);
