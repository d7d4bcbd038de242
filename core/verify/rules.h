// What the shape rules share. Each family of ops has its rules in a file of its own.
#pragma once

#include <inttypes.h>

#include "core/base/limits.h"
#include "core/hlo/graph.h"

typedef struct td_inference {
  td_arena *arena;
  const td_instruction *instruction;
  const td_attributes *attributes;
  size_t operand_count;
  const td_shape *declared;
  const td_shape *result;
} td_inference;

enum {
  TD_RULE_DECLARED = 1,      // The operands leave the result open.
  TD_RULE_ANY_OPERANDS = 2,  // Otherwise there is at least one, unless the op takes none, and all are arrays.
};

// Before `infer` runs, the numbers of operands and callees, the flags and the op's type classes have been checked.
typedef struct td_shape_rule {
  td_status (*infer)(td_inference *in);
  unsigned flags;
  int callees;  // -1 if it varies.
} td_shape_rule;

// Indexed by opcode. Each op has a rule in one of these, or is elementwise.
extern const td_shape_rule td_movement_rules[TD_OPCODE_COUNT], td_indexing_rules[TD_OPCODE_COUNT],
    td_reduction_rules[TD_OPCODE_COUNT], td_algebra_rules[TD_OPCODE_COUNT], td_control_rules[TD_OPCODE_COUNT],
    td_collective_rules[TD_OPCODE_COUNT];
td_status td_infer_elementwise(td_inference *in);
td_status td_infer_custom_call(td_inference *in);
td_status td_infer_decomposition(td_inference *in);

static inline const td_shape *td_operand(const td_inference *in, size_t index) {
  return in->instruction->operands[index]->shape;
}
static inline bool td_same_dims(const td_shape *a, const td_shape *b) {
  return td_ints_equal(td_shape_dims(a), td_shape_dims(b));
}
static inline bool td_is_scalar_of(const td_shape *shape, td_type type) {
  return shape->type == type && shape->rank == 0;
}

// These set the result. They keep the lists that they are given.
TD_MUST_USE td_status td_result_is(td_inference *in, const td_shape *shape);
TD_MUST_USE td_status td_result_array(td_inference *in, td_type type, td_ints dims);
TD_MUST_USE td_status td_result_tuple(td_inference *in, size_t size, const td_shape *elements);
// A tuple of the operands.
TD_MUST_USE td_status td_infer_tuple(td_inference *in);
// An array of `dims` for each of the first `count` operands, in its type. Several make a tuple.
TD_MUST_USE td_status td_result_for_each(td_inference *in, size_t count, td_ints dims);

// A copy of an array's dimensions, to change.
int64_t *td_copy_dims(td_inference *in, const td_shape *array);

TD_MUST_USE td_status td_check_count(const char *name, td_ints list, size_t count);
TD_MUST_USE td_status td_check_range(const char *name, int64_t value, int64_t least, int64_t most);
// Enters dimension numbers in `taken`, which has `rank` entries. None may be out of range or taken already.
TD_MUST_USE td_status td_take_dims(const char *name, td_ints list, size_t rank, bool *taken);
// `dimensions` is one dimension of the array.
TD_MUST_USE td_status td_check_one_dimension(const td_inference *in, const td_shape *array);
// The operands from `first` to before `end` have equal dimensions.
TD_MUST_USE td_status td_check_same_dims(const td_inference *in, size_t first, size_t end);
// Multiplies `*span` by `reach`, within TD_MAX_INDEX_SPAN.
TD_MUST_USE td_status td_extend_span(int64_t *span, int64_t reach);
// The size of a dimension with `gap` more elements between neighbours, within TD_MAX_INDEX_SPAN.
TD_MUST_USE td_status td_dilate(int64_t size, int64_t gap, int64_t *dilated);
// Checks the window, and replaces each of `rank` sizes with the number of its positions there.
TD_MUST_USE td_status td_apply_window(const td_window *window, size_t rank, int64_t *sizes, int64_t *span);

TD_MUST_USE td_status td_check_parameter_count(const td_computation *callee, size_t count);
TD_MUST_USE td_status td_check_parameter(const td_computation *callee, size_t number, const td_shape *given);
TD_MUST_USE td_status td_check_root(const td_computation *callee, const td_shape *wanted);
// The callee takes a scalar for each of the first `count` operands, then the same again, and gives one for each.
TD_MUST_USE td_status td_check_reducer(td_inference *in, const td_computation *callee, size_t count);
