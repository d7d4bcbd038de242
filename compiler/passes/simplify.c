// Rewrites that make a program cheaper and change no result: not a NaN, a signed zero, a rounding or a wrap-around.
#include <string.h>

#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"

static hlo_value splat_uniform_constant(td_rewriter *r, const td_instruction *constant) {
  td_bytes literal = constant->attributes->literal;
  size_t width = td_type_size(constant->shape->type);
  if (!constant->shape->rank || !literal.size) return NULL;
  if (memcmp(literal.data, (const char *)literal.data + width, literal.size - width) != 0) return NULL;
  return td_emit_splat(r, td_emit_constant(r, constant->shape->type, (td_ints){0}, literal.data), td_dims_of(constant));
}

static hlo_value take_known_branch(td_rewriter *r, const td_instruction *conditional) {
  double index = 0;
  if (!td_splat_number(conditional->operands[0], &index)) return NULL;
  if (conditional->operands[0]->shape->type == TD_PRED) index = 1 - index;
  size_t last = conditional->called_count - 1, branch = index < 0 || index > (double)last ? last : (size_t)index;
  if (!td_rewrite_can_copy(r, conditional->called[branch])) return NULL;
  return td_emit_body(r, conditional->called[branch], &conditional->operands[branch + 1]);
}

// A dot can read through a transpose that keeps the order of the free dimensions.
static bool absorb_transpose(td_rewriter *r, hlo_value *operand, td_ints *contracting, td_ints *batch) {
  if ((*operand)->opcode != TD_OP_TRANSPOSE) return false;
  td_ints permutation = (*operand)->attributes->dimensions;
  int64_t previous = -1;
  for (int64_t d = 0; d < (int64_t)permutation.count; d++) {
    if (td_ints_contain(*contracting, d) || td_ints_contain(*batch, d)) continue;
    if (permutation.items[d] < previous) return false;
    previous = permutation.items[d];
  }
  *contracting = td_pick(r->arena, permutation.items, *contracting);
  *batch = td_pick(r->arena, permutation.items, *batch);
  *operand = (*operand)->operands[0];
  return true;
}

static hlo_value simplify_dot(td_rewriter *r, const td_instruction *dot) {
  hlo_value operands[] = {dot->operands[0], dot->operands[1]};
  if (!td_count_of(operands[0])) return td_emit_splat(r, td_emit_number(r, dot->shape->type, 0), td_dims_of(dot));
  td_attributes attributes = *dot->attributes;
  bool left = absorb_transpose(r, &operands[0], &attributes.dot.lhs_contracting, &attributes.dot.lhs_batch);
  bool right = absorb_transpose(r, &operands[1], &attributes.dot.rhs_contracting, &attributes.dot.rhs_batch);
  if (!left && !right) return NULL;
  td_instruction direct = *dot;
  direct.operands = operands;
  direct.attributes = TD_COPY(r->arena, td_attributes, &attributes, 1);
  return td_emit(r, direct);
}

static hlo_value reduce_nothing(td_rewriter *r, const td_instruction *reduce) {
  if (reduce->operand_count != 2 || !td_shape_is_array(reduce->shape) || td_count_of(reduce->operands[0])) return NULL;
  return td_emit_splat(r, reduce->operands[1], td_dims_of(reduce));
}

static hlo_value simplify(td_rewriter *r, td_instruction *instruction) {
  const td_shape *shape = instruction->shape;
  if (instruction->opcode == TD_OP_CONSTANT) return splat_uniform_constant(r, instruction);
  if (td_shape_is_array(shape) && !td_count_of(instruction)) {
    if (td_instruction_has_effect(instruction, r->pass->context)) return NULL;
    return td_emit_constant(r, shape->type, td_dims_of(instruction), "");
  }
  if (td_op_is(instruction->opcode, TD_IS_ELEMENTWISE)) return td_simplify_elementwise(r, instruction);
  hlo_value x = instruction->operand_count ? instruction->operands[0] : NULL;
  switch (instruction->opcode) {
  case TD_OP_BITCAST_CONVERT: return x->shape->type == shape->type ? x : NULL;
  case TD_OP_CONDITIONAL: return take_known_branch(r, instruction);
  case TD_OP_DOT: return simplify_dot(r, instruction);
  case TD_OP_GET_TUPLE_ELEMENT: return x->opcode == TD_OP_TUPLE ? x->operands[instruction->attributes->index] : NULL;
  case TD_OP_REDUCE: return reduce_nothing(r, instruction);
  default: return td_simplify_movement(r, instruction);
  }
}

td_status td_simplify(td_module *module) {
  return td_rewrite_module(module, simplify, td_module_effects(module));
}
