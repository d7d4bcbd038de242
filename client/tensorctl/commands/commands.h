// Each is in the file of its name.
#pragma once

#include "client/tensorctl/job/job.h"

TD_MUST_USE td_status ctl_status(ctl_job *job);
TD_MUST_USE td_status ctl_run(ctl_job *job);
TD_MUST_USE td_status ctl_bench(ctl_job *job);
TD_MUST_USE td_status ctl_profile(ctl_job *job);
TD_MUST_USE td_status ctl_explain(ctl_job *job);
TD_MUST_USE td_status ctl_put(ctl_job *job);
TD_MUST_USE td_status ctl_get(ctl_job *job);
TD_MUST_USE td_status ctl_ls(ctl_job *job);
TD_MUST_USE td_status ctl_rm(ctl_job *job);
TD_MUST_USE td_status ctl_feed(ctl_job *job);
TD_MUST_USE td_status ctl_ps(ctl_job *job);
TD_MUST_USE td_status ctl_top(ctl_job *job);
TD_MUST_USE td_status ctl_kill(ctl_job *job);
TD_MUST_USE td_status ctl_usage(ctl_job *job);
