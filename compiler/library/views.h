// Where the elements of an array lie, if it is only a view of another.
#pragma once

#include "core/hlo/graph.h"

// The offset and the strides count elements of `source`, which is dense.
typedef struct td_view {
  const td_instruction *source;
  const td_shape *shape;
  int64_t offset;
  td_ints strides;
} td_view;

// Whatever fusion chooses.
bool td_is_given_in_memory(const td_instruction *x);

// `x` as its own source.
td_view td_dense_view(td_arena *arena, const td_instruction *x);
td_view td_transposed_view(td_arena *arena, const td_instruction *transpose, td_view operand);
// Looks through as many slices, transposes and reshapes as it can.
td_view td_find_deepest_view(td_arena *arena, const td_instruction *x);
// The same for what is given in memory. Any other `x` is its own source.
td_view td_find_view(td_arena *arena, const td_instruction *x);

int64_t td_joined_size(const td_shape *shape, td_ints dimensions);
// The stride of these dimensions taken as one, or 0 if they do not lie so.
int64_t td_joined_stride(td_view view, td_ints dimensions);
