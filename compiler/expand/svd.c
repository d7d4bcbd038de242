// Singular value decompositions. A matrix that is not square is first reduced to a square one by QR.
#include <float.h>
#include <math.h>

#include "compiler/expand/rotations.h"
#include "core/hlo/custom_calls.h"

enum { MOST_SWEEPS = 100, MOST_JACOBI_ROWS = 256 };

// A = U diag(values) V^H. The values are a column, in descending order. U and V are NULL if they are not wanted.
typedef struct factors {
  hlo_value values, u, v;
} factors;

static hlo_value adjoint(td_rewriter *r, hlo_value x) {
  return x ? mat_conjugate(r, mat_transpose_if(r, true, x)) : NULL;
}

static hlo_value call(td_rewriter *r, const char *target, const char *config, size_t count, hlo_value *operands) {
  return td_emit_plain(r, TD_OP_CUSTOM_CALL, TD_ATTRIBUTES(r, .custom_call_target = target, .backend_config = config),
                       count, operands);
}

static hlo_value multiply(td_rewriter *r, hlo_value x, hlo_value y) {
  td_attributes product = *mat_multiply(r, x, y, ROWS)->attributes;
  product.operand_precision = td_ints_copy(r->arena, TD_INTS(TD_PRECISION_HIGHEST, TD_PRECISION_HIGHEST));
  return td_emit_plain(r, TD_OP_DOT, TD_COPY(r->arena, td_attributes, &product, 1), TD_VALUES(x, y));
}

// Keeps the entries whose row compares so with their column.
static hlo_value keep(td_rewriter *r, hlo_value x, td_direction direction) {
  return mat_zero_unless(r, mat_place_is(r, x, ROWS, direction, td_emit_iota(r, TD_S64, td_dims_of(x), COLUMNS)), x);
}

static hlo_value q_factor(td_rewriter *r, hlo_value qr, int64_t columns) {
  hlo_value packed = td_emit_resize(r, td_emit_element(r, qr, 0), COLUMNS, columns);
  return call(r, "ProductOfElementaryHouseholderReflectors", NULL, TD_VALUES(packed, td_emit_element(r, qr, 1)));
}

// Columns that are nearly orthogonal keep their directions. Those that are zero get new ones.
static hlo_value orthonormalize(td_rewriter *r, hlo_value x) {
  hlo_value qr = call(r, "Qr", NULL, 1, &x), q = q_factor(r, qr, x->shape->dims[COLUMNS]);
  hlo_value diagonal = keep(r, mat_real_part(r, td_emit_element(r, qr, 0)), TD_DIR_EQ);
  hlo_value is_negative = mat_compare(r, TD_DIR_LT, mat_total(r, TD_OP_ADD, diagonal, TD_INTS(ROWS)), 0);
  return td_emit_select(r, mat_stretch(r, is_negative, td_dims_of(q)), td_emit_unary(r, TD_OP_NEGATE, q), q);
}

// ---- One-sided Jacobi rotations in 64 bits, which keep the small values of a matrix with graded rows or columns ----

// The state of the loops. TURNED says which rows this sweep has rotated, and BASIS is the product of the rotations.
enum { GOES_ON, TURNED, MATRIX, BASIS };

typedef struct rotating {
  double tolerance, least_square;  // A row counts as zero below that.
  size_t state_count;
} rotating;

static hlo_value squared_lengths(td_rewriter *r, hlo_value rows) {
  return mat_total(r, TD_OP_ADD, mat_squared_size(r, rows), TD_INTS(COLUMNS));
}

static hlo_value both(td_rewriter *r, hlo_value x, hlo_value y) {
  return td_emit_binary(r, TD_OP_AND, x, y);
}

