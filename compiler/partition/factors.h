// Each op as an einsum: its dimensions consist of factors, and those that share a factor are split alike.
#pragma once

#include "compiler/partition/program.h"

typedef enum spmd_factor_kind {
  SPMD_FREE,     // Each device does the op on its pieces.
  SPMD_REDUCED,  // The same, and then the results must be combined.
  SPMD_SHIFTED,  // A piece of the result needs some elements from other pieces of the operands.
  SPMD_WHOLE,    // The op cannot be split along it, but shardings still pass.
} spmd_factor_kind;

typedef struct spmd_factor {
  int64_t size;
  spmd_factor_kind kind;
  bool must_divide;
} spmd_factor;

// The factors that a dimension starts with, major first. The rest of it is never split.
typedef struct spmd_dimension {
  uint8_t count, factors[7];
} spmd_dimension;

enum { SPMD_MOST_FACTORS = 256 };

typedef struct spmd_rule {
  TD_VECTOR(spmd_factor) factors;
  spmd_dimension **dims;  // By tensor of the node.
} spmd_rule;

const spmd_rule *spmd_make_rule(td_arena *arena, const spmd_grid *grid, const spmd_node *node);

// Deals the axes of a dimension out to its factors. `splits` is by factor.
void spmd_project(const spmd_grid *grid, const spmd_rule *rule, spmd_dimension dimension, spmd_split split,
                  spmd_split *splits);
// The reverse. It ends at the first factor that is not split all the way.
spmd_split spmd_compose(const spmd_grid *grid, const spmd_rule *rule, spmd_dimension dimension,
                        const spmd_split *splits);

// The op, if the computation just applies one to its two parameters whose partial results can be combined in any
// order. Otherwise TD_OPCODE_COUNT.
td_opcode spmd_combiner_of(const td_computation *reducer);
// Whether the op leaves a value alone if it meets it twice. If not, it has a neutral element.
static inline bool spmd_is_idempotent(td_opcode combiner) {
  return combiner != TD_OP_ADD && combiner != TD_OP_MULTIPLY && combiner != TD_OP_XOR;
}

// For each dimension of a gather's result or a scatter's updates, the one that it runs along in the operand if it is in
// the window, and otherwise in the indices.
td_ints spmd_window_sources(td_arena *arena, const td_index_dims *dims, size_t rank);
