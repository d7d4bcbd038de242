#include "compiler/expand/matrices.h"

#include <math.h>

hlo_value mat_from(td_rewriter *r, hlo_value x) {
  const int64_t *last = x->shape->dims + x->shape->rank - 2;
  x = td_emit_convert(r, x, td_working_type(x->shape->type));
  return td_emit_reshape(r, x, TD_INTS(td_count_of(x) / last[0] / last[1], last[0], last[1]));
}

hlo_value mat_as_result(td_rewriter *r, hlo_value x, const td_instruction *instruction) {
  return td_emit_convert(r, td_emit_reshape(r, x, td_dims_of(instruction)), instruction->shape->type);
}

hlo_value mat_widen(td_rewriter *r, hlo_value x) {
  return td_emit_convert(r, x, td_type_is(x->shape->type, TD_CLASS_COMPLEX) ? TD_C128 : TD_F64);
}

hlo_value mat_transpose_if(td_rewriter *r, bool wanted, hlo_value x) {
  return wanted ? td_emit_transpose(r, x, TD_INTS(0, COLUMNS, ROWS)) : x;
}

hlo_value mat_conjugate(td_rewriter *r, hlo_value x) {
  if (!td_type_is(x->shape->type, TD_CLASS_COMPLEX)) return x;
  hlo_value imaginary = td_emit_unary(r, TD_OP_NEGATE, td_emit_unary(r, TD_OP_IMAG, x));
  return td_emit_binary(r, TD_OP_COMPLEX, td_emit_unary(r, TD_OP_REAL, x), imaginary);
}

hlo_value mat_real_part(td_rewriter *r, hlo_value x) {
  return td_type_is(x->shape->type, TD_CLASS_COMPLEX) ? td_emit_unary(r, TD_OP_REAL, x) : x;
}

hlo_value mat_multiply(td_rewriter *r, hlo_value x, hlo_value y, int64_t dimension) {
  return td_emit_dot(r, x, y, (td_dot_dims){TD_INTS(COLUMNS), TD_INTS(dimension), TD_INTS(0), TD_INTS(0)});
}

hlo_value mat_spread(td_rewriter *r, hlo_value x, td_ints dims) {
  return td_emit_broadcast(r, td_emit_reshape(r, x, TD_INTS(dims.items[0])), dims, TD_INTS(0));
}

hlo_value mat_place_is(td_rewriter *r, hlo_value x, int64_t dimension, td_direction direction, hlo_value index) {
  return td_emit_compare(r, direction, td_emit_iota(r, TD_S64, td_dims_of(x), dimension), index);
}

hlo_value mat_zero_unless(td_rewriter *r, hlo_value wanted, hlo_value x) {
  return td_emit_select(r, wanted, x, td_emit_bits(r, x->shape->type, 0));
}

int64_t mat_block_size(int64_t n) {
  int64_t blocks = (n + MAX_BLOCK - 1) / MAX_BLOCK;
  return blocks == 1 ? 1 : (n + blocks - 1) / blocks;
}

hlo_value mat_take_rows(td_rewriter *r, hlo_value x, hlo_value order) {
  static const int64_t batch = 0, rows = ROWS, columns = COLUMNS;
  td_index_dims dims = {{1, &columns}, {1, &rows}, {1, &rows}, {1, &batch}, {1, &batch}, COLUMNS};
  td_ints sizes = td_ints_copy(r->arena, TD_INTS(1, 1, x->shape->dims[COLUMNS]));
  return td_emit_plain(r, TD_OP_GATHER, TD_ATTRIBUTES(r, .index_dims = dims, .slice_sizes = sizes),
                       TD_VALUES(x, order));
}

hlo_value mat_stretch(td_rewriter *r, hlo_value x, td_ints dims) {
  int64_t sizes[COLUMNS + 1], places[COLUMNS + 1];
  size_t kept = 0;
  for (size_t d = 0; d <= COLUMNS; d++) {
    if (x->shape->dims[d] != dims.items[d]) continue;
    sizes[kept] = dims.items[d];
    places[kept++] = (int64_t)d;
  }
  return td_emit_broadcast(r, td_emit_reshape(r, x, (td_ints){kept, sizes}), dims, (td_ints){kept, places});
}

hlo_value mat_by_real(td_rewriter *r, td_opcode opcode, hlo_value x, hlo_value real) {
  real = mat_stretch(r, real, td_dims_of(x));
  hlo_value first = td_emit_binary(r, opcode, mat_real_part(r, x), real);
  if (!td_type_is(x->shape->type, TD_CLASS_COMPLEX)) return first;
  return td_emit_binary(r, TD_OP_COMPLEX, first, td_emit_binary(r, opcode, td_emit_unary(r, TD_OP_IMAG, x), real));
}

hlo_value mat_squared_size(td_rewriter *r, hlo_value x) {
  hlo_value real = mat_real_part(r, x), square = td_emit_binary(r, TD_OP_MULTIPLY, real, real);
  if (real == x) return square;
  hlo_value imaginary = td_emit_unary(r, TD_OP_IMAG, x);
  return td_emit_binary(r, TD_OP_ADD, square, td_emit_binary(r, TD_OP_MULTIPLY, imaginary, imaginary));
}

hlo_value mat_total(td_rewriter *r, td_opcode opcode, hlo_value x, td_ints dimensions) {
  int64_t dims[COLUMNS + 1];
  for (int64_t d = 0; d <= COLUMNS; d++) dims[d] = td_ints_contain(dimensions, d) ? 1 : x->shape->dims[d];
  hlo_value reduced = td_emit_reduce(r, opcode, x, td_emit_bits(r, x->shape->type, 0), dimensions);
  return td_emit_reshape(r, reduced, (td_ints){TD_COUNT(dims), dims});
}

