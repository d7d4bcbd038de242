// Compiling the program that the command line names.
#pragma once

#include "client/tensorctl/job/job.h"

// Reads it, makes the folder for --out, and connects.
TD_MUST_USE td_status ctl_prepare_program(ctl_job *job, td_bytes *code);
// Sets the job's program and its info. `how` gets the device, the disabled passes and the timeout from the job.
// Checks that the folder of --out can take the result.
TD_MUST_USE td_status ctl_compile(ctl_job *job, td_bytes code, td_program_options how);
// For one that is to run: gives each of its ranks a device, and a folder if there is --out.
TD_MUST_USE td_status ctl_place_program(ctl_job *job);
// The first of that name, or NULL.
const td_pass_dump *ctl_find_dump(const ctl_job *job, const char *name);
