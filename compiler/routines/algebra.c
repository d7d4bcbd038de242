// Decompositions and triangular solves as routines. Libraries take matrices by columns, so those that they get are
// transposed: ROWS counts their columns.
#include <math.h>

#include "compiler/expand/matrices.h"
#include "compiler/routines/rules.h"
#include "core/hlo/custom_calls.h"

#define KIND(name) TD__LIBRARY_ROUTINE__KIND__##name

enum {
  LEAST_SIDE = 64,
  // A library takes one matrix after another. Our own steps, of which there are some for each row, take all at once.
  LEAST_ROWS_FOR_EACH_MATRIX = 16,
  // Up to this size our rotations are fast enough, and they keep the small eigenvalues of a graded matrix.
  MOST_JACOBI_ROWS = 256,
};

// Of each matrix: the number of rows or of columns, whichever is less.
static int64_t shorter_side(hlo_value x) {
  const int64_t *last = x->shape->dims + x->shape->rank - 2;
  return TD_MIN(last[0], last[1]);
}

static int64_t elements_of_each(hlo_value x) {
  const int64_t *last = x->shape->dims + x->shape->rank - 2;
  return last[0] * last[1];
}

static bool suits_library(hlo_value x) {
  int64_t side = shorter_side(x), batch = td_count_of(x) / elements_of_each(x);
  return side >= LEAST_SIDE && batch <= side / LEAST_ROWS_FOR_EACH_MATRIX;
}

// For QR and its Q, cuSOLVER counts its workspace in 32 bits and lets that wrap. This allows for a copy of the matrix
// and a wide panel of columns.
static bool has_countable_workspace(hlo_value x) {
  enum { PANEL_COLUMNS = 256 };
  const int64_t *last = x->shape->dims + x->shape->rank - 2;
  return TD_MAX(last[0], last[1]) <= INT32_MAX / (shorter_side(x) + PANEL_COLUMNS);
}

// A multiple of the real operations in one product of `x` with a square of this side.
static double flops(double multiple, hlo_value x, int64_t side) {
  return multiple * 2 * (double)td_count_of(x) * (double)side * (td_type_is(x->shape->type, TD_CLASS_COMPLEX) ? 4 : 1);
}

// Whether the largest entry along these dimensions is always 0, or so far from the ends of the range that squares and
// reciprocals are safe. Libraries promise nothing for the rest, or for NaN.
static hlo_value has_ordinary_scale(td_rewriter *r, hlo_value x, td_ints dimensions) {
  hlo_value size = mat_total(r, TD_OP_MAXIMUM, mat_larger_part(r, x), dimensions);
  td_type type = size->shape->type;
  int bias = td_type_of(type)->bias;
  hlo_value is_above = td_emit_compare(r, TD_DIR_GE, size, td_emit_number(r, type, ldexp(1, -bias / 4)));
  hlo_value is_below = td_emit_compare(r, TD_DIR_LE, size, td_emit_number(r, type, ldexp(1, 3 * bias / 8)));
  hlo_value is_ordinary =
      td_emit_binary(r, TD_OP_OR, td_emit_binary(r, TD_OP_AND, is_above, is_below), mat_is_zero(r, size));
  return td_emit_reduce(r, TD_OP_AND, is_ordinary, td_emit_bits(r, TD_PRED, 1), TD_INTS(0, ROWS, COLUMNS));
}

static hlo_value by_columns(td_rewriter *r, hlo_value given) {
  return mat_transpose_if(r, true, mat_from(r, given));
}

static hlo_value by_rows(td_rewriter *r, hlo_value x, const td_instruction *model) {
  return mat_as_result(r, mat_transpose_if(r, true, x), model);
}

// The lower triangle of a matrix that lies by columns, with a real diagonal and zeros above it.
static hlo_value keep_triangle(td_rewriter *r, hlo_value x) {
  hlo_value row = td_emit_iota(r, TD_S64, td_dims_of(x), COLUMNS);
  hlo_value real = td_emit_convert(r, mat_real_part(r, x), x->shape->type);
  x = td_emit_select(r, mat_place_is(r, x, ROWS, TD_DIR_EQ, row), real, x);
  return mat_zero_unless(r, mat_place_is(r, x, ROWS, TD_DIR_LE, row), x);
}

// The op that is being replaced, in a routine's computation.
static hlo_value own_op(td_rewriter *body, const td_instruction *instruction, size_t count, hlo_value *operands) {
  return td_emit_plain(body, instruction->opcode, instruction->attributes, count, operands);
}

// Read by columns, an upper factor is the lower factor of the transposed matrix. So the library only meets that kind.
hlo_value td_route_cholesky(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  if (!suits_library(instruction)) return NULL;
  bool is_lower = instruction->attributes->lower;
  hlo_value a = keep_triangle(r, mat_transpose_if(r, is_lower, mat_from(r, instruction->operands[0])));
  td_routine_draft d = td_begin_routine(r, KIND(CHOLESKY), has_ordinary_scale(r, a, TD_INTS(ROWS, COLUMNS)), 1, &a);
  d.routine->flops = flops(1.0 / 6, a, shorter_side(a));
  hlo_value own = td_emit_plain(&d.body, TD_OP_CHOLESKY, NULL, 1, d.parameters);
  hlo_value factor = keep_triangle(r, td_emit_element(r, td_end_routine(r, &d, target, 1, &own), 0));
  return mat_as_result(r, mat_transpose_if(r, is_lower, mat_spoil_failures(r, factor)), instruction);
}

