// Hermitian eigenproblems by Jacobi rotations. It always works in 64 bits: an entry goes through many more roundings
// than in LAPACK.
#include <float.h>
#include <math.h>

#include "compiler/expand/rotations.h"
#include "core/hlo/custom_calls.h"

enum { MOST_SWEEPS = 100 };

// The state of the loops. OFF is the matrix without its diagonal, which is the real column DIAGONAL. The rows of BASIS
// are the eigenvectors' conjugates. IS_OPEN says which matrices have not converged, and GOES_ON whether any has not.
// Only the loop over sweeps has GIVEN_DIAGONAL, which is DIAGONAL as it began.
enum { GOES_ON, IS_OPEN, OFF, DIAGONAL, BASIS, GIVEN_DIAGONAL, STATE_COUNT };

// An entry with a smaller square, beside a largest one of about 1, is not rotated away.
static const double LEAST_SQUARE = DBL_MIN / DBL_EPSILON;

static hlo_value as_row(td_rewriter *r, hlo_value column) {
  return td_emit_reshape(r, column, TD_INTS(column->shape->dims[0], 1, column->shape->dims[ROWS]));
}

// A column with the entry that joins each row to its partner. Both read the same one, so they agree exactly.
static hlo_value joining_entries(td_rewriter *r, hlo_value off, hlo_value self, hlo_value partner) {
  int64_t n = off->shape->dims[ROWS];
  hlo_value row = td_emit_binary(r, TD_OP_MINIMUM, self, partner),
            column = td_emit_binary(r, TD_OP_MAXIMUM, self, partner);
  hlo_value place = td_emit_binary(r, TD_OP_ADD, td_emit_with_number(r, TD_OP_MULTIPLY, row, (double)n), column);
  hlo_value upper = mat_take(r, td_emit_reshape(r, off, TD_INTS(off->shape->dims[0], n * n, 1)), ROWS, place);
  hlo_value is_first = mat_for_each_row(r, td_emit_compare(r, TD_DIR_LT, self, partner), upper);
  return td_emit_select(r, is_first, upper, mat_conjugate(r, upper));
}

// An index that is its own partner has a joining entry of 0, so it stays as it is.
static void rotate(td_rewriter *r, hlo_value round, hlo_value *state, const void *context) {
  (void)context;
  hlo_value off = state[OFF], diagonal = state[DIAGONAL];
  mat_pairs pairs = mat_pair_up(r, round, off->shape->dims[ROWS]);
  hlo_value self = pairs.self, partner = pairs.partner;

  hlo_value entry = joining_entries(r, off, self, partner), square = mat_squared_size(r, entry);
  hlo_value half = td_emit_binary(r, TD_OP_SUBTRACT, diagonal, mat_take(r, diagonal, ROWS, partner));
  half = td_emit_with_number(r, TD_OP_MULTIPLY, half, 0.5);
  hlo_value is_first = mat_for_each_row(r, td_emit_compare(r, TD_DIR_LT, self, partner), half);
  hlo_value turns = td_emit_binary(r, TD_OP_AND, mat_compare(r, TD_DIR_GT, square, LEAST_SQUARE),
                                   mat_stretch(r, state[IS_OPEN], td_dims_of(square)));
  mat_rotation rotation = mat_find_rotation(r, entry, half, is_first, turns);
  hlo_value cosine = rotation.cosine, sine = rotation.sine;

  hlo_value shift = mat_zero_unless(r, turns, td_emit_binary(r, TD_OP_DIVIDE, square, rotation.divisor));
  state[DIAGONAL] = td_emit_binary(r, TD_OP_ADD, diagonal, shift);
  state[BASIS] = mat_rotate(r, state[BASIS], ROWS, partner, cosine, sine);
  off = mat_rotate(r, mat_rotate(r, off, ROWS, partner, cosine, sine), COLUMNS, partner, as_row(r, cosine),
                   mat_conjugate(r, as_row(r, sine)));
  hlo_value is_apart =
      td_emit_binary(r, TD_OP_AND, mat_place_is(r, off, COLUMNS, TD_DIR_NE, mat_for_each_row(r, self, off)),
                     mat_place_is(r, off, COLUMNS, TD_DIR_NE, mat_for_each_row(r, partner, off)));
  state[OFF] = mat_zero_unless(r, is_apart, off);
}

