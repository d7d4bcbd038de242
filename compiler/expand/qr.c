// QR by Householder reflections, and the product of such reflections. A block of them is applied at once, as
// I - Y T Y^H. Every matrix but T is transposed here, so that a reflector is a row.
#include "compiler/expand/matrices.h"

// The state of the loops. TAUS is a column. Only the loop within a block has FIRST, the number of its first reflector,
// and only the product has PACKED.
enum { MATRIX = 0, TAUS = 1, FIRST = 2, PACKED = 2 };

static int64_t reflectors_in_block(int64_t count) {
  return count <= MAX_BLOCK ? count : mat_block_size(count);
}

static hlo_value times(td_rewriter *r, hlo_value x, hlo_value stretched) {
  return td_emit_binary(r, TD_OP_MULTIPLY, x, mat_stretch(r, stretched, td_dims_of(x)));
}

// Rows that start with zeros and a one, from rows that hold R there. `diagonal` is where each has its one.
static hlo_value unpack(td_rewriter *r, hlo_value packed, hlo_value diagonal) {
  hlo_value one = td_emit_convert(r, mat_place_is(r, packed, COLUMNS, TD_DIR_EQ, diagonal), packed->shape->type);
  return td_emit_select(r, mat_place_is(r, packed, COLUMNS, TD_DIR_GT, diagonal), packed, one);
}

// Replaces `*row` with its part of R and its reflector, and gives the factor. The row is scaled down while it is
// squared.
static hlo_value make_reflector(td_rewriter *r, hlo_value *row, hlo_value diagonal) {
  td_type type = (*row)->shape->type;
  td_ints dims = td_dims_of(*row);
  hlo_value alpha = td_emit_dynamic_range(r, *row, COLUMNS, diagonal, 1);
  hlo_value tail = mat_zero_unless(r, mat_place_is(r, *row, COLUMNS, TD_DIR_GT, diagonal), *row);
  hlo_value largest = mat_total(r, TD_OP_MAXIMUM, mat_larger_part(r, tail), TD_INTS(COLUMNS));
  hlo_value is_done = mat_is_zero(r, largest);
  if (td_type_is(type, TD_CLASS_COMPLEX)) {
    is_done = td_emit_binary(r, TD_OP_AND, is_done, mat_is_zero(r, td_emit_unary(r, TD_OP_IMAG, alpha)));
  }
  hlo_value scale = td_emit_binary(r, TD_OP_MAXIMUM, largest, mat_larger_part(r, alpha));
  alpha = mat_by_real(r, TD_OP_DIVIDE, alpha, scale);
  tail = mat_by_real(r, TD_OP_DIVIDE, tail, scale);
  hlo_value squares = mat_total(r, TD_OP_ADD, mat_squared_size(r, tail), TD_INTS(COLUMNS));
  hlo_value norm = td_emit_unary(r, TD_OP_SQRT, td_emit_binary(r, TD_OP_ADD, squares, mat_squared_size(r, alpha)));
  hlo_value is_negative = td_emit_compare(r, TD_DIR_LT, mat_real_part(r, alpha), td_emit_bits(r, norm->shape->type, 0));
  hlo_value beta = td_emit_select(r, is_negative, norm, td_emit_unary(r, TD_OP_NEGATE, norm));
  hlo_value gap = td_emit_binary(r, TD_OP_SUBTRACT, alpha, td_emit_convert(r, beta, type));

  hlo_value packed = td_emit_binary(r, TD_OP_DIVIDE, tail, mat_stretch(r, gap, dims));
  hlo_value on_diagonal = td_emit_convert(r, td_emit_binary(r, TD_OP_MULTIPLY, beta, scale), type);
  packed = td_emit_select(r, mat_place_is(r, packed, COLUMNS, TD_DIR_EQ, diagonal), mat_stretch(r, on_diagonal, dims),
                          packed);
  hlo_value stays =
      td_emit_binary(r, TD_OP_OR, mat_place_is(r, packed, COLUMNS, TD_DIR_LT, diagonal), mat_stretch(r, is_done, dims));
  *row = td_emit_select(r, stays, *row, packed);
  hlo_value tau = mat_by_real(r, TD_OP_DIVIDE, td_emit_unary(r, TD_OP_NEGATE, gap), beta);
  return td_emit_select(r, is_done, td_emit_bits(r, type, 0), tau);
}