// For an op that gives matrices like its operand's, and then lists. Each column has a scale of its own.
static hlo_value route_factors(td_rewriter *r, td_instruction *instruction, const td_target *target,
                               Td__LibraryRoutine__Kind kind, double products) {
  hlo_value given = instruction->operands[0], results[3];
  if (!suits_library(given)) return NULL;
  hlo_value a = by_columns(r, given);
  td_routine_draft d = td_begin_routine(r, kind, has_ordinary_scale(r, a, TD_INTS(COLUMNS)), 1, &a);
  d.routine->flops = flops(products, a, shorter_side(a));
  hlo_value own = own_op(&d.body, instruction, TD_VALUES(mat_transpose_if(&d.body, true, d.parameters[0])));
  size_t count = instruction->shape->tuple_size;
  for (size_t i = 0; i < count; i++) results[i] = mat_transpose_if(&d.body, !i, td_emit_element(&d.body, own, i));
  hlo_value call = td_end_routine(r, &d, target, count, results);
  results[0] = by_rows(r, td_emit_element(r, call, 0), given);
  for (size_t i = 1; i < count; i++) {
    const td_shape *list = &instruction->shape->elements[i];
    results[i] = td_emit_convert(r, td_emit_reshape(r, td_emit_element(r, call, i), td_shape_dims(list)), list->type);
  }
  return td_emit_tuple(r, count, results);
}

hlo_value td_route_lu(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  return route_factors(r, instruction, target, KIND(LU), 1.0 / 3);
}

hlo_value td_route_qr(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  if (!has_countable_workspace(instruction->operands[0])) return NULL;
  return route_factors(r, instruction, target, KIND(QR), 2.0 / 3);
}

hlo_value td_route_householder_product(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  hlo_value taus = instruction->operands[1];
  int64_t steps = taus->shape->dims[taus->shape->rank - 1];
  if (!suits_library(instruction) || steps < LEAST_SIDE || !has_countable_workspace(instruction)) return NULL;
  hlo_value packed = by_columns(r, instruction->operands[0]);
  taus = td_emit_reshape(r, td_emit_convert(r, taus, packed->shape->type), TD_INTS(packed->shape->dims[0], steps));
  td_routine_draft d = td_begin_routine(r, KIND(HOUSEHOLDER_PRODUCT), NULL, TD_VALUES(packed, taus));
  d.routine->flops = flops(2.0 / 3, packed, steps);
  hlo_value own =
      own_op(&d.body, instruction, TD_VALUES(mat_transpose_if(&d.body, true, d.parameters[0]), d.parameters[1]));
  hlo_value call = td_end_routine(r, &d, target, TD_VALUES(mat_transpose_if(&d.body, true, own)));
  return by_rows(r, td_emit_element(r, call, 0), instruction);
}

hlo_value td_route_eigh(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  hlo_value given = instruction->operands[0];
  td_eigh_options options = td_eigh_options_of(instruction->attributes);
  if (shorter_side(given) <= MOST_JACOBI_ROWS || !options.sorted ||
      td_custom_call_has(instruction->attributes, TD_BY_ROTATIONS))
    return NULL;
  hlo_value a = keep_triangle(r, options.lower ? by_columns(r, given) : mat_conjugate(r, mat_from(r, given)));
  td_routine_draft d = td_begin_routine(r, KIND(EIGH), has_ordinary_scale(r, a, TD_INTS(ROWS, COLUMNS)), 1, &a);
  d.routine->flops = flops(4, a, shorter_side(a));
  hlo_value whole =
      options.lower ? mat_transpose_if(&d.body, true, d.parameters[0]) : mat_conjugate(&d.body, d.parameters[0]);
  hlo_value own = own_op(&d.body, instruction, 1, &whole);
  hlo_value vectors = mat_transpose_if(&d.body, true, td_emit_element(&d.body, own, 0));
  hlo_value values = td_emit_element(&d.body, own, 1), call = td_end_routine(r, &d, target, TD_VALUES(vectors, values));
  const td_shape *wanted = &instruction->shape->elements[1];
  vectors = by_rows(r, mat_normalize_rows(r, td_emit_element(r, call, 0)), given);
  values = td_emit_convert(r, td_emit_reshape(r, td_emit_element(r, call, 1), td_shape_dims(wanted)), wanted->type);
  return td_emit_tuple(r, TD_VALUES(vectors, values));
}

// Nothing is moved. Read by columns, A X = B is X A = B with the other triangle.
hlo_value td_route_triangular_solve(td_rewriter *r, td_instruction *instruction, const td_target *target) {
  if (!suits_library(instruction->operands[0])) return NULL;
  const td_attributes *given = instruction->attributes;
  hlo_value a = mat_from(r, instruction->operands[0]), b = mat_from(r, instruction->operands[1]);
  td_routine_draft d = td_begin_routine(r, KIND(TRIANGULAR_SOLVE), NULL, TD_VALUES(a, b));
  d.routine->flops = flops(0.5, b, shorter_side(a));
  d.options->left_side = !given->left_side;
  d.options->lower = !given->lower;
  d.options->unit_diagonal = given->unit_diagonal;
  d.options->transposes = given->transpose_a != TD_A_PLAIN;
  d.options->conjugates = given->transpose_a == TD_A_ADJOINT;
  hlo_value own = own_op(&d.body, instruction, 2, d.parameters);
  return mat_as_result(r, td_emit_element(r, td_end_routine(r, &d, target, 1, &own), 0), instruction);
}
