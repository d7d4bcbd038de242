// The rules of `simplify` for elementwise ops. The result is not empty.
#include <math.h>

#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"

// Whether `x op y` is x for every x. Complex numbers have no such y: (inf + 0i) * 1 has a NaN part.
static bool is_neutral(td_opcode opcode, const td_instruction *y) {
  double value = 0;
  if (!td_splat_number(y, &value)) return false;
  td_type type = y->shape->type;
  bool is_float = td_type_is(type, TD_CLASS_FLOAT);
  switch (opcode) {
  case TD_OP_ADD: return value == 0 && (!is_float || signbit(value));  // -0 + 0 is +0.
  case TD_OP_SUBTRACT:
  case TD_OP_OR:
  case TD_OP_XOR:
  case TD_OP_SHIFT_LEFT:
  case TD_OP_SHIFT_RIGHT_ARITHMETIC:
  case TD_OP_SHIFT_RIGHT_LOGICAL: return value == 0 && !signbit(value);
  case TD_OP_MULTIPLY:
  case TD_OP_DIVIDE:
  case TD_OP_POWER: return value == 1;
  case TD_OP_AND: return value == (type == TD_PRED ? 1 : -1);
  case TD_OP_MAXIMUM: return value == -INFINITY;
  case TD_OP_MINIMUM: return value == INFINITY;
  default: return false;
  }
}

// The reciprocal of a power of two is exact. Subnormals are avoided, since a back end may flush them.
static hlo_value divide_by_multiplying(td_rewriter *r, hlo_value x, double divisor) {
  const td_type_info *type = td_type_of(x->shape->type);
  int exponent = 0;
  if (type->type_class != TD_CLASS_FLOAT || type->encoding != TD_ENCODING_IEEE) return NULL;
  if (fabs(frexp(divisor, &exponent)) != 0.5 || exponent > type->bias || exponent < 2 - type->bias) return NULL;
  return td_emit_with_number(r, TD_OP_MULTIPLY, x, 1 / divisor);
}

static hlo_value raise_to_constant(td_rewriter *r, hlo_value x, double exponent) {
  td_type type = x->shape->type;
  if (exponent == 2) return td_emit_binary(r, TD_OP_MULTIPLY, x, x);
  if (exponent == 0) return td_emit_splat(r, td_emit_number(r, type, 1), td_dims_of(x));
  if (exponent != -1 || !td_type_is(type, TD_CLASS_FLOAT)) return NULL;
  return td_emit_binary(r, TD_OP_DIVIDE, td_emit_number(r, type, 1), x);
}

static hlo_value simplify_binary(td_rewriter *r, td_opcode opcode, hlo_value x, hlo_value y) {
  if (is_neutral(opcode, y)) return x;
  if (td_op_is(opcode, TD_IS_COMMUTATIVE) && is_neutral(opcode, x)) return y;
  double value = 0;
  if (opcode == TD_OP_DIVIDE && td_splat_number(y, &value)) return divide_by_multiplying(r, x, value);
  if (opcode == TD_OP_POWER && td_splat_number(y, &value)) return raise_to_constant(r, x, value);
  return NULL;
}

static hlo_value simplify_convert(td_rewriter *r, hlo_value x, td_type type) {
  if (x->shape->type == type) return x;
  if (x->opcode != TD_OP_CONVERT) return NULL;
  td_type source = x->operands[0]->shape->type, middle = x->shape->type;
  // Floats saturate where integers wrap, so the middle type must be of the source's kind.
  bool same_kind = td_type_is(source, TD_CLASS_BITS) ? td_type_is(middle, TD_CLASS_BITS)
                                                     : td_type_of(source)->type_class == td_type_of(middle)->type_class;
  return same_kind && td_type_holds(middle, source) ? td_emit_convert(r, x->operands[0], type) : NULL;
}

static hlo_value simplify_select(hlo_value *operands) {
  double predicate = 0;
  if (td_splat_number(operands[0], &predicate)) return operands[predicate != 0 ? 1 : 2];
  return operands[1] == operands[2] ? operands[1] : NULL;
}