// Each row of `c`, less `tau` times its part along `v`.
static hlo_value reflect_once(td_rewriter *r, hlo_value v, hlo_value tau, hlo_value c) {
  hlo_value along = times(r, mat_multiply(r, c, mat_conjugate(r, v), COLUMNS), tau);
  return td_emit_binary(r, TD_OP_SUBTRACT, c, times(r, mat_stretch(r, v, td_dims_of(c)), along));
}

static void factor_row(td_rewriter *r, hlo_value k, hlo_value *state, const void *context) {
  (void)context;
  hlo_value panel = state[MATRIX], diagonal = td_emit_binary(r, TD_OP_ADD, state[FIRST], k);
  td_ints dims = td_dims_of(panel);
  hlo_value row = td_emit_dynamic_range(r, panel, ROWS, k, 1), tau = make_reflector(r, &row, diagonal);
  hlo_value reflected = reflect_once(r, unpack(r, row, diagonal), mat_conjugate(r, tau), panel);
  panel = td_emit_select(r, mat_place_is(r, panel, ROWS, TD_DIR_EQ, k), mat_stretch(r, row, dims), panel);
  state[MATRIX] = td_emit_select(r, mat_place_is(r, panel, ROWS, TD_DIR_GT, k), reflected, panel);
  state[TAUS] = td_emit_update_range(r, state[TAUS], ROWS, k, tau);
}

// Applies the product of a block's reflectors, or its adjoint, to each row of `c`. With D for the factors and U for the
// part of Y^H Y above its diagonal, T is (I + D U)^-1 D.
static hlo_value reflect(td_rewriter *r, hlo_value packed, hlo_value taus, hlo_value first, bool adjoint, hlo_value c) {
  hlo_value y =
      unpack(r, packed, td_emit_binary(r, TD_OP_ADD, td_emit_iota(r, TD_S64, td_dims_of(packed), ROWS), first));
  hlo_value conjugated = mat_conjugate(r, y), products = times(r, mat_multiply(r, conjugated, y, COLUMNS), taus);
  hlo_value d = times(r, mat_identity(r, y->shape->type, td_dims_of(products)), taus);
  const td_attributes *upper = TD_ATTRIBUTES(r, .left_side = true, .unit_diagonal = true, .transpose_a = TD_A_PLAIN);
  hlo_value t = td_emit_plain(r, TD_OP_TRIANGULAR_SOLVE, upper, TD_VALUES(products, d));
  hlo_value along = mat_multiply(r, c, conjugated, COLUMNS);
  along = adjoint ? mat_multiply(r, along, mat_conjugate(r, t), ROWS) : mat_multiply(r, along, t, COLUMNS);
  return td_emit_binary(r, TD_OP_SUBTRACT, c, mat_multiply(r, along, y, ROWS));
}

static void factor_block(td_rewriter *r, hlo_value first, hlo_value *state, const void *context) {
  int64_t block = *(const int64_t *)context;
  hlo_value a = state[MATRIX];
  hlo_value inner[] = {td_emit_dynamic_range(r, a, ROWS, first, block),
                       td_emit_zeros(r, a->shape->type, TD_INTS(a->shape->dims[0], block, 1)), first};
  td_emit_loop(r, block, 1, TD_COUNT(inner), inner, factor_row, NULL);
  if (block < a->shape->dims[ROWS]) {
    hlo_value reflected = reflect(r, inner[MATRIX], inner[TAUS], first, true, a);
    a = td_emit_select(r, mat_place_is(r, a, ROWS, TD_DIR_GE, first), reflected, a);
  }
  state[MATRIX] = td_emit_update_range(r, a, ROWS, first, inner[MATRIX]);
  state[TAUS] = td_emit_update_range(r, state[TAUS], ROWS, first, inner[TAUS]);
}