static void rotate(td_rewriter *r, hlo_value round, hlo_value *state, const void *context) {
  const rotating *how = context;
  hlo_value rows = state[MATRIX], square = squared_lengths(r, rows);
  mat_pairs pairs = mat_pair_up(r, round, rows->shape->dims[ROWS]);
  hlo_value is_first = mat_for_each_row(r, td_emit_compare(r, TD_DIR_LT, pairs.self, pairs.partner), square);
  hlo_value overlap = td_emit_binary(r, TD_OP_MULTIPLY, rows, mat_conjugate(r, mat_take(r, rows, ROWS, pairs.partner)));
  overlap = mat_total(r, TD_OP_ADD, overlap, TD_INTS(COLUMNS));
  overlap =
      td_emit_select(r, is_first, overlap, mat_conjugate(r, mat_take(r, overlap, ROWS, pairs.partner)));  // Both agree.
  hlo_value size = td_emit_unary(r, TD_OP_ABS, overlap), other = mat_take(r, square, ROWS, pairs.partner);
  hlo_value bound =
      td_emit_binary(r, TD_OP_MULTIPLY, td_emit_unary(r, TD_OP_SQRT, square), td_emit_unary(r, TD_OP_SQRT, other));
  hlo_value turns = td_emit_compare(r, TD_DIR_GT, size, td_emit_with_number(r, TD_OP_MULTIPLY, bound, how->tolerance));
  turns = both(r, turns, mat_compare(r, TD_DIR_GT, td_emit_binary(r, TD_OP_MINIMUM, square, other), how->least_square));
  turns = both(r, turns, mat_for_each_row(r, td_emit_compare(r, TD_DIR_NE, pairs.self, pairs.partner), square));

  hlo_value half = td_emit_with_number(r, TD_OP_MULTIPLY, td_emit_binary(r, TD_OP_SUBTRACT, square, other), 0.5);
  hlo_value unit = td_emit_binary(r, TD_OP_MAXIMUM, td_emit_unary(r, TD_OP_ABS, half), size);
  hlo_value entry = mat_by_real(r, TD_OP_DIVIDE, overlap, unit);
  mat_rotation rotation = mat_find_rotation(r, entry, td_emit_binary(r, TD_OP_DIVIDE, half, unit), is_first, turns);
  for (size_t i = MATRIX; i < how->state_count; i++)
    state[i] = mat_rotate(r, state[i], ROWS, pairs.partner, rotation.cosine, rotation.sine);
  state[TURNED] = td_emit_binary(r, TD_OP_OR, state[TURNED], turns);
}

static void sweep(td_rewriter *r, hlo_value number, hlo_value *state, const void *context) {
  (void)number;
  state[TURNED] = td_emit_zeros(r, TD_PRED, td_dims_of(state[TURNED]));
  td_emit_loop(r, state[MATRIX]->shape->dims[ROWS], 1, ((const rotating *)context)->state_count, state, rotate,
               context);
  state[GOES_ON] = td_emit_reduce(r, TD_OP_OR, state[TURNED], td_emit_bits(r, TD_PRED, 0), TD_INTS(0, ROWS, COLUMNS));
}

static hlo_value unit_rows(td_rewriter *r, hlo_value rows, hlo_value lengths, hlo_value order, td_type type) {
  lengths = td_emit_select(r, mat_is_zero(r, lengths), td_emit_number(r, TD_F64, 1), lengths);
  return td_emit_convert(r, mat_take_rows(r, mat_by_real(r, TD_OP_DIVIDE, rows, lengths), order), type);
}

// It rotates until the given type cannot tell that the rows are not orthogonal.
static factors by_rotations(td_rewriter *r, hlo_value a, td_type real_type, bool has_vectors) {
  int64_t n = a->shape->dims[ROWS];
  bool is_single = real_type == TD_F32;
  rotating how = {fmax((is_single ? FLT_EPSILON : DBL_EPSILON) / 16, sqrt((double)n) * DBL_EPSILON),
                  is_single ? (double)FLT_TRUE_MIN * FLT_TRUE_MIN : DBL_MIN / DBL_EPSILON / DBL_EPSILON,
                  BASIS + has_vectors};
  hlo_value wide = mat_widen(r, a);
  hlo_value state[] = {td_emit_bits(r, TD_PRED, 1), td_emit_zeros(r, TD_PRED, TD_INTS(a->shape->dims[0], n, 1)), wide,
                       mat_identity(r, wide->shape->type, td_dims_of(a))};
  td_emit_loop_while(r, MOST_SWEEPS, how.state_count, state, sweep, &how);
  hlo_value lengths = td_emit_unary(r, TD_OP_SQRT, squared_lengths(r, state[MATRIX])), values = lengths;
  hlo_value order = mat_sort(r, &values, TD_DIR_GT);
  values = td_emit_convert(r, values, real_type);
  if (!has_vectors) return (factors){values};
  hlo_value basis_lengths = td_emit_unary(r, TD_OP_SQRT, squared_lengths(r, state[BASIS]));
  return (factors){values, adjoint(r, unit_rows(r, state[BASIS], basis_lengths, order, a->shape->type)),
                   orthonormalize(r, adjoint(r, unit_rows(r, state[MATRIX], lengths, order, a->shape->type)))};
}

// ---- Larger matrices ----

