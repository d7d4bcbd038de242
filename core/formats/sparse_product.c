#include "core/formats/sparse_product.h"

typedef td_instruction *value;

static const td_shape *scalar(td_replacer r, td_type type) {
  return td_array_shape(td_replacer_arena(r), type, 0, NULL);
}

static value by_sums(td_replacer r, value reduction) {
  td_replacer inner = td_replacer_callee(r, "sum");
  const td_shape *shape = scalar(r, reduction->shape->type);
  value terms[2];
  for (int64_t i = 0; i < 2; i++)
    terms[i] = td_replacer_emit(inner, TD_OP_PARAMETER, shape, &(td_attributes){.index = i}, 0, NULL);
  inner.computation->root = td_replacer_emit(inner, TD_OP_ADD, shape, NULL, 2, terms);
  reduction->called = TD_COPY(td_replacer_arena(r), td_computation *, &inner.computation, reduction->called_count = 1);
  return reduction;
}

// Of a gather or scatter of whole rows.
static td_attributes by_rows(td_replacer r, size_t rank) {
  td_ints first = td_replacer_series(r, 1, 0, 0);
  return (td_attributes){.index_dims = {td_replacer_series(r, rank - 1, 1, 0), first, first, .index_vector_dim = 1}};
}

// Rows out of range are dropped.
static value sum_into_rows(td_replacer r, const td_shape *shape, value rows, value terms) {
  td_attributes attributes = by_rows(r, shape->rank);
  value zeros = td_replacer_fill(r, shape, 0);
  return by_sums(r, td_replacer_emit(r, TD_OP_SCATTER, shape, &attributes, TD_OPERANDS(zeros, rows, terms)));
}

// An entry's row is the number of rows that end at it or before it.
static value find_rows(td_replacer r, value starts, const td_shape *entries) {
  int64_t row_count = starts->shape->dims[0] - 1, count = entries->dims[0];
  td_ints one = td_replacer_series(r, 1, 1, 0), zero = td_replacer_series(r, 1, 0, 0);
  td_attributes later = {.slice_starts = one, .slice_limits = td_shape_dims(starts->shape), .slice_strides = one};
  const td_shape *list = td_array_shape(td_replacer_arena(r), entries->type, 1, &row_count);
  value ends = td_replacer_emit(r, TD_OP_SLICE, list, &later, TD_OPERANDS(starts));
  value marks = sum_into_rows(r, entries, ends, td_replacer_fill(r, list, 1));
  td_attributes running = {
      .window = {td_shape_dims(entries), one, td_replacer_series(r, 1, count - 1, 0), zero, one, one, zero}};
  value start = td_replacer_fill(r, scalar(r, entries->type), 0);
  return by_sums(r, td_replacer_emit(r, TD_OP_REDUCE_WINDOW, entries, &running, TD_OPERANDS(marks, start)));
}

td_instruction *td_replace_sparse_product(td_replacer r, const char *config) {
  (void)config;
  value *operands = r.original->operands, entries = operands[0], starts = operands[1], columns = operands[2],
        dense = operands[3];
  const td_shape *result = r.original->shape;
  if (entries->shape->rank != 1 || starts->shape->rank != 1 || columns->shape->rank != 1 || result->rank < 1 ||
      result->rank > 2 || dense->shape->rank != result->rank || starts->shape->dims[0] - 1 != result->dims[0] ||
      !td_type_is(columns->shape->type, TD_CLASS_INTEGER) || !td_type_is(result->type, TD_CLASS_NUMBER))
    return NULL;
  if (!columns->shape->dims[0] || !dense->shape->dims[0]) return td_replacer_fill(r, result, 0);
  int64_t dims[] = {columns->shape->dims[0], result->dims[result->rank - 1]};
  const td_shape *terms = td_array_shape(td_replacer_arena(r), result->type, result->rank, dims);
  td_attributes taking = by_rows(r, result->rank), spreading = {.dimensions = td_replacer_series(r, 1, 0, 0)};
  taking.slice_sizes = td_replacer_series(r, result->rank, 1, dims[1] - 1);
  value taken = td_replacer_emit(r, TD_OP_GATHER, terms, &taking, TD_OPERANDS(dense, columns));
  value factors = td_replacer_emit(r, TD_OP_BROADCAST, terms, &spreading, TD_OPERANDS(entries));
  value products = td_replacer_emit(r, TD_OP_MULTIPLY, terms, NULL, TD_OPERANDS(factors, taken));
  return sum_into_rows(r, result, find_rows(r, starts, columns->shape), products);
}
