// Removes what neither the root nor a lasting effect needs. Parameters stay.
#include "compiler/passes/list.h"

static void sweep(td_computation *computation, const bool *effects) {
  td_instructions *instructions = &computation->instructions;
  bool *live = TD_NEW(computation->module->arena, bool, instructions->count);
  live[computation->root->id] = true;
  for (size_t i = instructions->count; i-- > 0;) {
    const td_instruction *instruction = instructions->items[i];
    live[i] = live[i] || instruction->opcode == TD_OP_PARAMETER || td_has_lasting_effect(instruction, effects);
    live[i] |= instruction->shardings && instruction->shardings->group;  // It ties its operand to the group.
    for (size_t k = 0; live[i] && k < instruction->operand_count; k++) live[instruction->operands[k]->id] = true;
  }
  size_t kept = 0;
  for (size_t i = 0; i < instructions->count; i++) {
    if (!live[i]) continue;
    instructions->items[i]->id = kept;
    instructions->items[kept++] = instructions->items[i];
  }
  instructions->count = kept;
}

td_status td_remove_dead_code(td_module *module) {
  const bool *effects = td_module_lasting_effects(module);
  for (size_t id = 0; id < module->computations.count; id++) sweep(module->computations.items[id], effects);
  td_module_sort(module);
  return NULL;
}
