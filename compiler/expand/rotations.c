#include "compiler/expand/rotations.h"

mat_pairs mat_pair_up(td_rewriter *r, hlo_value round, int64_t n) {
  hlo_value self = td_emit_iota(r, TD_S64, TD_INTS(n), 0), partner = td_emit_binary(r, TD_OP_SUBTRACT, round, self);
  return (mat_pairs){self, td_emit_select(r, mat_compare(r, TD_DIR_LT, partner, 0),
                                          td_emit_with_number(r, TD_OP_ADD, partner, (double)n), partner)};
}

hlo_value mat_take(td_rewriter *r, hlo_value x, int64_t dimension, hlo_value order) {
  int64_t *sizes = TD_COPY(r->arena, int64_t, x->shape->dims, COLUMNS + 1);
  sizes[dimension] = 1;
  td_ints along = td_ints_copy(r->arena, TD_INTS(dimension));
  td_ints others = td_ints_copy(r->arena, TD_INTS(0, ROWS + COLUMNS - dimension));
  const td_attributes *attributes = TD_ATTRIBUTES(r, .slice_sizes = {COLUMNS + 1, sizes},
                                                  .index_dims = {others, along, along, .index_vector_dim = 1});
  return td_emit_plain(r, TD_OP_GATHER, attributes, TD_VALUES(x, order));
}

hlo_value mat_for_each_row(td_rewriter *r, hlo_value list, hlo_value model) {
  return td_emit_broadcast(r, list, td_dims_of(model), TD_INTS(ROWS));
}

mat_rotation mat_find_rotation(td_rewriter *r, hlo_value entry, hlo_value half, hlo_value is_first, hlo_value turns) {
  hlo_value radius =
      td_emit_unary(r, TD_OP_SQRT, td_emit_binary(r, TD_OP_ADD, mat_squared_size(r, half), mat_squared_size(r, entry)));
  hlo_value rises = td_emit_select(r, mat_is_zero(r, half), is_first, mat_compare(r, TD_DIR_GT, half, 0));
  hlo_value divisor =
      td_emit_binary(r, TD_OP_ADD, half, td_emit_select(r, rises, radius, td_emit_unary(r, TD_OP_NEGATE, radius)));
  hlo_value tangent = mat_zero_unless(r, turns, mat_by_real(r, TD_OP_DIVIDE, entry, divisor));
  hlo_value secant = td_emit_unary(r, TD_OP_SQRT, td_emit_with_number(r, TD_OP_ADD, mat_squared_size(r, tangent), 1));
  hlo_value cosine = td_emit_binary(r, TD_OP_DIVIDE, td_emit_number(r, TD_F64, 1), secant);
  return (mat_rotation){cosine, mat_by_real(r, TD_OP_MULTIPLY, tangent, cosine), divisor};
}

hlo_value mat_rotate(td_rewriter *r, hlo_value x, int64_t dimension, hlo_value partner, hlo_value cosine,
                     hlo_value sine) {
  hlo_value other =
      td_emit_binary(r, TD_OP_MULTIPLY, mat_take(r, x, dimension, partner), mat_stretch(r, sine, td_dims_of(x)));
  return td_emit_binary(r, TD_OP_ADD, mat_by_real(r, TD_OP_MULTIPLY, x, cosine), other);
}

hlo_value mat_sort(td_rewriter *r, hlo_value *values, td_direction direction) {
  td_rewriter before = td_rewrite_callee(r, "before");
  for (size_t i = 0; i < 4; i++) td_emit_scalar_parameter(&before, i < 2 ? TD_F64 : TD_S32);
  hlo_value *pair = before.computation->parameters.items;
  before.computation->root = td_emit_compare(&before, direction, pair[0], pair[1]);
  const td_attributes *along = TD_ATTRIBUTES(r, .dimensions = td_ints_copy(r->arena, TD_INTS(ROWS)), .is_stable = true);
  hlo_value places = td_emit_iota(r, TD_S32, td_dims_of(*values), ROWS);
  hlo_value sorted = td_emit_calling(r, TD_OP_SORT, along, before.computation, TD_VALUES(*values, places));
  *values = td_emit_element(r, sorted, 0);
  return td_emit_element(r, sorted, 1);
}