// An entry is measured against the diagonal of its row and column, so that a graded matrix keeps its small eigenvalues.
// One that only became small by cancellation is rounding noise, which is worth no more sweeps.
static void test_convergence(td_rewriter *r, hlo_value *state, double tolerance) {
  hlo_value size = td_emit_binary(r, TD_OP_MAXIMUM, td_emit_unary(r, TD_OP_ABS, state[DIAGONAL]),
                                  td_emit_unary(r, TD_OP_ABS, state[GIVEN_DIAGONAL]));
  size = td_emit_with_number(r, TD_OP_MAXIMUM, size, sqrt(LEAST_SQUARE) / (tolerance * tolerance));
  size = td_emit_with_number(r, TD_OP_MINIMUM, size, 1);
  hlo_value unit = mat_by_real(r, TD_OP_MULTIPLY, mat_stretch(r, size, td_dims_of(state[OFF])), as_row(r, size));
  hlo_value weight = td_emit_binary(r, TD_OP_DIVIDE, mat_squared_size(r, state[OFF]), unit);
  weight = mat_total(r, TD_OP_ADD, weight, TD_INTS(ROWS, COLUMNS));
  state[IS_OPEN] = mat_compare(r, TD_DIR_GT, weight, tolerance * tolerance);
  state[GOES_ON] = td_emit_reduce(r, TD_OP_OR, state[IS_OPEN], td_emit_bits(r, TD_PRED, 0), TD_INTS(0, ROWS, COLUMNS));
}

static void sweep(td_rewriter *r, hlo_value number, hlo_value *state, const void *tolerance) {
  (void)number;
  td_emit_loop(r, state[OFF]->shape->dims[ROWS], 1, GIVEN_DIAGONAL, state, rotate, NULL);
  test_convergence(r, state, *(const double *)tolerance);
}

hlo_value td_expand_eigh(td_rewriter *r, td_instruction *instruction) {
  hlo_value given = instruction->operands[0];
  const td_shape *wanted = &instruction->shape->elements[1];
  if (!td_count_of(given))
    return td_emit_tuple(r, TD_VALUES(given, td_emit_zeros(r, wanted->type, td_shape_dims(wanted))));
  td_eigh_options options = td_eigh_options_of(instruction->attributes);
  hlo_value a = mat_widen(r, mat_from(r, given));
  hlo_value column = td_emit_iota(r, TD_S64, td_dims_of(a), COLUMNS), real = mat_real_part(r, a);
  hlo_value diagonal =
      mat_total(r, TD_OP_ADD, mat_zero_unless(r, mat_place_is(r, a, ROWS, TD_DIR_EQ, column), real), TD_INTS(COLUMNS));
  hlo_value triangle = mat_zero_unless(r, mat_place_is(r, a, ROWS, options.lower ? TD_DIR_GT : TD_DIR_LT, column), a);
  hlo_value largest = td_emit_binary(r, TD_OP_MAXIMUM,
                                     mat_total(r, TD_OP_MAXIMUM, mat_larger_part(r, triangle), TD_INTS(ROWS, COLUMNS)),
                                     mat_total(r, TD_OP_MAXIMUM, td_emit_unary(r, TD_OP_ABS, diagonal), TD_INTS(ROWS)));
  hlo_value is_finite = td_emit_unary(r, TD_OP_IS_FINITE, largest);
  // The scale is a product of two, of which the second is 1 unless the whole matrix is subnormal.
  hlo_value scale = mat_round_to_power(r, largest),
            rest = mat_round_to_power(r, mat_by_real(r, TD_OP_DIVIDE, largest, scale));
  triangle = mat_by_real(r, TD_OP_DIVIDE, mat_by_real(r, TD_OP_DIVIDE, triangle, scale), rest);

  hlo_value state[STATE_COUNT];
  state[OFF] = td_emit_binary(r, TD_OP_ADD, triangle, mat_conjugate(r, mat_transpose_if(r, true, triangle)));
  state[DIAGONAL] = mat_by_real(r, TD_OP_DIVIDE, mat_by_real(r, TD_OP_DIVIDE, diagonal, scale), rest);
  state[GIVEN_DIAGONAL] = state[DIAGONAL];
  state[BASIS] = mat_identity(r, a->shape->type, td_dims_of(a));
  double tolerance = wanted->type == TD_F64 ? DBL_EPSILON / 4 : FLT_EPSILON / 256;
  test_convergence(r, state, tolerance);
  td_emit_loop_while(r, MOST_SWEEPS, STATE_COUNT, state, sweep, &tolerance);

  hlo_value values = state[DIAGONAL], vectors = state[BASIS];
  if (options.sorted) vectors = mat_take_rows(r, vectors, mat_sort(r, &values, TD_DIR_LT));
  values = mat_by_real(r, TD_OP_MULTIPLY, mat_by_real(r, TD_OP_MULTIPLY, values, rest), scale);
  vectors = mat_nan_unless(r, is_finite, mat_normalize_rows(r, mat_conjugate(r, vectors)));
  values = td_emit_reshape(r, mat_nan_unless(r, is_finite, values), td_shape_dims(wanted));
  vectors = mat_as_result(r, mat_transpose_if(r, true, vectors), given);
  return td_emit_tuple(r, TD_VALUES(vectors, td_emit_convert(r, values, wanted->type)));
}
