// Compiling programs, and running them without waiting.
#pragma once

#include "client/torch/arrays.h"

typedef struct td_torch_program {
  td_torch_array executable;
  size_t parameter_count, result_count;
  td_ints kept;  // The parameters that are not donated, in order.
} td_torch_program;

// Waits for the compile. Ctrl-C cancels it.
TD_API TD_MUST_USE td_status td_torch_compile(td_torch_program *program, const char *name, const void *code,
                                              size_t code_bytes, td_ints weights);
// A run stops once nothing holds any of its results. The donated arguments are the first results too. Such an update
// first does as td_torch_synchronize, and does not start if that fails.
TD_API TD_MUST_USE td_status td_torch_run(td_torch_program *program, td_torch_array *const *arguments,
                                          td_torch_array *const *results);
// Waits until all runs have ended. Ctrl-C ends the wait. Gives the error of the first that failed since the last call.
// If an update has failed, its arrays then have their old handles again. Until then, reading one gives the error.
TD_API TD_MUST_USE td_status td_torch_synchronize(void);
// Cancels the unfinished runs, and waits for them. May be called without a connection.
TD_API void td_torch_cancel(void);
