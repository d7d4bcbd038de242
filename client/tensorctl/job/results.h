// Where a run's results go. The pieces of a partitioned program's are put together, so each replica has one.
#pragma once

#include "client/tensorctl/job/job.h"

// Once the program has its devices. Opens the folders of --out.
TD_MUST_USE td_status ctl_expect_results(ctl_job *job);
// These take a handle for each rank. The first writes the results to the folders, or prints them.
TD_MUST_USE td_status ctl_output_results(ctl_job *job, const td_handle *results);
void ctl_release_results(ctl_job *job, const td_handle *results);