// Padding is zeros, which need no reflection. Scaling a column scales its part of R and changes no reflector.
hlo_value td_expand_qr(td_rewriter *r, td_instruction *instruction) {
  hlo_value given = instruction->operands[0];
  td_ints tau_dims = td_shape_dims(&instruction->shape->elements[TAUS]);
  if (!td_count_of(given)) return td_emit_tuple(r, TD_VALUES(given, td_emit_zeros(r, given->shape->type, tau_dims)));
  hlo_value a = mat_transpose_if(r, true, mat_from(r, given));
  int64_t batch = a->shape->dims[0], rows = a->shape->dims[ROWS], columns = a->shape->dims[COLUMNS];
  int64_t steps = TD_MIN(rows, columns), block = reflectors_in_block(steps), padded = TD_ROUND_UP(steps, block);
  hlo_value scale = mat_safe_scale(r, mat_total(r, TD_OP_MAXIMUM, mat_larger_part(r, a), TD_INTS(COLUMNS)));
  a = mat_by_real(r, TD_OP_DIVIDE, a, scale);
  a = td_emit_resize(r, td_emit_resize(r, a, ROWS, TD_MAX(rows, padded)), COLUMNS, TD_MAX(columns, padded));
  hlo_value state[] = {a, td_emit_zeros(r, a->shape->type, TD_INTS(batch, padded, 1))};
  td_emit_loop(r, padded, block, TD_COUNT(state), state, factor_block, &block);
  a = td_emit_resize(r, td_emit_resize(r, state[MATRIX], ROWS, rows), COLUMNS, columns);
  hlo_value is_in_r = mat_place_is(r, a, COLUMNS, TD_DIR_LE, td_emit_iota(r, TD_S64, td_dims_of(a), ROWS));
  a = td_emit_select(r, is_in_r, mat_by_real(r, TD_OP_MULTIPLY, a, scale), a);
  state[MATRIX] = mat_as_result(r, mat_transpose_if(r, true, a), given);
  hlo_value taus = td_emit_reshape(r, td_emit_resize(r, state[TAUS], ROWS, steps), tau_dims);
  state[TAUS] = td_emit_convert(r, taus, given->shape->type);
  return td_emit_tuple(r, TD_COUNT(state), state);
}

// The last block comes first.
static void apply_block(td_rewriter *r, hlo_value done, hlo_value *state, const void *context) {
  int64_t block = *(const int64_t *)context;
  hlo_value last = td_emit_bits(r, TD_S64, (uint64_t)(state[TAUS]->shape->dims[ROWS] - block));
  hlo_value first = td_emit_binary(r, TD_OP_SUBTRACT, last, done);
  hlo_value packed = td_emit_dynamic_range(r, state[PACKED], ROWS, first, block);
  hlo_value taus = td_emit_dynamic_range(r, state[TAUS], ROWS, first, block);
  state[MATRIX] = block == 1 ? reflect_once(r, unpack(r, packed, first), taus, state[MATRIX])
                             : reflect(r, packed, taus, first, false, state[MATRIX]);
}

hlo_value td_expand_householder_product(td_rewriter *r, td_instruction *instruction) {
  if (!td_count_of(instruction)) return instruction->operands[0];
  hlo_value packed = mat_transpose_if(r, true, mat_from(r, instruction->operands[0])), taus = instruction->operands[1];
  int64_t steps = taus->shape->dims[taus->shape->rank - 1];
  hlo_value q = mat_identity(r, packed->shape->type, td_dims_of(packed));
  if (steps) {
    // Factors that come from no QR make the terms of a block cancel, so a few are applied one by one.
    int64_t block = steps <= MAX_BLOCK ? 1 : mat_block_size(steps), padded = TD_ROUND_UP(steps, block);
    taus = td_emit_reshape(r, td_emit_convert(r, taus, q->shape->type), TD_INTS(q->shape->dims[0], steps, 1));
    packed = td_emit_resize(r, packed, ROWS, steps);
    hlo_value state[] = {q, td_emit_resize(r, taus, ROWS, padded), td_emit_resize(r, packed, ROWS, padded)};
    td_emit_loop(r, padded, block, TD_COUNT(state), state, apply_block, &block);
    q = state[MATRIX];
  }
  return mat_as_result(r, mat_transpose_if(r, true, q), instruction);
}
