// For A = Q R, the matrix [0 R^H; R 0] has the singular values and their negatives as eigenvalues, and [v; u] as
// eigenvectors. Nothing is squared, so small values are as exact as LAPACK's. The vectors of values near 0 mix with
// those of their negatives. QR makes V orthonormal again, from the largest value down, and the QR of A V gives U.
#include "core/formats/svd.h"

typedef td_instruction *value;

static int64_t rows_of(value x) {
  return x->shape->dims[x->shape->rank - 2];
}

static int64_t columns_of(value x) {
  return x->shape->dims[x->shape->rank - 1];
}

static td_type real_type(value x) {
  td_type type = x->shape->type;
  return td_type_is(type, TD_CLASS_COMPLEX) ? td_type_of(type)->component : type;
}

static td_ints ending_in(td_replacer r, td_ints start, td_ints end) {
  return td_ints_join(td_replacer_arena(r), start, end);
}

// With the batch of the matrices `x`.
static const td_shape *batch_of(td_replacer r, value x, td_type type, td_ints sizes) {
  td_ints dims = ending_in(r, (td_ints){x->shape->rank - 2, x->shape->dims}, sizes);
  return td_array_shape(td_replacer_arena(r), type, dims.count, dims.items);
}

// The numbers of the batch's dimensions, and then these, which count from the rows.
static td_ints batch_and(td_replacer r, value x, size_t count, int64_t first, int64_t step) {
  size_t batch = x->shape->rank - 2;
  return ending_in(r, td_replacer_series(r, batch, 0, 1), td_replacer_series(r, count, (int64_t)batch + first, step));
}

// Adds zeros before and after the rows and the columns. Negative amounts cut.
static value frame(td_replacer r, value x, int64_t top, int64_t bottom, int64_t left, int64_t right) {
  td_ints none = td_replacer_series(r, x->shape->rank - 2, 0, 0);
  td_attributes padding = {.pad_low = ending_in(r, none, TD_INTS(top, left)),
                           .pad_high = ending_in(r, none, TD_INTS(bottom, right)),
                           .pad_interior = td_replacer_series(r, x->shape->rank, 0, 0)};
  td_type type = x->shape->type;
  const td_shape *shape = batch_of(r, x, type, TD_INTS(top + rows_of(x) + bottom, left + columns_of(x) + right));
  value zero = td_replacer_fill(r, td_array_shape(td_replacer_arena(r), type, 0, NULL), 0);
  return td_replacer_emit(r, TD_OP_PAD, shape, &padding, TD_OPERANDS(x, zero));
}

// Keeps the entries whose row compares so with their column.
static value keep(td_replacer r, value x, td_direction direction) {
  const td_shape *shape = td_array_shape(td_replacer_arena(r), TD_S32, x->shape->rank, x->shape->dims);
  value places[2];
  for (size_t i = 0; i < 2; i++) {
    td_attributes along = {.dimensions = td_replacer_series(r, 1, (int64_t)(shape->rank - 2 + i), 0)};
    places[i] = td_replacer_emit(r, TD_OP_IOTA, shape, &along, 0, NULL);
  }
  value kept = td_replacer_compare(r, direction, places[0], places[1]), zeros = td_replacer_fill(r, x->shape, 0);
  return td_replacer_emit(r, TD_OP_SELECT, x->shape, NULL, TD_OPERANDS(kept, x, zeros));
}

static value multiply(td_replacer r, value x, value y) {
  td_ints batch = batch_and(r, x, 0, 0, 0);
  td_attributes product = {.dot = {.lhs_batch = batch,
                                   .rhs_batch = batch,
                                   .lhs_contracting = td_replacer_series(r, 1, (int64_t)batch.count + 1, 0),
                                   .rhs_contracting = td_replacer_series(r, 1, (int64_t)batch.count, 0)},
                           .operand_precision = td_replacer_series(r, 2, TD_PRECISION_HIGHEST, 0)};
  const td_shape *shape = batch_of(r, x, x->shape->type, TD_INTS(rows_of(x), columns_of(y)));
  return td_replacer_emit(r, TD_OP_DOT, shape, &product, TD_OPERANDS(x, y));
}

static value part_of(td_replacer r, td_opcode part, value x) {
  const td_shape *shape = td_array_shape(td_replacer_arena(r), real_type(x), x->shape->rank, x->shape->dims);
  return td_replacer_emit(r, part, shape, NULL, TD_OPERANDS(x));
}

td_instruction *td_replace_adjoint(td_replacer r, td_instruction *x) {
  const td_shape *shape = batch_of(r, x, x->shape->type, TD_INTS(columns_of(x), rows_of(x)));
  x = td_replacer_emit(r, TD_OP_TRANSPOSE, shape, &(td_attributes){.dimensions = batch_and(r, x, 2, 1, -1)},
                       TD_OPERANDS(x));
  if (!td_type_is(shape->type, TD_CLASS_COMPLEX)) return x;
  value real = part_of(r, TD_OP_REAL, x), negated = part_of(r, TD_OP_NEGATE, part_of(r, TD_OP_IMAG, x));
  return td_replacer_emit(r, TD_OP_COMPLEX, shape, NULL, TD_OPERANDS(real, negated));
}

