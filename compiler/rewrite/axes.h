// The loops that an op stands for, and cutting it along one of them.
#pragma once

#include "compiler/rewrite/rewrite.h"

// An op's axes are the dimensions of its result, and then those that it reduces. An op that cannot be cut has none.
size_t td_axis_count(const td_instruction *x);
int64_t td_axis_extent(const td_instruction *x, size_t axis);

static inline bool td_is_reduced_axis(const td_instruction *x, size_t axis) {
  return axis >= x->shape->rank;
}

enum {
  TD_WHOLE = -1,  // Each point of the axis uses all of the operand.
  TD_MIXED = -2,  // The op cannot be cut along this axis.
};

// The dimension of an operand that runs along the axis, or one of the above.
int64_t td_operand_dimension(const td_instruction *x, size_t axis, size_t operand);

// The op for `size` points of the axis from `start`, an s64, on operands that have been cut likewise. Along a reduced
// axis that is a partial result, which is f32 for narrower floats.
hlo_value td_emit_chunk(td_rewriter *r, const td_instruction *x, size_t axis, hlo_value start, int64_t size,
                        hlo_value *operands);
// For such partial results: the op that combines them, and what they start from. `operands` are the op's, uncut.
td_opcode td_partial_combiner(const td_instruction *x);
hlo_value td_emit_first_partial(td_rewriter *r, const td_instruction *x, const hlo_value *operands);
