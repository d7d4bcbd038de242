// The files that put and feed send.
#pragma once

#include "client/tensorctl/job/job.h"

// A bar for all the files.
void ctl_show_inputs(ctl_job *job, td_strings files);
// As `job->input`.
TD_MUST_USE td_status ctl_open_input(ctl_job *job, const char *path);
// Reads a .npy file into `job->literal`. `name` is for messages, and `void_type` may be 0.
TD_MUST_USE td_status ctl_read_array(ctl_job *job, FILE *file, const char *name, td_type void_type);
// The same from `job->input`, which must be of --type. Void items are of that type, unless one is known.
TD_MUST_USE td_status ctl_read_input_array(ctl_job *job, const char *path, td_type known_type);
