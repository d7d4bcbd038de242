// Cholesky, triangular solve and LU. Each is a loop over blocks, where one dot does most of the work, around a loop
// over the single rows or columns of a block.
#include <math.h>

#include "compiler/expand/matrices.h"

static hlo_value resize_square(td_rewriter *r, hlo_value x, int64_t size) {
  return td_emit_resize(r, td_emit_resize(r, x, ROWS, size), COLUMNS, size);
}

static hlo_value finish_column(td_rewriter *r, hlo_value column, hlo_value diagonal_row) {
  hlo_value pivot = mat_real_part(r, td_emit_dynamic_range(r, column, ROWS, diagonal_row, 1));
  hlo_value root = td_emit_convert(r, td_emit_unary(r, TD_OP_SQRT, pivot), column->shape->type);
  root = mat_spread(r, root, td_dims_of(column));
  hlo_value scaled = td_emit_binary(r, TD_OP_DIVIDE, column, root);
  scaled = td_emit_select(r, mat_place_is(r, column, ROWS, TD_DIR_EQ, diagonal_row), root, scaled);
  return mat_zero_unless(r, mat_place_is(r, column, ROWS, TD_DIR_GE, diagonal_row), scaled);
}

static hlo_value factor(td_rewriter *r, hlo_value panel, hlo_value first_row, int64_t block);

// The state is the panel, the row where its diagonal starts, and the factor, which is zero from `column` on.
static void factor_block(td_rewriter *r, hlo_value column, hlo_value *state, const void *context) {
  int64_t block = *(const int64_t *)context;
  hlo_value row = td_emit_binary(r, TD_OP_ADD, state[1], column);
  hlo_value known =
      mat_multiply(r, state[2], mat_conjugate(r, td_emit_dynamic_range(r, state[2], ROWS, row, block)), COLUMNS);
  hlo_value rest = td_emit_binary(r, TD_OP_SUBTRACT, td_emit_dynamic_range(r, state[0], COLUMNS, column, block), known);
  hlo_value done = block == 1 ? finish_column(r, rest, row) : factor(r, rest, row, 1);
  state[2] = td_emit_update_range(r, state[2], COLUMNS, column, done);
}

static hlo_value factor(td_rewriter *r, hlo_value panel, hlo_value first_row, int64_t block) {
  hlo_value state[] = {panel, first_row, td_emit_zeros(r, panel->shape->type, td_dims_of(panel))};
  td_emit_loop(r, panel->shape->dims[COLUMNS], block, TD_COUNT(state), state, factor_block, &block);
  return state[2];
}

// The transpose of A = U^H U is U^T (U^T)^H, so the upper factor needs no conjugation.
hlo_value td_expand_cholesky(td_rewriter *r, td_instruction *instruction) {
  if (!td_count_of(instruction)) return instruction->operands[0];
  bool is_upper = !instruction->attributes->lower;
  hlo_value a = mat_transpose_if(r, is_upper, mat_from(r, instruction->operands[0]));
  int64_t n = a->shape->dims[ROWS], block = mat_block_size(n);
  a = resize_square(r, a, TD_ROUND_UP(n, block));
  hlo_value l = resize_square(r, factor(r, a, td_emit_bits(r, TD_S64, 0), block), n);
  return mat_as_result(r, mat_transpose_if(r, is_upper, mat_spoil_failures(r, l)), instruction);
}

typedef struct substitution {
  int64_t block;
  bool unit_diagonal;
} substitution;

static hlo_value substitute(td_rewriter *r, hlo_value l, hlo_value b, substitution how);

// The state is L, B, and X, which is zero from `row` on.
static void substitute_block(td_rewriter *r, hlo_value row, hlo_value *state, const void *context) {
  const substitution *how = context;
  hlo_value rows = td_emit_dynamic_range(r, state[0], ROWS, row, how->block);
  hlo_value known =
      mat_multiply(r, mat_zero_unless(r, mat_place_is(r, rows, COLUMNS, TD_DIR_LT, row), rows), state[2], ROWS);
  hlo_value x = td_emit_binary(r, TD_OP_SUBTRACT, td_emit_dynamic_range(r, state[1], ROWS, row, how->block), known);
  hlo_value diagonal = td_emit_dynamic_range(r, rows, COLUMNS, row, how->block);
  if (how->block > 1) {
    x = substitute(r, diagonal, x, (substitution){1, how->unit_diagonal});
  } else if (!how->unit_diagonal) {
    x = td_emit_binary(r, TD_OP_DIVIDE, x, mat_spread(r, diagonal, td_dims_of(x)));
  }
  state[2] = td_emit_update_range(r, state[2], ROWS, row, x);
}

// Solves L X = B for a lower triangle L.
static hlo_value substitute(td_rewriter *r, hlo_value l, hlo_value b, substitution how) {
  hlo_value state[] = {l, b, td_emit_zeros(r, b->shape->type, td_dims_of(b))};
  td_emit_loop(r, b->shape->dims[ROWS], how.block, TD_COUNT(state), state, substitute_block, &how);
  return state[2];
}