// Of matrices that are not wide. Each gives a matrix like `x` and a vector for its columns.
static value decompose(td_replacer r, value x, const char *target, const char *config, td_type vector_type) {
  const td_shape results[] = {*x->shape, *batch_of(r, x, vector_type, TD_INTS(columns_of(x)))};
  td_attributes call = {.custom_call_target = target, .backend_config = config};
  return td_replacer_emit(r, TD_OP_CUSTOM_CALL, td_replacer_tuple_shape(r, 2, results), &call, TD_OPERANDS(x));
}

static value qr(td_replacer r, value x) {
  return decompose(r, x, "Qr", NULL, x->shape->type);
}

static value r_factor(td_replacer r, value factors) {
  value packed = td_replacer_element(r, factors, 0);
  return keep(r, frame(r, packed, 0, columns_of(packed) - rows_of(packed), 0, 0), TD_DIR_LE);
}

static value q_factor(td_replacer r, value factors, int64_t columns) {
  value packed = td_replacer_element(r, factors, 0), scales = td_replacer_element(r, factors, 1);
  packed = frame(r, packed, 0, 0, 0, columns - columns_of(packed));
  td_attributes call = {.custom_call_target = "ProductOfElementaryHouseholderReflectors"};
  return td_replacer_emit(r, TD_OP_CUSTOM_CALL, packed->shape, &call, TD_OPERANDS(packed, scales));
}

// The last `count` along the last dimension, from the end backwards.
static value largest_first(td_replacer r, value x, int64_t count) {
  size_t rank = x->shape->rank;
  td_ints sizes = ending_in(r, (td_ints){rank - 1, x->shape->dims}, TD_INTS(count));
  const td_shape *shape = td_array_shape(td_replacer_arena(r), x->shape->type, rank, sizes.items);
  x = td_replacer_emit(r, TD_OP_REVERSE, x->shape,
                       &(td_attributes){.dimensions = td_replacer_series(r, 1, (int64_t)rank - 1, 0)}, TD_OPERANDS(x));
  td_attributes bounds = {.slice_starts = td_replacer_series(r, rank, 0, 0),
                          .slice_limits = sizes,
                          .slice_strides = td_replacer_series(r, rank, 1, 0)};
  return td_replacer_emit(r, TD_OP_SLICE, shape, &bounds, TD_OPERANDS(x));
}

// Negates the columns of Q for which the diagonal of R, which is real, is negative.
static value positive_q_factor(td_replacer r, value factors, int64_t columns) {
  value q = q_factor(r, factors, columns), diagonal = keep(r, part_of(r, TD_OP_REAL, r_factor(r, factors)), TD_DIR_EQ);
  int64_t n = columns_of(diagonal);
  value ones = td_replacer_fill(r, batch_of(r, q, real_type(q), TD_INTS(1, n)), 1);
  value sums = multiply(r, ones, frame(r, diagonal, 0, 0, 0, columns - n));
  sums = td_replacer_emit(r, TD_OP_RESHAPE, batch_of(r, q, real_type(q), TD_INTS(columns)), NULL, TD_OPERANDS(sums));
  value is_negative = td_replacer_compare(r, TD_DIR_LT, sums, td_replacer_fill(r, sums->shape, 0));
  is_negative = td_replacer_emit(r, TD_OP_BROADCAST, batch_of(r, q, TD_PRED, TD_INTS(rows_of(q), columns)),
                                 &(td_attributes){.dimensions = batch_and(r, q, 1, 1, 0)}, TD_OPERANDS(is_negative));
  value negated = td_replacer_emit(r, TD_OP_NEGATE, q->shape, NULL, TD_OPERANDS(q));
  return td_replacer_emit(r, TD_OP_SELECT, q->shape, NULL, TD_OPERANDS(is_negative, negated, q));
}

td_svd td_replace_svd(td_replacer r, td_instruction *a, bool is_full) {
  int64_t m = rows_of(a), n = columns_of(a);
  if (m < n) {
    td_svd tall = td_replace_svd(r, td_replace_adjoint(r, a), is_full);
    return (td_svd){tall.v, tall.values, tall.u};
  }
  value lower_half = frame(r, m > n ? r_factor(r, qr(r, a)) : a, n, 0, 0, n);
  value eigen = decompose(r, lower_half, "Eigh", "1,1,100,1e-6", real_type(a));
  value values = largest_first(r, td_replacer_element(r, eigen, 1), n), zeros = td_replacer_fill(r, values->shape, 0);
  values = td_replacer_emit(r, TD_OP_MAXIMUM, values->shape, NULL, TD_OPERANDS(values, zeros));
  value rough_v = frame(r, largest_first(r, td_replacer_element(r, eigen, 0), n), 0, -n, 0, 0);
  value v = q_factor(r, qr(r, rough_v), n);
  return (td_svd){positive_q_factor(r, qr(r, multiply(r, a, v)), is_full ? m : n), values, v};
}
