#include "compiler/rewrite/axes.h"

#include "compiler/rewrite/emit.h"
#include "compiler/rewrite/match.h"

// Partial sums must lose nothing that the whole sum would keep.
static bool has_partial_sums(const td_instruction *dot) {
  td_type result = dot->shape->type, factor = dot->operands[0]->shape->type;
  if (td_type_is(result, TD_CLASS_INTEGER)) return td_type_is(factor, TD_CLASS_INTEGER);
  return td_type_is(factor, TD_CLASS_INEXACT) && td_type_holds(td_working_type(result), factor);
}

size_t td_axis_count(const td_instruction *x) {
  if (!td_shape_is_array(x->shape) || !td_count_of(x)) return 0;
  size_t rank = x->shape->rank;
  switch (x->opcode) {
  case TD_OP_DOT: return rank + (has_partial_sums(x) ? x->attributes->dot.lhs_contracting.count : 0);
  case TD_OP_REDUCE: return rank + (td_has_simple_reducer(x) ? x->attributes->dimensions.count : 0);
  case TD_OP_BITCAST_CONVERT: return rank == x->operands[0]->shape->rank ? rank : 0;
  case TD_OP_BROADCAST:
  case TD_OP_CONCATENATE:
  case TD_OP_IOTA:
  case TD_OP_PAD:
  case TD_OP_RESHAPE:
  case TD_OP_REVERSE:
  case TD_OP_SLICE:
  case TD_OP_TRANSPOSE: return rank;
  default: return td_op_is(x->opcode, TD_IS_ELEMENTWISE) ? rank : 0;
  }
}

int64_t td_axis_extent(const td_instruction *x, size_t axis) {
  if (!td_is_reduced_axis(x, axis)) return x->shape->dims[axis];
  return x->operands[0]->shape->dims[td_operand_dimension(x, axis, 0)];
}

// Counts only the dimensions that are in neither list. TD_WHOLE if there are not so many.
static int64_t nth_other_dimension(const td_shape *shape, td_ints first, td_ints second, int64_t n) {
  for (int64_t d = 0; d < (int64_t)shape->rank; d++) {
    if (!td_ints_contain(first, d) && !td_ints_contain(second, d) && n-- == 0) return d;
  }
  return TD_WHOLE;
}

static int64_t dot_dimension(const td_instruction *dot, size_t axis, size_t side) {
  const td_dot_dims *dims = &dot->attributes->dot;
  td_ints batch = side ? dims->rhs_batch : dims->lhs_batch;
  td_ints summed = side ? dims->rhs_contracting : dims->lhs_contracting;
  if (td_is_reduced_axis(dot, axis)) return summed.items[axis - dot->shape->rank];
  if (axis < batch.count) return batch.items[axis];
  size_t first_free = side ? dot->operands[0]->shape->rank - summed.count : batch.count;
  return nth_other_dimension(dot->operands[side]->shape, batch, summed, (int64_t)axis - (int64_t)first_free);
}

// A dimension survives a reshape if it has the same size, and the same number of elements comes before it.
static int64_t reshaped_dimension(const td_shape *to, size_t axis, const td_shape *from) {
  int64_t before = 1, passed = 1;
  for (size_t d = 0; d < axis; d++) before *= to->dims[d];
  for (size_t d = 0; d < from->rank; passed *= from->dims[d++]) {
    if (passed == before && from->dims[d] == to->dims[axis]) return (int64_t)d;
  }
  return TD_MIXED;
}

int64_t td_operand_dimension(const td_instruction *x, size_t axis, size_t operand) {
  const td_attributes *a = x->attributes;
  const td_shape *from = x->operands[operand]->shape;
  int64_t d = (int64_t)axis;
  if (x->opcode == TD_OP_RESHAPE) return reshaped_dimension(x->shape, axis, from);
  if (!from->rank) return TD_WHOLE;
  switch (x->opcode) {
  case TD_OP_DOT: return dot_dimension(x, axis, operand);
  case TD_OP_REDUCE:
    return td_is_reduced_axis(x, axis) ? a->dimensions.items[axis - x->shape->rank]
                                       : nth_other_dimension(from, a->dimensions, (td_ints){0}, d);
  case TD_OP_BROADCAST: d = td_ints_find(a->dimensions, d); return d >= 0 && from->dims[d] > 1 ? d : TD_WHOLE;
  case TD_OP_TRANSPOSE: return a->dimensions.items[axis];
  case TD_OP_CONCATENATE:
  case TD_OP_REVERSE: return td_ints_contain(a->dimensions, d) ? TD_MIXED : d;
  case TD_OP_PAD: return a->pad_low.items[d] || a->pad_high.items[d] || a->pad_interior.items[d] ? TD_MIXED : d;
  default: return from->dims[d] == x->shape->dims[d] ? d : TD_MIXED;
  }
}

td_opcode td_partial_combiner(const td_instruction *x) {
  return x->opcode == TD_OP_DOT ? TD_OP_ADD : x->called[0]->root->opcode;
}

hlo_value td_emit_first_partial(td_rewriter *r, const td_instruction *x, const hlo_value *operands) {
  td_type type = td_working_type(x->shape->type);
  if (x->opcode == TD_OP_DOT) return td_emit_zeros(r, type, td_dims_of(x));
  return td_emit_splat(r, td_emit_convert(r, operands[1], type), td_dims_of(x));
}

static hlo_value emit_partial_reduce(td_rewriter *r, const td_instruction *reduce, const hlo_value *operands) {
  td_type type = td_working_type(reduce->shape->type);
  return td_emit_reduce(r, td_partial_combiner(reduce), td_emit_convert(r, operands[0], type),
                        td_emit_convert(r, operands[1], type), reduce->attributes->dimensions);
}

static hlo_value emit_iota_from(td_rewriter *r, const td_instruction *iota, td_ints dims, hlo_value start) {
  int64_t dimension = iota->attributes->dimensions.items[0];
  td_type counter = iota->shape->dims[dimension] <= INT32_MAX ? TD_S32 : TD_S64;
  hlo_value counted =
      td_emit_binary(r, TD_OP_ADD, td_emit_iota(r, counter, dims, dimension), td_emit_convert(r, start, counter));
  return td_emit_convert(r, counted, iota->shape->type);
}

hlo_value td_emit_chunk(td_rewriter *r, const td_instruction *x, size_t axis, hlo_value start, int64_t size,
                        hlo_value *operands) {
  bool is_partial = td_is_reduced_axis(x, axis);
  if (is_partial && x->opcode == TD_OP_REDUCE) return emit_partial_reduce(r, x, operands);
  size_t rank = x->shape->rank;
  int64_t *dims = TD_COPY(r->arena, int64_t, x->shape->dims, rank);
  if (!is_partial) dims[axis] = size;
  if (x->opcode == TD_OP_IOTA && x->attributes->dimensions.items[0] == (int64_t)axis)
    return emit_iota_from(r, x, (td_ints){rank, dims}, start);
  td_instruction chunk = *x;
  chunk.operands = operands;
  chunk.shape = td_array_shape(r->arena, is_partial ? td_working_type(x->shape->type) : x->shape->type, rank, dims);
  if (x->opcode == TD_OP_SLICE) {
    td_attributes *bounds = TD_COPY(r->arena, td_attributes, x->attributes, 1);
    int64_t *limits = TD_COPY(r->arena, int64_t, bounds->slice_limits.items, rank);
    limits[axis] = size;
    bounds->slice_limits.items = limits;
    chunk.attributes = bounds;
  }
  return td_emit_copy(r, &chunk, operands);
}
