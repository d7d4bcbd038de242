// The handles that a client asked for and did not get, so that what consumes one can be told why. There was no room
// to record each, so they are kept as a few ranges, which may cover freed handles too.
#pragma once

#include "core/base/status.h"

typedef struct td_handle_range {
  uint64_t first, last;
} td_handle_range;

typedef struct td_refused_handles {
  td_status cause;  // Of the latest.
  size_t range_count;
  td_handle_range ranges[16];
} td_refused_handles;

// Those that are 0 are skipped.
void td_refused_add(td_refused_handles *refused, td_handles handles, td_status cause);
bool td_refused_covers(const td_refused_handles *refused, uint64_t handle);
