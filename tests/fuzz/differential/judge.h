// Runs programs on the evaluator, and turns down those that have more than one right answer.
//
// A back end may fuse a product into a sum, reorder a reduction, miss a function by a few units in the last place,
// and make any NaN. The judge looks at the values that each instruction really meets. Where none of those freedoms
// can show, the result must match exactly. Where they can only move it a little, it gets that bound. Anything else
// is turned down.
#pragma once

#include "tests/fuzz/differential/data.h"

typedef struct judge {
  td_arena *arena;
  uint64_t seed;        // Of what is fed in.
  data_list transfers;  // What each feed has moved, in order.
  size_t bytes_before;  // What the arena held at the start, which does not count toward the limit.
  bool is_sharded;      // Devices then combine the updates of any scatter among themselves first.
} judge;

// These return NULL to turn the program down.
datum *judge_instruction(judge *j, const td_instruction *instruction, datum *const *operands);
// The value of every instruction.
datum **judge_computation(judge *j, const td_computation *computation, datum *const *arguments);

// For the judge: sets the errors of the leaves of a result that the evaluator has filled in, or returns false.
bool bound_errors(const td_instruction *instruction, datum *const *operands, const data_list *results, bool is_sharded);
