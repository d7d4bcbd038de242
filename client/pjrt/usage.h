// The figures of memory_stats(). An array exists here before the server has made it, so it stays pending until its
// request has ended, and one that fails leaves no trace. All of this needs the client's lock.
#pragma once

#include "client/pjrt/abi.h"

// Of this client's arrays in a device's own memory.
typedef struct pjrt_usage {
  int64_t bytes, pending_bytes;
  int64_t peak_bytes, allocations, largest_allocation;
  int64_t reported_peak_bytes;  // With pending arrays. It stands until a request fails.
} pjrt_usage;

// The arrays that one request makes on one device. Zero is a pending one without any.
typedef struct pjrt_charge {
  pjrt_usage *usage;
  enum { PJRT_PENDING, PJRT_GRANTED, PJRT_REFUSED } state;
  int64_t bytes, held_bytes;  // In all, and not yet freed.
  int64_t count, largest;
  int64_t bytes_before;  // In use when it was made.
} pjrt_charge;

void pjrt_charge_add(pjrt_charge *charge, pjrt_usage *usage, int64_t bytes);
void pjrt_charge_remove(pjrt_charge *charge, int64_t bytes);
// One that was granted on trust may be settled again.
void pjrt_charge_settle(pjrt_charge *charge, bool is_granted);
void pjrt_usage_report(pjrt_usage *usage, int64_t limit, pjrt_memory_stats_args *stats);
void pjrt_usage_reset(pjrt_usage *usage);
