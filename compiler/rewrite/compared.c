#include "compiler/rewrite/compared.h"

#include "compiler/rewrite/match.h"

// A test for NaN, or for a fixed value, does not set one calculation against another.
static bool compares_two_floats(const td_instruction *x) {
  if (x->opcode != TD_OP_COMPARE || !td_type_is(x->operands[0]->shape->type, TD_CLASS_INEXACT)) return false;
  return x->operands[0] != x->operands[1] && !td_splat_constant(x->operands[0]) && !td_splat_constant(x->operands[1]);
}

static bool may_be_a_product(const td_instruction *x) {
  while (td_op_is(x->opcode, TD_IS_VIEW) || x->opcode == TD_OP_NEGATE) x = x->operands[0];
  return x->opcode == TD_OP_MULTIPLY;
}

// Whether the result's bits are fixed by those of the operands.
static bool is_determined(const td_instruction *x) {
  if (td_op_is(x->opcode, TD_IS_VIEW) || x->opcode == TD_OP_DYNAMIC_SLICE || x->opcode == TD_OP_PAD) return true;
  if (x->opcode == TD_OP_IOTA || x->opcode == TD_OP_BITCAST_CONVERT) return true;
  if (!td_op_is(x->opcode, TD_IS_ELEMENTWISE) || td_op_is(x->opcode, TD_IS_TRANSCENDENTAL)) return false;
  if (td_type_is(x->operands[0]->shape->type, TD_CLASS_COMPLEX)) return false;
  bool adds = x->opcode == TD_OP_ADD || x->opcode == TD_OP_SUBTRACT;
  return !adds || !(may_be_a_product(x->operands[0]) || may_be_a_product(x->operands[1]));
}

const bool *td_find_compared(const td_computation *computation) {
  td_instructions all = computation->instructions;
  bool *is_compared = TD_NEW(computation->module->arena, bool, all.count);
  for (size_t id = all.count; id--;) {
    const td_instruction *x = all.items[id];
    bool passes_on = is_compared[id] && is_determined(x);
    if (!passes_on && !compares_two_floats(x)) continue;
    is_compared[id] = false;
    for (size_t i = 0; i < x->operand_count; i++) {
      const td_instruction *operand = x->operands[i];
      is_compared[operand->id] |= td_type_is(operand->shape->type, TD_CLASS_INEXACT);
    }
  }
  return is_compared;
}
