// Tridiagonal systems, by elimination with partial pivoting. Arrays are [row, column, batch] here. A row has three
// neighbouring coefficients, and then its right side.
#include <math.h>

#include "compiler/expand/matrices.h"
#include "core/hlo/custom_calls.h"

enum { DOWN = 0, ACROSS = 1, COEFFICIENTS = 3 };

static hlo_value entry(td_rewriter *r, hlo_value rows, int64_t column) {
  return td_emit_range(r, rows, ACROSS, column, 1);
}

static hlo_value right_side(td_rewriter *r, hlo_value rows) {
  return td_emit_range(r, rows, ACROSS, COEFFICIENTS, rows->shape->dims[ACROSS] - COEFFICIENTS);
}

// Drops the first coefficient, so that the row starts one column later.
static hlo_value shift(td_rewriter *r, hlo_value row) {
  hlo_value rest = td_emit_resize(r, td_emit_range(r, row, ACROSS, 1, COEFFICIENTS - 1), ACROSS, COEFFICIENTS);
  return td_emit_concatenate(r, ACROSS, TD_VALUES(rest, right_side(r, row)));
}

static hlo_value minus_multiple(td_rewriter *r, hlo_value x, hlo_value factor, hlo_value y) {
  return td_emit_binary(r, TD_OP_SUBTRACT, x,
                        td_emit_binary(r, TD_OP_MULTIPLY, mat_stretch(r, factor, td_dims_of(y)), y));
}

static hlo_value one_for_zero(td_rewriter *r, hlo_value x) {
  return td_emit_select(r, mat_is_zero(r, x), td_emit_number(r, x->shape->type, 1), x);
}

// The state is the rows, which are finished above this one, and what is left of this one.
static void eliminate(td_rewriter *r, hlo_value row, hlo_value *state, const void *context) {
  (void)context;
  hlo_value rest = state[1],
            below = td_emit_dynamic_range(r, state[0], DOWN, td_emit_with_number(r, TD_OP_ADD, row, 1), 1);
  hlo_value swaps = td_emit_compare(r, TD_DIR_GT, td_emit_unary(r, TD_OP_ABS, entry(r, below, 0)),
                                    td_emit_unary(r, TD_OP_ABS, entry(r, rest, 0)));
  swaps = mat_stretch(r, swaps, td_dims_of(rest));
  hlo_value pivot = td_emit_select(r, swaps, below, rest), other = td_emit_select(r, swaps, rest, below);
  hlo_value factor = td_emit_binary(r, TD_OP_DIVIDE, entry(r, other, 0), one_for_zero(r, entry(r, pivot, 0)));
  state[0] = td_emit_update_range(r, state[0], DOWN, row, pivot);
  state[1] = shift(r, minus_multiple(r, other, factor, pivot));
}

// The state is the finished rows, their pivots, the solution, and its two rows after this one.
static void substitute(td_rewriter *r, hlo_value turn, hlo_value *state, const void *context) {
  (void)context;
  hlo_value place =
      td_emit_binary(r, TD_OP_SUBTRACT, td_emit_number(r, TD_S64, (double)state[0]->shape->dims[DOWN] - 1), turn);
  hlo_value row = td_emit_dynamic_range(r, state[0], DOWN, place, 1), x = right_side(r, row);
  for (int64_t i = 1; i < COEFFICIENTS; i++) x = minus_multiple(r, x, entry(r, row, i), state[2 + i]);
  x = td_emit_binary(r, TD_OP_DIVIDE, x,
                     mat_stretch(r, td_emit_dynamic_range(r, state[1], DOWN, place, 1), td_dims_of(x)));
  state[2] = td_emit_update_range(r, state[2], DOWN, place, x);
  state[4] = state[3];
  state[3] = x;
}

static hlo_value lift_pivots(td_rewriter *r, hlo_value pivots, hlo_value rows) {
  hlo_value least = mat_total(r, TD_OP_MAXIMUM, mat_larger_part(r, td_emit_resize(r, rows, ACROSS, COEFFICIENTS)),
                              TD_INTS(DOWN, ACROSS));
  const td_type_info *type = td_type_of(least->shape->type);
  least = td_emit_with_number(r, TD_OP_MULTIPLY, least, ldexp(1, -type->mantissa_bits));
  least = mat_stretch(r, td_emit_with_number(r, TD_OP_MAXIMUM, least, ldexp(1, 1 - type->bias)), td_dims_of(pivots));
  hlo_value lifted = mat_by_real(r, TD_OP_MULTIPLY, td_emit_unary(r, TD_OP_SIGN, one_for_zero(r, pivots)), least);
  return td_emit_select(r, td_emit_compare(r, TD_DIR_LT, td_emit_unary(r, TD_OP_ABS, pivots), least), lifted, pivots);
}

hlo_value td_expand_tridiagonal_solve(td_rewriter *r, td_instruction *instruction) {
  if (!td_count_of(instruction)) return instruction->operands[COEFFICIENTS];
  hlo_value b = mat_from(r, instruction->operands[COEFFICIENTS]), parts[] = {NULL, NULL, NULL, b};
  int64_t batch = b->shape->dims[0], n = b->shape->dims[ROWS];
  for (size_t i = 0; i < COEFFICIENTS; i++)
    parts[i] = td_emit_reshape(r, td_emit_convert(r, instruction->operands[i], b->shape->type), TD_INTS(batch, n, 1));
  parts[2] = mat_zero_unless(r, mat_place_is(r, parts[2], ROWS, TD_DIR_LT, td_emit_number(r, TD_S64, (double)n - 1)),
                             parts[2]);
  hlo_value rows =
      td_emit_transpose(r, td_emit_concatenate(r, COLUMNS, TD_COUNT(parts), parts), TD_INTS(ROWS, COLUMNS, 0));
  hlo_value down[] = {rows, shift(r, td_emit_range(r, rows, DOWN, 0, 1))};
  if (n > 1) td_emit_loop(r, n - 1, 1, TD_COUNT(down), down, eliminate, NULL);
  rows = td_emit_update_range(r, down[0], DOWN, td_emit_number(r, TD_S64, (double)n - 1), down[1]);

  hlo_value pivots = entry(r, rows, 0), none = td_emit_zeros(r, b->shape->type, td_dims_of(right_side(r, down[1])));
  if (td_custom_call_has(instruction->attributes, TD_LIFTS_PIVOTS)) pivots = lift_pivots(r, pivots, rows);
  hlo_value up[] = {rows, pivots, td_emit_zeros(r, b->shape->type, td_dims_of(right_side(r, rows))), none, none};
  td_emit_loop(r, n, 1, TD_COUNT(up), up, substitute, NULL);
  hlo_value is_regular = td_emit_unary(r, TD_OP_NOT, mat_total(r, TD_OP_OR, mat_is_zero(r, pivots), TD_INTS(DOWN)));
  return mat_as_result(r, td_emit_transpose(r, mat_nan_unless(r, is_regular, up[2]), TD_INTS(2, DOWN, ACROSS)),
                       instruction);
}
