// The CLOCK steps of a plan that times itself. Each kernel, copy and routine lies between two events on the card.
#pragma once

#include "devices/cuda/worker/process.h"
#include "devices/plan.h"

typedef struct td_gpu_clocks td_gpu_clocks;

// Does a CLOCK step. The first, with a count of 0, makes `*clocks`. The others name the row of the last timed step.
TD_MUST_USE td_status td_gpu_clocks_book(td_gpu_clocks **clocks, const td_plan_step *step, void *const *slices,
                                         cudaStream_t stream);
// Right before and after a step is queued.
void td_gpu_clocks_start(td_gpu_clocks *clocks);
void td_gpu_clocks_stop(td_gpu_clocks *clocks, bool was_library_call);
// Waits for the stream, and fills the plan's two tables. Accepts NULL.
void td_gpu_clocks_close(td_gpu_clocks *clocks);
