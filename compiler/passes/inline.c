// Replaces call and fusion with what they call.
#include "compiler/passes/list.h"

static hlo_value inline_call(td_rewriter *r, td_instruction *instruction) {
  if (instruction->opcode != TD_OP_CALL && instruction->opcode != TD_OP_FUSION) return NULL;
  return td_emit_body(r, instruction->called[0], instruction->operands);
}

// Callers first, and only those that remain, so an instruction is copied once however deeply it is nested.
td_status td_inline_calls(td_module *module) {
  td_rewrite pass = {.rule = inline_call};
  bool *remains = TD_NEW(module->arena, bool, module->computations.count);
  remains[module->entry->id] = true;
  for (size_t id = module->computations.count; id-- > 0;) {
    if (!remains[id]) continue;
    td_computation *computation = module->computations.items[id];
    TD_TRY(td_rewrite_computation(&pass, computation));
    for (size_t i = 0; i < computation->instructions.count; i++) {
      const td_instruction *instruction = computation->instructions.items[i];
      for (size_t k = 0; k < instruction->called_count; k++) remains[instruction->called[k]->id] = true;
    }
  }
  td_module_sort(module);
  return NULL;
}
