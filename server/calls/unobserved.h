// Cancels the runs that nothing can observe any more.
//
// People time a function by calling it many times and waiting only for the last result. To drop the other calls would
// give them a false figure. So a run is spared while it is new, or while its client repeats its program and the stream
// moves on.
#pragma once

#include "server/state/request.h"

// Serves as the `may_drop_now` of Execute. If it gives false, the run is looked at again later.
bool td_unobserved_may_drop_now(td_request *run);
