// Bringing a value's arrays to where a request that is no run can use them, and waiting for the room.
#pragma once

#include "server/state/request.h"

// Whether the account has the room now. If not, the request waits for it, or fails if it will not come. The runs in
// `own_lane`, which may be NULL, wait for the request and so free nothing.
TD_MUST_USE td_status td_request_find_room(td_request *request, const td_memory *account, td_survey need,
                                           const char *what, const td_lane *own_lane, bool *has_room);
// Call it in each step until the arrays are there. `pins` starts zeroed, and the caller releases it.
TD_MUST_USE td_status td_request_pin(td_request *request, const td_value *value, td_purpose purpose, td_pins *pins,
                                     bool *are_there);