// X A = B is A^T X^T = B^T, and an upper triangle is a lower one with its rows and columns reversed.
hlo_value td_expand_triangular_solve(td_rewriter *r, td_instruction *instruction) {
  if (!td_count_of(instruction)) return instruction->operands[1];
  const td_attributes *options = instruction->attributes;
  bool transposes = (options->transpose_a != TD_A_PLAIN) == options->left_side, is_upper = options->lower == transposes;
  hlo_value a = mat_transpose_if(r, transposes, mat_from(r, instruction->operands[0]));
  hlo_value b = mat_transpose_if(r, !options->left_side, mat_from(r, instruction->operands[1]));
  if (options->transpose_a == TD_A_ADJOINT) a = mat_conjugate(r, a);
  if (is_upper) {
    a = td_emit_reverse(r, a, TD_INTS(ROWS, COLUMNS));
    b = td_emit_reverse(r, b, TD_INTS(ROWS));
  }
  int64_t n = a->shape->dims[ROWS], block = mat_block_size(n);
  a = resize_square(r, a, TD_ROUND_UP(n, block));
  b = td_emit_resize(r, b, ROWS, TD_ROUND_UP(n, block));
  hlo_value x = td_emit_resize(r, substitute(r, a, b, (substitution){block, options->unit_diagonal}), ROWS, n);
  if (is_upper) x = td_emit_reverse(r, x, TD_INTS(ROWS));
  return mat_as_result(r, mat_transpose_if(r, !options->left_side, x), instruction);
}

typedef struct elimination {
  int64_t rows, steps, block;  // Rows and steps of the matrix as given, without padding.
} elimination;

// The state of both loops of LU. The inner one works on a block of columns, and also knows where that starts.
enum { MATRIX, PIVOTS, PERMUTATION, FIRST_COLUMN };

static hlo_value both(td_rewriter *r, hlo_value a, hlo_value b) {
  return td_emit_binary(r, TD_OP_AND, a, b);
}

// The first row from `step` on with the largest entry, by LAPACK's measure. A NaN counts as infinite. Padding is never
// picked, and picks no other row.
static hlo_value find_pivot(td_rewriter *r, const elimination *how, hlo_value column, hlo_value step) {
  hlo_value size = td_emit_unary(r, TD_OP_ABS, mat_real_part(r, column));
  if (td_type_is(column->shape->type, TD_CLASS_COMPLEX))
    size = td_emit_binary(r, TD_OP_ADD, size, td_emit_unary(r, TD_OP_ABS, td_emit_unary(r, TD_OP_IMAG, column)));
  hlo_value none = td_emit_number(r, size->shape->type, -1), infinity = td_emit_number(r, size->shape->type, INFINITY);
  size = td_emit_select(r, td_emit_compare(r, TD_DIR_NE, size, size), infinity, size);
  hlo_value is_real_step = td_emit_compare(r, TD_DIR_LT, step, td_emit_number(r, TD_S64, (double)how->steps));
  hlo_value end = td_emit_select(r, is_real_step, td_emit_number(r, TD_S64, (double)how->rows),
                                 td_emit_with_number(r, TD_OP_ADD, step, 1));
  hlo_value may_win =
      both(r, mat_place_is(r, size, ROWS, TD_DIR_GE, step), mat_place_is(r, size, ROWS, TD_DIR_LT, end));
  size = td_emit_select(r, may_win, size, none);
  hlo_value largest = mat_spread(r, td_emit_reduce(r, TD_OP_MAXIMUM, size, none, TD_INTS(ROWS)), td_dims_of(size));
  hlo_value last = td_emit_number(r, TD_S32, INT32_MAX), row = td_emit_iota(r, TD_S32, td_dims_of(size), ROWS);
  row = td_emit_select(r, td_emit_compare(r, TD_DIR_EQ, size, largest), row, last);
  return td_emit_reduce(r, TD_OP_MINIMUM, row, last, TD_INTS(ROWS));
}

static void eliminate_column(td_rewriter *r, hlo_value k, hlo_value *state, const void *context) {
  hlo_value step = td_emit_binary(r, TD_OP_ADD, state[FIRST_COLUMN], k), diagonal = td_emit_convert(r, step, TD_S32);
  hlo_value pivot = find_pivot(r, context, td_emit_dynamic_range(r, state[MATRIX], COLUMNS, k, 1), step);
  td_ints dims = td_dims_of(state[MATRIX]), list = td_dims_of(state[PERMUTATION]);
  state[PIVOTS] = td_emit_update_range(r, state[PIVOTS], 1, step, pivot);
  hlo_value row = td_emit_iota(r, TD_S32, list, ROWS), picked = mat_spread(r, pivot, list);
  hlo_value order = td_emit_select(r, td_emit_compare(r, TD_DIR_EQ, row, picked), diagonal, row);
  order = td_emit_select(r, td_emit_compare(r, TD_DIR_EQ, row, diagonal), picked, order);
  state[PERMUTATION] = mat_take_rows(r, state[PERMUTATION], order);

  hlo_value a = mat_take_rows(r, state[MATRIX], order), column = td_emit_dynamic_range(r, a, COLUMNS, k, 1);
  hlo_value top = td_emit_dynamic_range(r, a, ROWS, step, 1);
  hlo_value divisor = mat_spread(r, td_emit_dynamic_range(r, top, COLUMNS, k, 1), list);
  column = td_emit_select(r, mat_is_zero(r, divisor), column, td_emit_binary(r, TD_OP_DIVIDE, column, divisor));
  column = td_emit_broadcast(r, td_emit_reshape(r, column, (td_ints){2, dims.items}), dims, TD_INTS(0, ROWS));
  top = td_emit_broadcast(r, td_emit_reshape(r, top, TD_INTS(dims.items[0], dims.items[COLUMNS])), dims,
                          TD_INTS(0, COLUMNS));
  hlo_value below = td_emit_binary(r, TD_OP_SUBTRACT, a, td_emit_binary(r, TD_OP_MULTIPLY, column, top));
  below = td_emit_select(r, mat_place_is(r, a, COLUMNS, TD_DIR_EQ, k), column, below);
  hlo_value changes = both(r, mat_place_is(r, a, ROWS, TD_DIR_GT, step), mat_place_is(r, a, COLUMNS, TD_DIR_GE, k));
  state[MATRIX] = td_emit_select(r, changes, below, a);
}

