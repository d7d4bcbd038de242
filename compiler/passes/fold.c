// Evaluates small instructions whose operands are known.
#include "compiler/passes/list.h"
#include "core/evaluator/evaluator.h"

// The evaluator is slow, and each result is kept until the compilation ends.
enum { MAX_ELEMENTS = 64, BUDGET = 4096 };

static bool is_small(const td_instruction *x) {
  return td_shape_is_array(x->shape) && td_count_of(x) <= MAX_ELEMENTS;
}

// These are cheaper as they are than as constants, but their users may fold.
static bool is_pattern(const td_instruction *x) {
  return x->opcode == TD_OP_IOTA || (x->opcode == TD_OP_BROADCAST && x->operands[0]->opcode == TD_OP_CONSTANT);
}

// NULL if it takes too long.
static const void *evaluate(td_rewriter *r, const td_instruction *x) {
  if (x->opcode == TD_OP_CONSTANT) return x->attributes->literal.data;
  const void **operands = TD_NEW(r->arena, const void *, x->operand_count);
  for (size_t i = 0; i < x->operand_count; i++) {
    if (!(operands[i] = evaluate(r, x->operands[i]))) return NULL;
  }
  void *result = td_arena_alloc(r->arena, 1, td_shape_bytes(x->shape));
  td_status status = td_evaluate_instruction(x, operands, &result, BUDGET);
  if (!status) return result;
  if (td_status_code(status) != TD_RESOURCE_EXHAUSTED) td_rewrite_fail(r, status);
  td_status_free(status);
  return NULL;
}

static hlo_value fold(td_rewriter *r, td_instruction *instruction) {
  if (!instruction->operand_count || is_pattern(instruction) || !is_small(instruction)) return NULL;
  for (size_t i = 0; i < instruction->operand_count; i++) {
    const td_instruction *operand = instruction->operands[i];
    if (operand->opcode != TD_OP_CONSTANT && !(is_pattern(operand) && is_small(operand))) return NULL;
  }
  if (td_instruction_has_effect(instruction, r->pass->context)) return NULL;
  const void *result = evaluate(r, instruction);
  return result ? td_emit_constant(r, instruction->shape->type, td_dims_of(instruction), result) : NULL;
}

td_status td_fold_constants(td_module *module) {
  return td_rewrite_module(module, fold, td_module_effects(module));
}
