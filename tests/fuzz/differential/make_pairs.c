// Work on all pairs of two short lists of rows. Its arrays are far larger than its inputs and results, so it is
// streamed.
#include <math.h>

#include "tests/fuzz/differential/builder.h"

static value fold(scope *s, value x, list dimensions) {
  td_opcode opcode = ONE_OF(s->d, td_opcode, TD_OP_ADD, TD_OP_ADD, TD_OP_MAXIMUM, TD_OP_MINIMUM);
  scope inner = element_scope(s, 1, &x, false);
  inner.computation->root = emit(&inner, opcode, NULL, 2, inner.computation->parameters.items);
  return emit_calling(s, TD_OP_REDUCE, &(td_attributes){.dimensions = INTS(dimensions)}, inner.computation,
                      VALUES(x, emit_constant(s, x->shape->type, opcode == TD_OP_ADD ? 0 : 1)));
}

static list all_but(size_t rank, int64_t left_out) {
  list others = {0};
  for (int64_t d = 0; d < (int64_t)rank; d++) {
    if (d != left_out) push(&others, d);
  }
  return others;
}

// As softmax does.
static void subtract_a_fold(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 2);
  int64_t folded = between(s->d, 0, (int64_t)x->shape->rank - 1);
  value total = fold(s, x, (list){1, {folded}});
  emit(s, TD_OP_SUBTRACT, NULL, VALUES(x, emit_broadcast(s, total, dims_of(x), all_but(x->shape->rank, folded))));
}

// As the gradient of a maximum does.
static void find_the_largest(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 2);
  int64_t folded = between(s->d, 0, (int64_t)x->shape->rank - 1);
  value total = emit_broadcast(s, fold(s, x, (list){1, {folded}}), dims_of(x), all_but(x->shape->rank, folded));
  emit_converted(s, emit_compare(s, TD_DIR_EQ, x, total), x->shape->type);
}

static void make_small(scope *s, value x) {
  int64_t summed = between(s->d, 0, (int64_t)x->shape->rank - 1);
  if (chance(s->d, 50)) {
    fold(s, x, chance(s->d, 70) ? (list){1, {summed}} : all_but(x->shape->rank, summed));
    return;
  }
  value thin = fresh(s, x->shape->type, (list){2, {x->shape->dims[summed], between(s->d, 1, 3)}}, STYLE_SMALL);
  td_attributes attributes = {.dot = {TD_INTS(summed), TD_INTS(0)}};
  emit_instruction(
      s, (td_instruction){TD_OP_DOT, 0, shape_with(s, x->shape->type, (list){0}), &attributes, VALUES(x, thin)});
}

void make_pairs(scope *s) {
  td_type type = ONE_OF(s->d, td_type, TD_S32, TD_S32, TD_S32, TD_S8, TD_S64, TD_F32, TD_F32, TD_BF16);
  s->b->most_elements = TD_MAX(s->b->most_elements, 6000);
  int64_t batch = ONE_OF(s->d, int64_t, 1, 1, 2, 3, 5), width = between(s->d, 1, 3), room = 6000 / batch;
  int64_t rows = between(s->d, 12, 2 * (int64_t)sqrt((double)room));
  value left = fresh(s, type, (list){3, {batch, rows, width}}, STYLE_SMALL);
  value right = fresh(s, type, (list){3, {batch, between(s->d, 12, room / rows), width}}, STYLE_SMALL);
  td_attributes attributes = {.dot = {TD_INTS(2), TD_INTS(2), TD_INTS(0), TD_INTS(0)}};
  size_t first = s->arrays.count;
  emit_instruction(s, (td_instruction){TD_OP_DOT, 0, shape_with(s, type, (list){0}), &attributes, VALUES(left, right)});
  maker *const steps[] = {subtract_a_fold,  subtract_a_fold, subtract_a_fold,  make_elementwise,
                          make_elementwise, make_transpose,  make_reshape,     make_reverse,
                          make_slice,       make_pad,        make_concatenate, find_the_largest};
  for (int64_t count = between(s->d, 0, 5); count; count--) attempt(s, steps[between(s->d, 0, TD_COUNT(steps) - 1)]);
  for (size_t i = first, end = s->arrays.count; i < end; i++) {
    value x = s->arrays.items[i];
    bool is_large = x->operand_count && td_shape_element_count(x->shape) > 8 * rows;
    if (is_large && (i + 1 == end || chance(s->d, 40))) make_small(s, x);
  }
}
