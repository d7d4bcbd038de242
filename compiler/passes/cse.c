// Merges equal instructions, and equal computations so that their callers can merge too.
#include "compiler/passes/list.h"
#include "core/base/map.h"
#include "core/hlo/attribute_walk.h"

// A larger constant is known by its address, which the copies that inlining makes of it share.
enum { MAX_COMPARED_LITERAL_BYTES = 4096 };

typedef struct merging {
  td_arena *arena;
  const bool *effects;
  td_computation **first_equal;  // By id.
  td_map instructions, computations;
  td_text key;
} merging;

static void add_word(merging *m, uint64_t word) {
  td_text_append(m->arena, &m->key, &word, sizeof word);
}

static void add_shape(merging *m, const td_shape *shape) {
  add_word(m, shape->type | (shape->rank + shape->tuple_size) << 8);
  td_text_append(m->arena, &m->key, shape->dims, shape->rank * sizeof *shape->dims);
  for (size_t i = 0; i < shape->tuple_size; i++) add_shape(m, &shape->elements[i]);
}

static void add_instruction(merging *m, const td_instruction *instruction) {
  td_instruction *const *operands = instruction->operands;
  add_word(m, instruction->opcode | instruction->operand_count << 8);
  // With FMA, a complex product depends on the order of its factors.
  bool swap = td_op_is(instruction->opcode, TD_IS_COMMUTATIVE) &&
              !td_type_is(instruction->shape->type, TD_CLASS_COMPLEX) && operands[0]->id > operands[1]->id;
  for (size_t i = 0; i < instruction->operand_count; i++) add_word(m, operands[i ^ swap]->id);
  for (size_t i = 0; i < instruction->called_count; i++) add_word(m, instruction->called[i]->id);
  // Any other tuple's shape follows from the rest, and may be long.
  if (instruction->shape->type != TD_TUPLE || instruction->opcode == TD_OP_PARAMETER) add_shape(m, instruction->shape);
  if (instruction->attributes->literal.size > MAX_COMPARED_LITERAL_BYTES) {
    add_word(m, (uintptr_t)instruction->attributes->literal.data);
  } else {
    td_attributes_key(m->arena, &m->key, instruction->opcode, instruction->attributes);
  }
}

// The first thing that had the present key.
static void *first_with_key(merging *m, td_map *map, void *candidate) {
  void **first = td_map_slot(m->arena, map, m->key.items, m->key.count);
  m->key.count = 0;
  if (!*first) *first = candidate;
  return *first;
}

static hlo_value merge_instruction(td_rewriter *r, td_instruction *instruction) {
  merging *m = r->pass->context;
  for (size_t i = 0; i < instruction->called_count; i++) {
    instruction->called[i] = m->first_equal[instruction->called[i]->id];
  }
  bool is_device_id = instruction->opcode == TD_OP_REPLICA_ID || instruction->opcode == TD_OP_PARTITION_ID;
  if (!is_device_id && td_instruction_has_effect(instruction, m->effects)) return NULL;
  add_instruction(m, instruction);
  hlo_value first = first_with_key(m, &m->instructions, instruction);
  return first == instruction ? NULL : first;
}

static td_computation *merge_computation(merging *m, td_computation *computation) {
  if (computation == computation->module->entry || m->effects[computation->id]) return computation;
  add_word(m, computation->root->id);
  for (size_t i = 0; i < computation->instructions.count; i++) add_instruction(m, computation->instructions.items[i]);
  return first_with_key(m, &m->computations, computation);
}

td_status td_merge_duplicates(td_module *module) {
  merging m = {module->arena, td_module_effects(module),
               TD_NEW(module->arena, td_computation *, module->computations.count)};
  td_rewrite pass = {.rule = merge_instruction, .context = &m};
  for (size_t id = 0; id < module->computations.count; id++) {
    m.instructions = (td_map){0};
    TD_TRY(td_rewrite_computation(&pass, module->computations.items[id]));
    m.first_equal[id] = merge_computation(&m, module->computations.items[id]);
  }
  td_module_sort(module);
  return NULL;
}
