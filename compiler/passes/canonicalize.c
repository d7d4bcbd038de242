// Makes implicit broadcasts and conversions explicit.
#include "compiler/passes/list.h"

static hlo_value broadcast_scalars(td_rewriter *r, const td_instruction *instruction) {
  for (size_t i = 0; i < instruction->operand_count; i++) {
    if (instruction->operands[i]->shape->rank != instruction->shape->rank) {
      return td_emit_like(r, instruction, instruction->operands);
    }
  }
  return NULL;
}

// One that holds both exactly, if there is one.
static td_type common_type(td_type x, td_type y) {
  const td_type candidates[] = {x, y, TD_S16, TD_S32, TD_S64, TD_F32, TD_F64, TD_C64};
  for (size_t i = 0; i < TD_COUNT(candidates); i++) {
    if (td_type_holds(candidates[i], x) && td_type_holds(candidates[i], y)) return candidates[i];
  }
  unsigned classes = td_type_of(x)->type_class | td_type_of(y)->type_class;
  if (classes & TD_CLASS_COMPLEX) return TD_C128;
  return classes & TD_CLASS_FLOAT ? TD_F64 : TD_S64;
}

static hlo_value unify_operand_types(td_rewriter *r, const td_instruction *instruction) {
  hlo_value x = instruction->operands[0], y = instruction->operands[1];
  if (x->shape->type == y->shape->type) return NULL;
  td_type type = common_type(x->shape->type, y->shape->type);
  x = td_emit_convert(r, x, type);
  y = td_emit_convert(r, y, type);
  td_instruction unified = *instruction;
  unified.operands = (hlo_value[]){x, y};
  return td_emit(r, unified);
}

static hlo_value canonicalize(td_rewriter *r, td_instruction *instruction) {
  switch (instruction->opcode) {
  case TD_OP_CLAMP:
  case TD_OP_SELECT: return broadcast_scalars(r, instruction);
  case TD_OP_CONVOLUTION:
  case TD_OP_DOT: return unify_operand_types(r, instruction);
  default: return NULL;
  }
}

td_status td_canonicalize(td_module *module) {
  return td_rewrite_module(module, canonicalize, NULL);
}
