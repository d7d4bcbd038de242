// How long a kernel will take on the card.
#pragma once

#include "compiler/plan/draft.h"
#include "compiler/target/target.h"
#include "proto/executable.pb-c.h"

// `description` has its grid and passes already.
void gpu_estimate_time(const td_target *target, const kir_kernel *kernel, Td__Kernel *description);
// Before it has a grid: as if it filled the card.
td_step_timer gpu_guess_time;
