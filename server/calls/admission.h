// Memory for the requests that are no runs: uploads, infeed entries, copies and compiles.
//
// One that would fit once runs have ended waits, in the order of its client's requests. Its connection is read all the
// while, since those runs may need what comes later: an infeed, a reader, a Cancel. So its data goes to the spool.
#pragma once

#include "server/state/request.h"

typedef struct td_need {
  td_memory *account;
  uint64_t bytes;
  const char *what;  // As for td_memory_check.
  td_status (*allocate)(td_request *request);
  bool is_entry;  // Earlier runs may wait for it, so it does not wait for them to start.
} td_need;

// Calls `allocate` once there is room, which may be at once. Until then the request has a detour, and its call gets
// no data and is not advanced.
TD_MUST_USE td_status td_request_admit(td_request *request, td_need need);
// Has the request advanced again whenever memory may have come free.
void td_request_await_memory(td_request *request);
