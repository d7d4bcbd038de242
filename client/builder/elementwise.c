// Elementwise ops, and broadcasting.
#include <inttypes.h>
#include <string.h>

#include "client/builder/builder.h"
#include "client/builder/dimensions.h"
#include "core/hlo/names.h"

td_op *td_op_broadcast_in_dim(td_op *x, td_ints dims, td_ints dimensions) {
  td_shape from = td_op_shape(x);
  // HLO's own broadcast stretches nothing, so the dimensions of size 1 that must grow are dropped first.
  td_dimension_list kept_dims, kept_dimensions;
  size_t kept = 0;
  for (size_t i = 0; i < from.rank && dimensions.count == from.rank; i++) {
    int64_t to = dimensions.items[i];
    if (from.dims[i] == 1 && (uint64_t)to < dims.count && dims.items[to] != 1) continue;
    kept_dims.items[kept] = from.dims[i];
    kept_dimensions.items[kept++] = to;
  }
  if (dimensions.count == from.rank && kept < from.rank) {
    x = td_op_reshape(x, (td_ints){kept, kept_dims.items});
    dimensions = (td_ints){kept, kept_dimensions.items};
  }
  return TD_ADD_OP(BROADCAST, {TD_OPS(x)}, .shape = &(td_shape){from.type, dims.count, dims.items},
                   .attributes.dimensions = dimensions);
}

td_op *td_op_broadcast(td_op *x, td_ints new_dims) {
  td_shape from = td_op_shape(x);
  if (new_dims.count > TD_MAX_RANK - from.rank) {
    return td_builder_fail(td_builder_of(TD_OPS(x)), td_invalid("broadcast: the rank is over %d", TD_MAX_RANK));
  }
  td_dimension_list dims, dimensions;
  for (size_t i = 0; i < new_dims.count; i++) dims.items[i] = new_dims.items[i];
  for (size_t i = 0; i < from.rank; i++) dims.items[new_dims.count + i] = from.dims[i];
  return td_op_broadcast_in_dim(x, (td_ints){new_dims.count + from.rank, dims.items},
                                td_ints_rising((int64_t)new_dims.count, from.rank, &dimensions));
}

// Checks where an operand's dimensions lie among the `rank` of the result, and widens `dims` to hold them.
static td_status place_operand(const td_shape *shape, td_ints along, size_t rank, int64_t *dims) {
  if (along.count != shape->rank) return td_invalid("td_op_along must name one dimension for each of the operand's");
  for (size_t i = 0; i < along.count; i++) {
    int64_t to = along.items[i], size = shape->dims[i];
    if ((uint64_t)to >= rank || (i && to <= along.items[i - 1])) {
      return td_invalid("td_op_along must name rising dimensions below %zu", rank);
    }
    if (size != 1 && dims[to] != 1 && dims[to] != size) {
      return td_invalid("dimension %" PRId64 " has the sizes %" PRId64 " and %" PRId64, to, dims[to], size);
    }
    if (size != 1) dims[to] = size;
  }
  return NULL;
}

static td_op *broadcasting(td_opcode opcode, td_ops operands, td_attributes attributes) {
  enum { MOST_OPERANDS = 3 };
  td_shape shapes[MOST_OPERANDS] = {0};
  size_t widest = 0;
  for (size_t i = 0; i < operands.count; i++) {
    shapes[i] = td_op_shape(operands.items[i]);
    if (!td_type_size(shapes[i].type)) return td_add_op(&(td_op_request){opcode, {operands}});  // For its error.
    if (shapes[i].rank > shapes[widest].rank) widest = i;
  }
  size_t rank = shapes[widest].rank;
  td_dimension_list dims_room, identity;
  td_ints dims = td_ints_or(TD_NO_INTS, rank, 1, &dims_room), along[MOST_OPERANDS];
  for (size_t i = 0; i < operands.count; i++) {
    const td_op *op = operands.items[i];
    along[i] = op->along ? *op->along : td_ints_rising(0, shapes[i].rank, &identity);
    td_status status = !op->along && shapes[i].rank && shapes[i].rank < rank
                           ? td_invalid("an operand of lower rank needs td_op_along")
                           : place_operand(&shapes[i], along[i], rank, dims_room.items);
    if (!status) continue;
    const td_shape *other = &shapes[i == widest ? 0 : widest];
    return td_builder_fail(op->builder,
                           td_status_prefix(status, "%s: cannot broadcast %s and %s", td_op_of(opcode)->name,
                                            td_shape_brief(other).text, td_shape_brief(&shapes[i]).text));
  }
  td_op plain[MOST_OPERANDS], *fitted[MOST_OPERANDS];
  for (size_t i = 0; i < operands.count; i++) {
    plain[i] = (td_op){operands.items[i]->builder, operands.items[i]->instruction};
    bool fits = td_ints_equal(td_shape_dims(&shapes[i]), dims);
    fitted[i] = fits ? &plain[i] : td_op_broadcast_in_dim(&plain[i], dims, along[i]);
  }
  return td_add_op(&(td_op_request){opcode, {{operands.count, fitted}}, .attributes = attributes});
}

