// What the probes share. A probe's kernel is one warp, which reads an input and writes an output.
#pragma once

#include "devices/cuda/worker/ptx.h"

enum { TD_PROBE_LANES = 32, TD_PROBE_WORDS = 20 };

// An input or an output, in which each lane has its own words.
typedef struct td_probe_data {
  uint32_t words[TD_PROBE_LANES][TD_PROBE_WORDS];
} td_probe_data;

// Begins a kernel. %i0 and up then hold the lane's words of the input, %o0 and up are 0, and %lane is set.
void td_probe_begin_kernel(td_arena *arena, td_text *ptx, const char *name);
// Ends it, by storing %o0 and up as the lane's words of the output.
void td_probe_end_kernel(td_arena *arena, td_text *ptx);
// The output takes the place of the input.
TD_MUST_USE td_status td_probe_run(td_gpu_module *module, const char *name, td_probe_data *data);
// Fails unless they are equal.
TD_MUST_USE td_status td_probe_expect(const char *instruction, size_t lane, uint32_t got, uint32_t wanted);
// Whole numbers from -7 to 9, with no symmetry among the three.
int td_probe_number(size_t array, size_t row, size_t column);
