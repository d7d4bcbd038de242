// Programs of any size that together use every op of the table, each in the ways that make the longest loops.
#pragma once

#include "core/base/arena.h"

typedef struct td_op_case {
  const char *name;  // For people.
  const char *text;  // HLO.
} td_op_case;

typedef TD_VECTOR(td_op_case) td_op_cases;

// Each has a few arrays of `side` * `side` elements: as one row, as a few rows, as a square, and as a few columns.
// `side` is a power of two, from 64 up.
td_op_cases td_list_op_cases(td_arena *arena, int64_t side);