// [0 A^H; A 0] has the singular values and their negatives as eigenvalues, and [v; u] as eigenvectors. Nothing is
// squared, so small values are as exact as LAPACK's. The vectors of values near 0 mix with those of their negatives.
// QR makes V orthonormal again, from the largest value down, and the QR of A V gives U.
static factors by_eigh(td_rewriter *r, hlo_value a, bool has_vectors) {
  int64_t n = a->shape->dims[ROWS];
  hlo_value zeros = td_emit_zeros(r, a->shape->type, td_dims_of(a));
  hlo_value doubled = td_emit_resize(r, td_emit_concatenate(r, ROWS, TD_VALUES(zeros, a)), COLUMNS, 2 * n);
  hlo_value eigen = call(r, "Eigh", "1,1,100,1e-6", 1, &doubled);
  hlo_value values = td_emit_reverse(r, td_emit_range(r, td_emit_element(r, eigen, 1), 1, n, n), TD_INTS(1));
  values = td_emit_reshape(r, td_emit_with_number(r, TD_OP_MAXIMUM, values, 0), TD_INTS(a->shape->dims[0], n, 1));
  if (!has_vectors) return (factors){values};
  hlo_value v = td_emit_range(r, td_emit_resize(r, td_emit_element(r, eigen, 0), ROWS, n), COLUMNS, n, n);
  v = orthonormalize(r, td_emit_reverse(r, v, TD_INTS(COLUMNS)));
  return (factors){values, orthonormalize(r, multiply(r, a, v)), v};
}

// U gets so many columns.
static factors decompose_tall(td_rewriter *r, hlo_value a, int64_t columns, bool must_rotate) {
  int64_t m = a->shape->dims[ROWS], n = a->shape->dims[COLUMNS];
  hlo_value qr = m > n ? call(r, "Qr", NULL, 1, &a) : NULL;
  if (qr) a = keep(r, td_emit_resize(r, td_emit_element(r, qr, 0), ROWS, n), TD_DIR_LE);
  factors made = must_rotate || n <= MOST_JACOBI_ROWS ? by_rotations(r, a, mat_real_part(r, a)->shape->type, columns)
                                                      : by_eigh(r, a, columns);
  if (!qr || !columns) return made;
  hlo_value q = q_factor(r, qr, columns);
  made.u = multiply(r, td_emit_resize(r, q, COLUMNS, n), made.u);
  if (columns > n)
    made.u = td_emit_concatenate(r, COLUMNS, TD_VALUES(made.u, td_emit_range(r, q, COLUMNS, n, columns - n)));
  return made;
}

// A power of two to divide by. It leaves the largest entry well above 1, so that the small ones do not vanish.
static hlo_value scale_for(td_rewriter *r, hlo_value largest) {
  const td_type_info *type = td_type_of(largest->shape->type);
  hlo_value scale = td_emit_with_number(r, TD_OP_MULTIPLY, largest, ldexp(1, -(type->bias + 1) / 4));
  return mat_round_to_power(r, scale);
}

static hlo_value identity_like(td_rewriter *r, const td_shape *shape) {
  hlo_value rows = td_emit_iota(r, TD_S64, td_shape_dims(shape), (int64_t)shape->rank - 2);
  return td_emit_convert(r, mat_place_is(r, rows, (int64_t)shape->rank - 1, TD_DIR_EQ, rows), shape->type);
}

hlo_value td_expand_svd(td_rewriter *r, td_instruction *instruction) {
  const td_shape *wanted = instruction->shape->elements;
  hlo_value results[] = {td_emit_zeros(r, wanted[0].type, td_shape_dims(&wanted[0])), identity_like(r, &wanted[1]),
                         identity_like(r, &wanted[2])};
  if (!td_count_of(instruction->operands[0])) return td_emit_tuple(r, TD_COUNT(results), results);
  hlo_value a = mat_from(r, instruction->operands[0]);
  hlo_value largest = mat_total(r, TD_OP_MAXIMUM, mat_larger_part(r, a), TD_INTS(ROWS, COLUMNS));
  hlo_value scale = scale_for(r, largest), is_finite = td_emit_unary(r, TD_OP_IS_FINITE, largest);
  a = mat_by_real(r, TD_OP_DIVIDE, a, scale);
  bool is_wide = a->shape->dims[ROWS] < a->shape->dims[COLUMNS];
  size_t rank = wanted[1].rank;
  factors made =
      decompose_tall(r, is_wide ? adjoint(r, a) : a, is_wide ? wanted[2].dims[rank - 2] : wanted[1].dims[rank - 1],
                     td_custom_call_has(instruction->attributes, TD_BY_ROTATIONS));
  hlo_value own[] = {mat_by_real(r, TD_OP_MULTIPLY, made.values, scale), is_wide ? made.v : made.u,
                     adjoint(r, is_wide ? made.u : made.v)};
  for (size_t i = 0; i < TD_COUNT(own) && own[i]; i++)
    results[i] = mat_as_result(r, mat_nan_unless(r, is_finite, own[i]), results[i]);
  return td_emit_tuple(r, TD_COUNT(results), results);
}
