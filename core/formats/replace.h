// For a reader that puts several instructions in the place of one that the graph has no op for. An instruction gets
// the shape that it is given and the place of the one it replaces. Nothing is checked: td_verify judges the outcome.
#pragma once

#include "core/hlo/graph.h"

typedef struct td_replacer {
  td_computation *computation;
  const td_instruction *original;
} td_replacer;

// A count, a comma and an array.
#define TD_OPERANDS(...) TD_COUNT(((td_instruction *[]){__VA_ARGS__})), ((td_instruction *[]){__VA_ARGS__})

static inline td_arena *td_replacer_arena(td_replacer r) {
  return r.computation->module->arena;
}
// first, first + step, ...
td_ints td_replacer_series(td_replacer r, size_t count, int64_t first, int64_t step);
const td_shape *td_replacer_tuple_shape(td_replacer r, size_t count, const td_shape *elements);

// `attributes` may be NULL, and is copied. Its lists are not.
td_instruction *td_replacer_emit(td_replacer r, td_opcode opcode, const td_shape *shape,
                                 const td_attributes *attributes, size_t count, td_instruction **operands);
td_instruction *td_replacer_tuple(td_replacer r, size_t count, td_instruction **elements);
// The tuple must have such an element.
td_instruction *td_replacer_element(td_replacer r, td_instruction *tuple, size_t index);
td_instruction *td_replacer_compare(td_replacer r, td_direction direction, td_instruction *x, td_instruction *y);
// An array that is filled with one real number.
td_instruction *td_replacer_fill(td_replacer r, const td_shape *shape, double number);
// Starts a computation for a new instruction to call. The caller sets its root.
td_replacer td_replacer_callee(td_replacer r, const char *name);
