#include "core/formats/serialize.h"

#include "core/base/message.h"
#include "core/formats/attribute_proto.h"
#include "core/formats/literal_proto.h"
#include "core/formats/sharding_proto.h"
#include "core/hlo/alias.h"
#include "core/hlo/names.h"

static char *write_name(td_arena *arena, const char *name, bool with_names) {
  const char *plain = with_names ? td_plain_name(arena, name) : NULL;
  return (char *)(plain ? plain : "");
}

static Td__HloInstructionProto *write_instruction(td_arena *arena, const td_instruction *instruction, bool with_names) {
  Td__HloInstructionProto *proto = td_message_new(arena, &td__hlo_instruction_proto__descriptor);
  proto->name = write_name(arena, instruction->name, with_names);
  proto->opcode = (char *)td_op_of(instruction->opcode)->name;
  proto->shape = td_shape_to_proto(arena, instruction->shape);
  proto->id = (int64_t)instruction->id;
  proto->n_operand_ids = instruction->operand_count;
  proto->operand_ids = TD_NEW(arena, int64_t, instruction->operand_count);
  for (size_t i = 0; i < instruction->operand_count; i++) proto->operand_ids[i] = (int64_t)instruction->operands[i]->id;
  proto->n_called_computation_ids = instruction->called_count;
  proto->called_computation_ids = TD_NEW(arena, int64_t, instruction->called_count);
  for (size_t i = 0; i < instruction->called_count; i++) {
    proto->called_computation_ids[td_callee_in_proto(instruction, i)] = (int64_t)instruction->called[i]->id;
  }
  if (instruction->opcode == TD_OP_CONSTANT) {
    proto->literal = td_leaves_to_proto(arena, instruction->shape, &instruction->attributes->literal.data);
  }
  if (instruction->shardings)
    proto->sharding = td_shardings_to_proto(arena, instruction->shardings, td_sharded_shape(instruction));
  td_attributes_to_proto(arena, instruction->opcode, instruction->attributes, proto);
  return proto;
}

static Td__HloComputationProto *write_computation(td_arena *arena, const td_computation *computation, bool with_names) {
  Td__HloComputationProto *proto = td_message_new(arena, &td__hlo_computation_proto__descriptor);
  proto->name = write_name(arena, computation->name, with_names);
  proto->id = (int64_t)computation->id;
  proto->root_id = (int64_t)computation->root->id;
  proto->n_instructions = computation->instructions.count;
  proto->instructions = TD_NEW(arena, Td__HloInstructionProto *, proto->n_instructions);
  for (size_t i = 0; i < proto->n_instructions; i++) {
    proto->instructions[i] = write_instruction(arena, computation->instructions.items[i], with_names);
  }
  return proto;
}

static Td__HloModuleProto__Aliases *write_aliases(td_arena *arena, const td_module *module) {
  const td_alias_path *paths = td_module_alias_paths(arena, module);
  Td__HloModuleProto__Aliases *proto = td_message_new(arena, &td__hlo_module_proto__aliases__descriptor);
  proto->n_entries = module->aliases.count;
  proto->entries = TD_NEW(arena, Td__HloModuleProto__Alias *, proto->n_entries);
  for (size_t i = 0; i < proto->n_entries; i++) {
    Td__HloModuleProto__Alias *entry = proto->entries[i] =
        td_message_new(arena, &td__hlo_module_proto__alias__descriptor);
    entry->n_output_shape_index = paths[i].output_index.count;
    entry->output_shape_index = (int64_t *)paths[i].output_index.items;
    entry->parameter_number = paths[i].parameter_number;
    entry->n_parameter_shape_index = paths[i].parameter_index.count;
    entry->parameter_shape_index = (int64_t *)paths[i].parameter_index.items;
  }
  return proto;
}

td_bytes td_serialize_module(td_arena *arena, const td_module *module, bool with_names) {
  Td__HloModuleProto *proto = td_message_new(arena, &td__hlo_module_proto__descriptor);
  proto->name = write_name(arena, module->name, with_names);
  proto->entry_computation_id = (int64_t)module->entry->id;
  proto->n_computations = module->computations.count;
  proto->computations = TD_NEW(arena, Td__HloComputationProto *, proto->n_computations);
  for (size_t i = 0; i < proto->n_computations; i++) {
    proto->computations[i] = write_computation(arena, module->computations.items[i], with_names);
  }
  if (module->counts.replicas != 1) proto->replica_count = (uint32_t)module->counts.replicas;
  if (module->counts.partitions != 1) proto->partition_count = (uint32_t)module->counts.partitions;
  proto->input_output_alias = write_aliases(arena, module);
  return td_message_pack(arena, &proto->base);
}
