#include "core/hlo/graph.h"

td_module *td_module_new(td_arena *arena, const char *name) {
  td_module *module = TD_NEW(arena, td_module, 1);
  module->arena = arena;
  module->name = name;
  module->counts = (td_device_counts){1, 1};
  return module;
}

void td_module_set_counts(td_module *module, td_device_counts counts) {
  if (counts.replicas) module->counts.replicas = counts.replicas;
  if (counts.partitions) module->counts.partitions = counts.partitions;
}

td_computation *td_computation_new(td_module *module, const char *name) {
  td_computation *computation = TD_NEW(module->arena, td_computation, 1);
  *computation = (td_computation){.module = module, .id = module->computations.count, .name = name};
  TD_PUSH(module->arena, &module->computations, computation);
  return computation;
}

// Where a walk over a computation's callees stands.
typedef struct call_cursor {
  td_computation *computation;
  size_t instruction, callee;
} call_cursor;

static td_computation *next_callee(call_cursor *cursor) {
  const td_instructions *instructions = &cursor->computation->instructions;
  for (; cursor->instruction < instructions->count; cursor->instruction++, cursor->callee = 0) {
    const td_instruction *instruction = instructions->items[cursor->instruction];
    if (cursor->callee < instruction->called_count) return instruction->called[cursor->callee++];
  }
  return NULL;
}

void td_module_sort(td_module *module) {
  bool *seen = TD_NEW(module->arena, bool, module->computations.count);
  call_cursor *stack = TD_NEW(module->arena, call_cursor, module->computations.count);
  size_t depth = 0;
  stack[depth++] = (call_cursor){module->entry};
  seen[module->entry->id] = true;
  module->computations.count = 0;
  while (depth) {
    td_computation *callee = next_callee(&stack[depth - 1]);
    if (!callee) {
      module->computations.items[module->computations.count++] = stack[--depth].computation;
    } else if (!seen[callee->id]) {
      seen[callee->id] = true;
      stack[depth++] = (call_cursor){callee};
    }
  }
  for (size_t i = 0; i < module->computations.count; i++) module->computations.items[i]->id = i;
}

td_instruction *td_computation_append(td_computation *computation, const td_instruction *prototype) {
  static const td_attributes none;
  td_arena *arena = computation->module->arena;
  td_instruction *instruction = TD_COPY(arena, td_instruction, prototype, 1);
  instruction->id = computation->instructions.count;
  if (!instruction->attributes) instruction->attributes = &none;
  instruction->operands = TD_COPY(arena, td_instruction *, prototype->operands, prototype->operand_count);
  instruction->called = TD_COPY(arena, td_computation *, prototype->called, prototype->called_count);
  TD_PUSH(arena, &computation->instructions, instruction);
  if (instruction->opcode == TD_OP_PARAMETER) {
    size_t number = (size_t)instruction->attributes->index;
    while (computation->parameters.count <= number) TD_PUSH(arena, &computation->parameters, NULL);
    computation->parameters.items[number] = instruction;
  }
  return instruction;
}

td_status td_status_at(td_status status, const td_instruction *instruction) {
  int line = instruction->line, column = instruction->column;
  if (instruction->file) return td_status_prefix(status, "%s:%d:%d", instruction->file, line, column);
  return line ? td_status_prefix(status, "line %d, column %d", line, column) : status;
}

static bool calls_effect(const td_instruction *instruction, const bool *computation_effects) {
  for (size_t i = 0; i < instruction->called_count; i++) {
    if (computation_effects[instruction->called[i]->id]) return true;
  }
  return false;
}

bool td_instruction_has_effect(const td_instruction *instruction, const bool *computation_effects) {
  return td_op_is(instruction->opcode, TD_IS_EFFECT) || calls_effect(instruction, computation_effects);
}

bool td_has_lasting_effect(const td_instruction *instruction, const bool *lasting_effects) {
  return !td_op_is(instruction->opcode, TD_IS_RANKED) && td_instruction_has_effect(instruction, lasting_effects);
}

static bool *find_effects(const td_module *module, bool (*has_effect)(const td_instruction *, const bool *)) {
  bool *effects = TD_NEW(module->arena, bool, module->computations.count);
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_instructions *instructions = &module->computations.items[id]->instructions;
    for (size_t i = 0; i < instructions->count && !effects[id]; i++)
      effects[id] = has_effect(instructions->items[i], effects);
  }
  return effects;
}

bool *td_module_effects(const td_module *module) {
  return find_effects(module, td_instruction_has_effect);
}

bool *td_module_lasting_effects(const td_module *module) {
  return find_effects(module, td_has_lasting_effect);
}

const td_shape *td_feed_shape(const td_instruction *instruction) {
  switch (instruction->opcode) {
  case TD_OP_INFEED:
  case TD_OP_RECV: return &instruction->shape->elements[0];
  case TD_OP_OUTFEED:
  case TD_OP_SEND: return instruction->operands[0]->shape;
  default: return NULL;
  }
}
