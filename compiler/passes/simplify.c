// Rewrites that make a program cheaper and change no result: not a NaN, a signed zero, a rounding or a wrap-around.
#include <string.h>

#include "compiler/passes/list.h"
#include "compiler/rewrite/axes.h"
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

// Numbers the dimensions in a list anew, once another has been dropped.
static td_ints close_gap(td_rewriter *r, td_ints list, int64_t dropped) {
  int64_t *items = TD_NEW(r->arena, int64_t, list.count);
  for (size_t i = 0; i < list.count; i++) items[i] = list.items[i] - (list.items[i] > dropped);
  return (td_ints){list.count, items};
}

static td_ints all_but(td_rewriter *r, size_t count, size_t dropped) {
  int64_t *items = td_sequence(r->arena, count);
  for (size_t i = dropped; i < count; i++) items[i]++;
  return (td_ints){count - 1, items};
}

// Rows that are all the same are multiplied once. The gradient of a sum starts with such rows.
static hlo_value sink_repeated_rows(td_rewriter *r, const td_instruction *dot, size_t side) {
  hlo_value rows = dot->operands[side];
  for (size_t axis = 0; rows->opcode == TD_OP_BROADCAST && axis < dot->shape->rank; axis++) {
    int64_t d = td_operand_dimension(dot, axis, side);
    if (d < 0 || td_operand_dimension(dot, axis, !side) >= 0 || td_ints_contain(rows->attributes->dimensions, d))
      continue;
    td_attributes *a = TD_COPY(r->arena, td_attributes, dot->attributes, 1);
    td_ints *summed = side ? &a->dot.rhs_contracting : &a->dot.lhs_contracting;
    td_ints *batch = side ? &a->dot.rhs_batch : &a->dot.lhs_batch, kept = all_but(r, dot->shape->rank, axis);
    *summed = close_gap(r, *summed, d);
    *batch = close_gap(r, *batch, d);
    td_instruction once = *dot;
    once.attributes = a;
    once.shape =
        td_array_shape(r->arena, dot->shape->type, kept.count, td_pick(r->arena, dot->shape->dims, kept).items);
    once.operands = TD_COPY(r->arena, hlo_value, dot->operands, 2);
    once.operands[side] = td_emit_broadcast(
        r, rows->operands[0], td_pick(r->arena, rows->shape->dims, all_but(r, rows->shape->rank, (size_t)d)),
        close_gap(r, rows->attributes->dimensions, d));
    return td_emit_broadcast(r, td_emit(r, once), td_dims_of(dot), kept);
  }
  return NULL;
}

static hlo_value simplify_dot(td_rewriter *r, const td_instruction *dot) {
  hlo_value operands[] = {dot->operands[0], dot->operands[1]};
  if (!td_count_of(operands[0])) return td_emit_splat(r, td_emit_number(r, dot->shape->type, 0), td_dims_of(dot));
  for (size_t side = 0; side < 2; side++) {
    hlo_value repeated = sink_repeated_rows(r, dot, side);
    if (repeated) return repeated;
  }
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
