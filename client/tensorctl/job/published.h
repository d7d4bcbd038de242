// Values and queues that are published by name.
#pragma once

#include "client/tensorctl/io/tensor.h"
#include "client/tensorctl/job/job.h"

// Sets `job->published`, and appends the value's arrays, depth first. Their names and shapes last as long as that.
TD_MUST_USE td_status ctl_look_up(ctl_job *job, const char *name, ctl_tensors *tensors);
// The user's name of that text, unless there is none or it is to be replaced.
TD_MUST_USE td_status ctl_find_kept_name(ctl_job *job, const char *name, const td_published **kept);
// Makes the named queue, which is published first if it is missing, serve channel 0. Sets the job's device.
TD_MUST_USE td_status ctl_open_queue(ctl_job *job, const char *name);
