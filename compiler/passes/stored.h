// A computation as fusion will leave it: the instructions whose results are in memory, and which of them read which.
#pragma once

#include "compiler/options.h"
#include "compiler/target/target.h"
#include "core/hlo/graph.h"

typedef struct td_stored {
  bool is_fused;  // Then the rest is empty.
  bool is_given;  // A constant, a parameter, or a part of one.
  double bytes;   // Of working memory, so 0 if it is given or is a result of the program.
  // What it reads, itself or by what is fused into it, and what reads it, in order. Each is listed once.
  td_instructions inputs, readers;
} td_stored;

// By id. NULL if all that the computation makes would fit in a cache together.
td_stored *td_find_stored(const td_computation *computation, const td_target *target);

// Whether the instruction only gives another name to its operands' memory.
static inline bool td_renames(const td_instruction *x) {
  return x->opcode == TD_OP_TUPLE || x->opcode == TD_OP_GET_TUPLE_ELEMENT || x->opcode == TD_OP_OPT_BARRIER;
}
