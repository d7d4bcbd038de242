// Programs of several ranks on GPUs, and their results.
#pragma once

#include "tests/cuda/gpu.h"
#include "tests/support/collective_cases.h"

enum { MOST_GPUS = 4 };

// A run's parts on one server.
typedef struct gang {
  td_session *owner;
  td_ints gpus;
  td_handle results[MOST_GPUS];
  td_future *done;
} gang;

// These two wait for it. The text is as in a collective_case.
const char *results_of(gang started);
void expect_results(gang started, const char *expected);

// `body` is as in a collective_case, and may call `computations` too.
const char *program_of(size_t ranks, const char *computations, const char *body);
td_handle compile_ranks(td_session *owner, size_t ranks, const char *computations, const char *body);

gang start_gang(td_session *owner, td_ints gpus, td_handle program);
// Of the ranks' numbers.
gang start_sum(td_session *owner, td_ints gpus);

// A computation for four ranks, with some of 48 gathers that all group them differently.
const char *many_gathers(int first, int end);
#define CALL_OF_GATHERS "r = s32[4] call(x), to_apply=gathers"
