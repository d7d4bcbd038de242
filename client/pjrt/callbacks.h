// Host callbacks. JAX makes each one of consecutive channels: a send for each operand, then a recv for each result, and
// at least one of both. It runs the Python function within the last send, and may be asked for results only after that.
//
// Each device has a thread for this, which serves one run after another. Callbacks run on no other thread.
#pragma once

#include "client/pjrt/executable.h"
#include "client/pjrt/outcome.h"

typedef struct pjrt_hosted_run pjrt_hosted_run;

// For the device of one row of a run. Gives NULL if the program does not call back.
TD_MUST_USE td_status pjrt_hosted_run_new(pjrt_executable *executable, const pjrt_execute_options *options, size_t row,
                                          pjrt_hosted_run **hosted);
// Takes `hosted`. Gives an outcome that follows `run` once the callbacks are no longer needed.
pjrt_outcome *pjrt_hosted_run_start(pjrt_hosted_run *hosted, pjrt_outcome *run);
// Accepts NULL.
void pjrt_hosted_run_free(pjrt_hosted_run *hosted);
// The device whose callbacks this thread runs, if any.
extern _Thread_local const pjrt_device *pjrt_hosted_device;