static hlo_value simplify_algebra(td_rewriter *r, td_instruction *instruction) {
  hlo_value *operands = instruction->operands;
  switch (instruction->opcode) {
  case TD_OP_CONVERT: return simplify_convert(r, operands[0], instruction->shape->type);
  case TD_OP_NOT: return operands[0]->opcode == TD_OP_NOT ? operands[0]->operands[0] : NULL;
  case TD_OP_REAL: return operands[0]->opcode == TD_OP_COMPLEX ? operands[0]->operands[0] : NULL;
  case TD_OP_IMAG: return operands[0]->opcode == TD_OP_COMPLEX ? operands[0]->operands[1] : NULL;
  case TD_OP_SELECT: return simplify_select(operands);
  default:
    return instruction->operand_count == 2 ? simplify_binary(r, instruction->opcode, operands[0], operands[1]) : NULL;
  }
}

// Where every operand is a broadcast, the op runs only over the dimensions along which one of them varies.
static hlo_value sink_broadcasts(td_rewriter *r, const td_instruction *instruction) {
  size_t rank = instruction->shape->rank, count = instruction->operand_count, kept = 0;
  for (size_t i = 0; i < count; i++) {
    if (instruction->operands[i]->opcode != TD_OP_BROADCAST) return NULL;
  }
  int64_t *varying = TD_NEW(r->arena, int64_t, 3 * rank), *sizes = varying + rank, *places = sizes + rank;
  for (int64_t d = 0; d < (int64_t)rank; d++) {
    bool varies = false;
    for (size_t i = 0; i < count; i++) varies |= td_ints_contain(instruction->operands[i]->attributes->dimensions, d);
    if (!varies) continue;
    sizes[kept] = instruction->shape->dims[d];
    varying[kept++] = d;
  }
  if (kept == rank) return NULL;
  hlo_value operands[3];
  for (size_t i = 0; i < count; i++) {
    td_ints from = instruction->operands[i]->attributes->dimensions;
    for (size_t k = 0; k < from.count; k++) places[k] = td_ints_find((td_ints){kept, varying}, from.items[k]);
    operands[i] = td_emit_broadcast(r, instruction->operands[i]->operands[0], (td_ints){kept, sizes},
                                    (td_ints){from.count, places});
  }
  return td_emit_broadcast(r, td_emit_like(r, instruction, operands), td_dims_of(instruction),
                           (td_ints){kept, varying});
}

static bool only_adds_unit_dimensions(const td_instruction *reshape) {
  td_ints from = td_dims_of(reshape->operands[0]);
  size_t matched = 0;
  for (size_t d = 0; d < reshape->shape->rank; d++) {
    matched += matched < from.count && from.items[matched] == reshape->shape->dims[d];
  }
  return matched == from.count && from.count < reshape->shape->rank;
}

// The unit dimensions that a reduction keeps move down to the broadcast that follows, which absorbs them.
static hlo_value sink_reshapes(td_rewriter *r, const td_instruction *instruction) {
  hlo_value operands[3], model = NULL;
  for (size_t i = 0; i < instruction->operand_count; i++) {
    hlo_value view = instruction->operands[i];
    if (view->opcode != TD_OP_RESHAPE && view->opcode != TD_OP_BROADCAST) return NULL;
    operands[i] = view->operands[0];
    if (!operands[i]->shape->rank) continue;
    if (view->opcode != TD_OP_RESHAPE || !only_adds_unit_dimensions(view)) return NULL;
    if (model && !td_ints_equal(td_dims_of(model), td_dims_of(operands[i]))) return NULL;
    model = operands[i];
  }
  return model ? td_emit_reshape(r, td_emit_like(r, instruction, operands), td_dims_of(instruction)) : NULL;
}

hlo_value td_simplify_elementwise(td_rewriter *r, td_instruction *instruction) {
  hlo_value simpler = simplify_algebra(r, instruction);
  if (!simpler) simpler = sink_broadcasts(r, instruction);
  return simpler ? simpler : sink_reshapes(r, instruction);
}
