// The rows of an Execute: one for each of its parts on the server that it is sent to.
#pragma once

#include <stdbool.h>

#include "proto/service.pb-c.h"

static inline bool td_execute_has_row(const Td__Execute *call, size_t rank) {
  return !call->launch || (rank < call->launch->n_members && call->launch->members[rank] == call->launch->member);
}

// 0 only for a malformed one.
static inline size_t td_execute_row_count(const Td__Execute *call) {
  if (!call->launch) return call->n_devices ? call->n_devices : 1;
  size_t count = 0;
  for (size_t rank = 0; rank < call->n_devices; rank++) count += td_execute_has_row(call, rank);
  return count;
}
