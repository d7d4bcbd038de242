// What the runs in hand will do to a memory.
#pragma once

#include "server/state/request.h"

// What comes free, of an account and of its whole, once the runs that can go on have ended. It errs on the high side,
// but is 0 when none can. The runs in `besides`, which may be NULL, cannot. Arrays that could be evicted but for a
// transfer or such a run count as well.
td_freed_bytes td_forecast_freed(const td_service *service, const td_memory *account, const td_lane *besides);
// The most that one of the runs has yet to ask for which the client has queued on the account before this request.
uint64_t td_forecast_needed(const td_request *request, const td_memory *account);
