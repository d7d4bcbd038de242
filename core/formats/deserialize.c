// Reading HloModuleProto.
#include <inttypes.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/map.h"
#include "core/base/message.h"
#include "core/formats/attribute_proto.h"
#include "core/formats/literal_proto.h"
#include "core/formats/reader.h"
#include "core/formats/serialize.h"
#include "core/hlo/alias.h"
#include "core/hlo/names.h"
#include "core/verify/verify.h"

typedef struct decoder {
  td_arena *arena;
  td_bytes bytes;
  td_reader reader;
  td_module *module;
  td_map computations, instructions;  // By id. The instructions are those of the present computation.
} decoder;

static void *find(const td_map *map, int64_t id) {
  return td_map_get(map, &id, sizeof id);
}

static td_status define(td_arena *arena, td_map *map, int64_t id, void *definition) {
  void **slot = td_map_slot(arena, map, &id, sizeof id);
  TD_REQUIRE(!*slot, "id %" PRId64 " is used twice", id);
  *slot = definition;
  return NULL;
}

static bool has_tiles(const Td__ShapeProto *shape) {
  bool found = shape->n_dimensions && shape->layout && shape->layout->n_tiles;
  for (size_t i = 0; i < shape->n_tuple_shapes && !found; i++) found = has_tiles(shape->tuple_shapes[i]);
  return found;
}

static td_status read_links(decoder *d, const Td__HloInstructionProto *proto, td_instruction *instruction) {
  instruction->operand_count = proto->n_operand_ids;
  instruction->operands = TD_NEW(d->arena, td_instruction *, proto->n_operand_ids);
  for (size_t i = 0; i < proto->n_operand_ids; i++) {
    instruction->operands[i] = find(&d->instructions, proto->operand_ids[i]);
    TD_REQUIRE(instruction->operands[i], "no instruction with id %" PRId64 " comes before it", proto->operand_ids[i]);
  }
  // A custom-call is judged by its target alone.
  instruction->called_count = instruction->opcode == TD_OP_CUSTOM_CALL ? 0 : proto->n_called_computation_ids;
  instruction->called = TD_NEW(d->arena, td_computation *, instruction->called_count);
  for (size_t i = 0; i < instruction->called_count; i++) {
    int64_t id = proto->called_computation_ids[td_callee_in_proto(instruction, i)];
    instruction->called[i] = find(&d->computations, id);
    TD_REQUIRE(instruction->called[i], "no computation with id %" PRId64 " comes before its own", id);
  }
  return NULL;
}

static td_accuracy read_accuracy(const Td__HloInstructionProto__ResultAccuracy *proto) {
  if (!proto->tolerance) return (td_accuracy){.is_highest = proto->mode != 0};
  return (td_accuracy){false, true, proto->tolerance->atol, proto->tolerance->rtol, proto->tolerance->ulps};
}

static td_status read_instruction(decoder *d, const Td__HloInstructionProto *proto) {
  td_instruction_draft draft = {{.name = td_plain_name(d->arena, proto->name)}};
  td_instruction *instruction = &draft.instruction;
  TD_TRY(td_read_opcode(proto->opcode, strlen(proto->opcode), &draft));
  TD_TRY(td_shape_from_proto(d->arena, proto->shape, &instruction->shape));
  d->reader.saw_tiles |= has_tiles(proto->shape);
  TD_TRY(read_links(d, proto, instruction));
  TD_TRY(td_attributes_from_proto(d->arena, instruction->opcode, proto, &draft.attributes));
  draft.sharding = proto->sharding;
  if (proto->result_accuracy) draft.accuracy = read_accuracy(proto->result_accuracy);
  if (instruction->opcode == TD_OP_CONSTANT) {
    const td_shape *shape = NULL;
    TD_TRY(td_leaves_from_proto(d->arena, proto->literal, &shape, &draft.leaves));
    TD_REQUIRE(td_shape_equal(shape, instruction->shape), "it is %s, but its literal is %s",
               td_shape_brief(instruction->shape).text, td_shape_brief(shape).text);
  }
  TD_TRY(td_append_draft(&d->reader, &draft, &instruction));
  return define(d->arena, &d->instructions, proto->id, instruction);
}

static td_status read_computation(decoder *d, const Td__HloComputationProto *proto) {
  td_computation *computation = td_computation_new(d->module, td_plain_name(d->arena, proto->name));
  d->reader.computation = computation;
  d->reader.most_parameters = proto->n_instructions;
  d->instructions = (td_map){0};
  for (size_t i = 0; i < proto->n_instructions; i++) {
    td_status status = read_instruction(d, proto->instructions[i]);
    if (!status) continue;
    return td_status_prefix(status, "computation %s, instruction %zu, %s", td_brief_name(proto->name).text, i,
                            td_brief_name(proto->instructions[i]->name).text);
  }
  computation->root = find(&d->instructions, proto->root_id);
  TD_REQUIRE(computation->root, "computation %s has no root", td_brief_name(proto->name).text);
  TD_TRY(td_verify_parameters(computation));
  return td_status_prefix(define(d->arena, &d->computations, proto->id, computation), "computations");
}

static td_status read_aliases(decoder *d, const Td__HloModuleProto__Aliases *proto) {
  td_alias_path *paths = TD_NEW(d->arena, td_alias_path, proto->n_entries);
  for (size_t i = 0; i < proto->n_entries; i++) {
    const Td__HloModuleProto__Alias *entry = proto->entries[i];
    paths[i] = (td_alias_path){{entry->n_output_shape_index, entry->output_shape_index},
                               entry->parameter_number,
                               {entry->n_parameter_shape_index, entry->parameter_shape_index}};
  }
  return td_module_add_aliases(d->module, paths, proto->n_entries);
}

static td_status read_module(void *context) {
  decoder *d = context;
  ProtobufCMessage *message = NULL;
  TD_TRY(td_message_unpack(d->arena, &td__hlo_module_proto__descriptor, d->bytes, &message));
  const Td__HloModuleProto *proto = (const Td__HloModuleProto *)message;
  d->module = td_module_new(d->arena, td_plain_name(d->arena, proto->name));
  td_module_set_counts(d->module, (td_device_counts){proto->replica_count, proto->partition_count});
  d->reader.is_partitioned = proto->spmd_output_sharding;
  for (size_t i = 0; i < proto->n_computations; i++) TD_TRY(read_computation(d, proto->computations[i]));
  d->module->entry = find(&d->computations, proto->entry_computation_id);
  TD_REQUIRE(d->module->entry, "the HloModuleProto has no entry computation");
  return proto->input_output_alias ? read_aliases(d, proto->input_output_alias) : NULL;
}

td_status td_deserialize_module(td_arena *arena, td_bytes bytes, td_module **module) {
  decoder d = {arena, bytes};
  td_status status = td_arena_guard(arena, read_module, &d);
  *module = status ? NULL : d.module;
  return status;
}
