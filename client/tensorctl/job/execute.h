// One run, with a thread for each queue that the program uses.
#pragma once

#include "client/tensorctl/job/job.h"

// Runs the program once and serves its feeds. With `keep_outfeed`, that is written or printed as a result is.
// There is a result for each rank.
TD_MUST_USE td_status ctl_execute(ctl_job *job, bool keep_outfeed, td_handle *results);
