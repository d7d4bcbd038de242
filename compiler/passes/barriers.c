// An opt-barrier keeps work after it from being merged with work before it, which is how jax.checkpoint gets values
// computed a second time. Once merging is over, it need not make a copy of what is only a view of memory that is held
// anyway, such as one layer's part of the stacked weights in a scan.
#include "compiler/passes/list.h"

static bool is_held_anyway(const td_instruction *x) {
  while (td_op_is(x->opcode, TD_IS_VIEW) || x->opcode == TD_OP_DYNAMIC_SLICE || x->opcode == TD_OP_GET_TUPLE_ELEMENT)
    x = x->operands[0];
  return x->opcode == TD_OP_PARAMETER || x->opcode == TD_OP_CONSTANT || x->opcode == TD_OP_IOTA;
}

static bool may_bypass(const td_instruction *x) {
  return x->opcode == TD_OP_BROADCAST || is_held_anyway(x);
}

static hlo_value narrow_barrier(td_rewriter *r, td_instruction *instruction) {
  if (instruction->opcode != TD_OP_GET_TUPLE_ELEMENT && instruction->opcode != TD_OP_OPT_BARRIER) return NULL;
  hlo_value tuple = instruction->operands[0];
  if (tuple->opcode != TD_OP_TUPLE) return instruction->opcode == TD_OP_OPT_BARRIER && may_bypass(tuple) ? tuple : NULL;
  if (instruction->opcode == TD_OP_GET_TUPLE_ELEMENT) return tuple->operands[instruction->attributes->index];

  td_instructions held = {0};
  for (size_t i = 0; i < tuple->operand_count; i++) {
    if (!may_bypass(tuple->operands[i])) TD_PUSH(r->arena, &held, tuple->operands[i]);
  }
  if (held.count == tuple->operand_count) return NULL;
  hlo_value barrier = td_emit_plain(r, TD_OP_OPT_BARRIER, NULL, TD_VALUES(td_emit_tuple(r, held.count, held.items)));
  hlo_value *results = TD_COPY(r->arena, hlo_value, tuple->operands, tuple->operand_count);
  for (size_t i = 0, next = 0; i < tuple->operand_count; i++) {
    if (!may_bypass(results[i])) results[i] = td_emit_element(r, barrier, next++);
  }
  return td_emit_tuple(r, tuple->operand_count, results);
}

td_status td_narrow_barriers(td_module *module) {
  TD_TRY(td_rewrite_module(module, narrow_barrier, NULL));
  return td_remove_dead_code(module);
}