hlo_value mat_safe_scale(td_rewriter *r, hlo_value size) {
  td_type type = size->shape->type;
  int bias = td_type_of(type)->bias, above = 16, below = 2 * td_type_of(type)->mantissa_bits;
  hlo_value is_huge = td_emit_compare(r, TD_DIR_GT, size, td_emit_number(r, type, ldexp(1, bias - above)));
  hlo_value is_tiny = td_emit_compare(r, TD_DIR_LT, size, td_emit_number(r, type, ldexp(1, below - bias)));
  hlo_value scale = td_emit_select(r, is_huge, td_emit_number(r, type, ldexp(1, above)), td_emit_number(r, type, 1));
  return td_emit_select(r, is_tiny, td_emit_number(r, type, ldexp(1, -below)), scale);
}

hlo_value mat_larger_part(td_rewriter *r, hlo_value x) {
  hlo_value real = td_emit_unary(r, TD_OP_ABS, mat_real_part(r, x));
  if (!td_type_is(x->shape->type, TD_CLASS_COMPLEX)) return real;
  return td_emit_binary(r, TD_OP_MAXIMUM, real, td_emit_unary(r, TD_OP_ABS, td_emit_unary(r, TD_OP_IMAG, x)));
}

hlo_value mat_is_zero(td_rewriter *r, hlo_value x) {
  return td_emit_compare(r, TD_DIR_EQ, x, td_emit_bits(r, x->shape->type, 0));
}

hlo_value mat_compare(td_rewriter *r, td_direction direction, hlo_value x, double number) {
  return td_emit_compare(r, direction, x, td_emit_number(r, x->shape->type, number));
}

hlo_value mat_nan_unless(td_rewriter *r, hlo_value wanted, hlo_value x) {
  hlo_value real = mat_real_part(r, x), nan = td_emit_number(r, real->shape->type, NAN);
  if (real != x) nan = td_emit_binary(r, TD_OP_COMPLEX, nan, nan);
  return td_emit_select(r, mat_stretch(r, wanted, td_dims_of(x)), x, nan);
}

hlo_value mat_round_to_power(td_rewriter *r, hlo_value x) {
  const td_type_info *type = td_type_of(x->shape->type);
  td_type code = td_type_with(TD_CLASS_UNSIGNED, type->bits);
  hlo_value bits = td_emit_bitcast_convert(r, td_emit_with_number(r, TD_OP_MAXIMUM, x, ldexp(1, 1 - type->bias)), code);
  hlo_value mask = td_emit_bits(r, code, td_low_bits(type->bits) & ~td_low_bits(type->mantissa_bits));
  return td_emit_bitcast_convert(r, td_emit_binary(r, TD_OP_AND, bits, mask), x->shape->type);
}

hlo_value mat_identity(td_rewriter *r, td_type type, td_ints dims) {
  hlo_value rows = td_emit_iota(r, TD_S64, dims, ROWS);
  return td_emit_convert(r, mat_place_is(r, rows, COLUMNS, TD_DIR_EQ, rows), type);
}

hlo_value mat_spoil_failures(td_rewriter *r, hlo_value l) {
  hlo_value real = mat_real_part(r, l), zero = td_emit_bits(r, real->shape->type, 0);
  hlo_value is_bad = td_emit_unary(r, TD_OP_NOT, td_emit_compare(r, TD_DIR_GT, real, zero));
  hlo_value on_diagonal = mat_place_is(r, l, ROWS, TD_DIR_EQ, td_emit_iota(r, TD_S64, td_dims_of(l), COLUMNS));
  is_bad = td_emit_binary(r, TD_OP_AND, is_bad, on_diagonal);
  hlo_value failed = td_emit_reduce(r, TD_OP_OR, is_bad, td_emit_bits(r, TD_PRED, 0), TD_INTS(ROWS, COLUMNS));
  hlo_value nan = td_emit_number(r, real->shape->type, NAN);
  if (real != l) nan = td_emit_binary(r, TD_OP_COMPLEX, nan, nan);
  return td_emit_select(r, mat_spread(r, failed, td_dims_of(l)), nan, l);
}

hlo_value mat_normalize_rows(td_rewriter *r, hlo_value rows) {
  td_type type = rows->shape->type;
  td_ints dims = td_dims_of(rows);
  hlo_value length = td_emit_unary(r, TD_OP_SQRT, mat_total(r, TD_OP_ADD, mat_squared_size(r, rows), TD_INTS(COLUMNS)));
  hlo_value first = td_emit_range(r, rows, COLUMNS, 0, 1), size = td_emit_unary(r, TD_OP_ABS, first);
  hlo_value phase = td_emit_select(r, mat_is_zero(r, size), td_emit_number(r, type, 1),
                                   mat_by_real(r, TD_OP_DIVIDE, mat_conjugate(r, first), size));
  rows = td_emit_select(r, mat_place_is(r, rows, COLUMNS, TD_DIR_EQ, td_emit_bits(r, TD_S64, 0)),
                        mat_stretch(r, td_emit_convert(r, size, type), dims),
                        td_emit_binary(r, TD_OP_MULTIPLY, rows, mat_stretch(r, phase, dims)));
  return mat_by_real(r, TD_OP_DIVIDE, rows, length);
}