td_op *td_op_elementwise(const char *name, td_ops operands) {
  td_opcode opcode = name ? td_opcode_by_name(name, strlen(name)) : TD_OPCODE_COUNT;
  bool takes_more = opcode == TD_OP_COMPARE || opcode == TD_OP_CONVERT || opcode == TD_OP_REDUCE_PRECISION;
  if (opcode == TD_OPCODE_COUNT || !td_op_is(opcode, TD_IS_ELEMENTWISE) || takes_more) {
    return td_builder_fail(td_builder_of(operands), td_invalid("'%s' is no elementwise op that takes only operands",
                                                               td_brief_name(name ? name : "").text));
  }
  // One operand needs no broadcast, and the wrong number gets its error there.
  if (operands.count < 2 || operands.count != (size_t)td_op_of(opcode)->arity)
    return td_add_op(&(td_op_request){opcode, {operands}});
  return broadcasting(opcode, operands, (td_attributes){0});
}

#define UNARY(name, OPCODE)                \
  struct td_op *td_op_##name(td_op *x) {   \
    return TD_ADD_OP(OPCODE, {TD_OPS(x)}); \
  }
#define BINARY(name, OPCODE)                                               \
  struct td_op *td_op_##name(td_op *x, td_op *y) {                         \
    return broadcasting(TD_OP_##OPCODE, TD_OPS(x, y), (td_attributes){0}); \
  }
#define COMPARISON(name, DIRECTION)                        \
  struct td_op *td_op_##name(td_op *x, td_op *y) {         \
    return td_op_compare(x, y, TD_DIR_##DIRECTION, false); \
  }

UNARY(abs, ABS)
UNARY(acos, ACOS)
UNARY(acosh, ACOSH)
UNARY(asin, ASIN)
UNARY(asinh, ASINH)
UNARY(atanh, ATANH)
UNARY(cbrt, CBRT)
UNARY(ceil, CEIL)
UNARY(clz, CLZ)
UNARY(cos, COS)
UNARY(cosh, COSH)
UNARY(digamma, DIGAMMA)
UNARY(erf, ERF)
UNARY(exp, EXP)
UNARY(exp2, EXP2)
UNARY(expm1, EXPM1)
UNARY(floor, FLOOR)
UNARY(imag, IMAG)
UNARY(is_finite, IS_FINITE)
UNARY(lgamma, LGAMMA)
UNARY(log, LOG)
UNARY(log1p, LOG1P)
UNARY(log2, LOG2)
UNARY(logistic, LOGISTIC)
UNARY(negate, NEGATE)
UNARY(not, NOT)
UNARY(popcnt, POPCNT)
UNARY(real, REAL)
UNARY(round_away, ROUND_AWAY)
UNARY(round_even, ROUND_EVEN)
UNARY(rsqrt, RSQRT)
UNARY(sign, SIGN)
UNARY(sin, SIN)
UNARY(sinh, SINH)
UNARY(sqrt, SQRT)
UNARY(tan, TAN)
UNARY(tanh, TANH)
UNARY(copy, COPY)
UNARY(opt_barrier, OPT_BARRIER)
UNARY(collective_broadcast, COLLECTIVE_BROADCAST)

BINARY(add, ADD)
BINARY(and, AND)
BINARY(atan2, ATAN2)
BINARY(complex, COMPLEX)
BINARY(divide, DIVIDE)
BINARY(maximum, MAXIMUM)
BINARY(minimum, MINIMUM)
BINARY(mulhi, MULHI)
BINARY(multiply, MULTIPLY)
BINARY(or, OR)
BINARY(power, POWER)
BINARY(remainder, REMAINDER)
BINARY(shift_left, SHIFT_LEFT)
BINARY(shift_right_arithmetic, SHIFT_RIGHT_ARITHMETIC)
BINARY(shift_right_logical, SHIFT_RIGHT_LOGICAL)
BINARY(subtract, SUBTRACT)
BINARY(xor, XOR)

COMPARISON(eq, EQ)
COMPARISON(ne, NE)
COMPARISON(lt, LT)
COMPARISON(le, LE)
COMPARISON(gt, GT)
COMPARISON(ge, GE)

td_op *td_op_compare(td_op *x, td_op *y, td_direction direction, bool total_order) {
  return broadcasting(TD_OP_COMPARE, TD_OPS(x, y), (td_attributes){.direction = direction, .total_order = total_order});
}

td_op *td_op_select(td_op *predicate, td_op *if_true, td_op *if_false) {
  return broadcasting(TD_OP_SELECT, TD_OPS(predicate, if_true, if_false), (td_attributes){0});
}

td_op *td_op_clamp(td_op *low, td_op *x, td_op *high) {
  return broadcasting(TD_OP_CLAMP, TD_OPS(low, x, high), (td_attributes){0});
}

td_op *td_op_fma(td_op *x, td_op *y, td_op *z) {
  return broadcasting(TD_OP_FMA, TD_OPS(x, y, z), (td_attributes){0});
}

td_op *td_op_convert(td_op *x, td_type type) {
  return TD_ADD_OP(CONVERT, {TD_OPS(x)}, .shape = &TD_SCALAR(type));
}

td_op *td_op_bitcast_convert(td_op *x, td_type type) {
  return TD_ADD_OP(BITCAST_CONVERT, {TD_OPS(x)}, .shape = &TD_SCALAR(type));
}

td_op *td_op_reduce_precision(td_op *x, int exponent_bits, int mantissa_bits) {
  return TD_ADD_OP(REDUCE_PRECISION, {TD_OPS(x)},
                   .attributes = {.exponent_bits = exponent_bits, .mantissa_bits = mantissa_bits});
}