static void eliminate_block(td_rewriter *r, hlo_value first, hlo_value *state, const void *context) {
  int64_t block = ((const elimination *)context)->block;
  hlo_value inner[] = {td_emit_dynamic_range(r, state[MATRIX], COLUMNS, first, block), state[PIVOTS],
                       td_emit_iota(r, TD_S32, td_dims_of(state[PERMUTATION]), ROWS), first};
  td_emit_loop(r, block, 1, TD_COUNT(inner), inner, eliminate_column, context);
  state[PIVOTS] = inner[PIVOTS];
  state[PERMUTATION] = mat_take_rows(r, state[PERMUTATION], inner[PERMUTATION]);
  if (block == state[MATRIX]->shape->dims[COLUMNS]) {
    state[MATRIX] = inner[MATRIX];
    return;
  }
  hlo_value a =
      td_emit_update_range(r, mat_take_rows(r, state[MATRIX], inner[PERMUTATION]), COLUMNS, first, inner[MATRIX]);
  hlo_value rows = td_emit_dynamic_range(r, a, ROWS, first, block),
            end = td_emit_with_number(r, TD_OP_ADD, first, (double)block);
  hlo_value u =
      substitute(r, td_emit_dynamic_range(r, inner[MATRIX], ROWS, first, block), rows, (substitution){1, true});
  u = td_emit_select(r, mat_place_is(r, u, COLUMNS, TD_DIR_GE, end), u, rows);
  hlo_value is_left = both(r, mat_place_is(r, a, ROWS, TD_DIR_GE, end), mat_place_is(r, a, COLUMNS, TD_DIR_GE, end));
  a = td_emit_select(r, is_left, td_emit_binary(r, TD_OP_SUBTRACT, a, mat_multiply(r, inner[MATRIX], u, ROWS)), a);
  state[MATRIX] = td_emit_update_range(r, a, ROWS, first, u);
}

hlo_value td_expand_lu(td_rewriter *r, td_instruction *instruction) {
  hlo_value given = instruction->operands[0];
  td_ints pivot_dims = td_shape_dims(&instruction->shape->elements[PIVOTS]);
  td_ints row_dims = td_shape_dims(&instruction->shape->elements[PERMUTATION]);
  if (!td_count_of(given)) {
    hlo_value pivots = td_emit_zeros(r, TD_S32, pivot_dims);
    return td_emit_tuple(r, TD_VALUES(given, pivots, td_emit_iota(r, TD_S32, row_dims, (int64_t)row_dims.count - 1)));
  }
  hlo_value a = mat_from(r, given);
  int64_t batch = a->shape->dims[0], rows = a->shape->dims[ROWS], columns = a->shape->dims[COLUMNS];
  int64_t steps = TD_MIN(rows, columns);
  elimination how = {rows, steps, steps <= MAX_BLOCK ? steps : mat_block_size(steps)};
  int64_t padded = TD_ROUND_UP(steps, how.block);
  a = td_emit_resize(r, td_emit_resize(r, a, ROWS, TD_MAX(rows, padded)), COLUMNS, TD_MAX(columns, padded));
  hlo_value state[] = {a, td_emit_zeros(r, TD_S32, TD_INTS(batch, padded)),
                       td_emit_iota(r, TD_S32, TD_INTS(batch, a->shape->dims[ROWS], 1), ROWS)};
  td_emit_loop(r, padded, how.block, TD_COUNT(state), state, eliminate_block, &how);
  state[MATRIX] =
      mat_as_result(r, td_emit_resize(r, td_emit_resize(r, state[MATRIX], ROWS, rows), COLUMNS, columns), given);
  state[PIVOTS] = td_emit_reshape(r, td_emit_resize(r, state[PIVOTS], 1, steps), pivot_dims);
  state[PERMUTATION] = td_emit_reshape(r, td_emit_resize(r, state[PERMUTATION], ROWS, rows), row_dims);
  return td_emit_tuple(r, TD_COUNT(state), state);
}
