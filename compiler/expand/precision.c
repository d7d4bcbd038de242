#include "compiler/expand/precision.h"

// With a wider result, the operands count as being of that type.
static bool is_f32_product(const td_instruction *x) {
  if (x->opcode != TD_OP_DOT && x->opcode != TD_OP_CONVOLUTION && x->opcode != TD_OP_RAGGED_DOT) return false;
  bool has_f32 = x->operands[0]->shape->type == TD_F32 || x->operands[1]->shape->type == TD_F32;
  return has_f32 && td_type_is(x->shape->type, TD_CLASS_FLOAT) && x->shape->type != TD_F64;
}

void td_default_to_tf32(td_module *module) {
  static const int64_t high[] = {TD_PRECISION_HIGH, TD_PRECISION_HIGH};
  for (size_t c = 0; c < module->computations.count; c++) {
    const td_instructions *instructions = &module->computations.items[c]->instructions;
    for (size_t i = 0; i < instructions->count; i++) {
      td_instruction *x = instructions->items[i];
      if (!is_f32_product(x) || td_ints_contain(x->attributes->operand_precision, TD_PRECISION_HIGHEST)) continue;
      td_attributes *marked = TD_COPY(module->arena, td_attributes, x->attributes, 1);
      marked->operand_precision = (td_ints){TD_COUNT(high), high};
      x->attributes = marked;
    }
  }
}
