#include "core/hlo/signature.h"

#include <math.h>

#include "core/base/message.h"

typedef struct cost {
  double flops, transcendentals;
} cost;

static double elements(const td_shape *shape) {
  return (double)td_shape_element_count(shape->tuple_size ? &shape->elements[0] : shape);
}

static double product(td_ints sizes) {
  double result = 1;
  for (size_t i = 0; i < sizes.count; i++) result *= (double)sizes.items[i];
  return result;
}

static double log_size(double size) {
  return size > 1 ? ceil(log2(size)) : 0;
}

// How often an instruction runs each computation that it calls.
static double applications(const td_instruction *instruction) {
  td_instruction *const *operands = instruction->operands;
  const td_attributes *attributes = instruction->attributes;
  switch (instruction->opcode) {
  case TD_OP_MAP:
  case TD_OP_REDUCE: return elements(operands[0]->shape);
  case TD_OP_REDUCE_WINDOW: return elements(instruction->shape) * product(attributes->window.size);
  case TD_OP_SELECT_AND_SCATTER: return elements(operands[1]->shape) * product(attributes->window.size);
  case TD_OP_SCATTER: return elements(operands[instruction->operand_count - 1]->shape);
  case TD_OP_SORT:
    return elements(operands[0]->shape) * log_size((double)operands[0]->shape->dims[attributes->dimensions.items[0]]);
  case TD_OP_ALL_REDUCE:
  case TD_OP_REDUCE_SCATTER: return 0;
  default: return 1;
  }
}

static double own_flops(const td_instruction *instruction) {
  const td_attributes *attributes = instruction->attributes;
  const td_shape *first = instruction->operand_count ? instruction->operands[0]->shape : NULL;
  double count = elements(instruction->shape);
  switch (instruction->opcode) {
  case TD_OP_DOT:
    for (size_t i = 0; i < attributes->dot.lhs_contracting.count; i++) {
      count *= (double)first->dims[attributes->dot.lhs_contracting.items[i]];
    }
    return 2 * count;
  case TD_OP_CONVOLUTION:
    return 2 * count * product(attributes->window.size) *
           (double)instruction->operands[1]->shape->dims[attributes->conv.kernel_input_feature];
  case TD_OP_FFT: return 5 * count * log_size(product(attributes->fft_length));
  case TD_OP_CHOLESKY: return count * (double)first->dims[first->rank - 1] / 3;
  case TD_OP_TRIANGULAR_SOLVE: return count * (double)first->dims[first->rank - 1];
  default: return td_op_is(instruction->opcode, TD_IS_ELEMENTWISE) ? count : 0;
  }
}

static cost instruction_cost(const td_instruction *instruction, const cost *computation_costs) {
  if (td_op_is(instruction->opcode, TD_IS_TRANSCENDENTAL)) return (cost){0, elements(instruction->shape)};
  cost total = {own_flops(instruction), 0};
  for (size_t i = 0; i < instruction->called_count; i++) {
    cost callee = computation_costs[instruction->called[i]->id];
    double times = applications(instruction);
    if (instruction->opcode == TD_OP_CONDITIONAL) {
      total = (cost){fmax(total.flops, callee.flops), fmax(total.transcendentals, callee.transcendentals)};
    } else if (times > 0) {
      total = (cost){total.flops + times * callee.flops, total.transcendentals + times * callee.transcendentals};
    }
  }
  return total;
}

static Td__Signature__Feed *describe_feed(td_arena *arena, const td_instruction *instruction) {
  Td__Signature__Feed *feed = td_message_new(arena, &td__signature__feed__descriptor);
  feed->shape = td_shape_to_proto(arena, td_feed_shape(instruction));
  feed->to_device = instruction->opcode == TD_OP_INFEED || instruction->opcode == TD_OP_RECV;
  feed->channel = instruction->attributes->channel_id;
  return feed;
}

static void add_costs_and_feeds(const td_module *module, Td__Signature *signature) {
  td_arena *arena = module->arena;
  TD_VECTOR(Td__Signature__Feed *) feeds = {0};
  cost *costs = TD_NEW(arena, cost, module->computations.count);
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_instructions *instructions = &module->computations.items[id]->instructions;
    for (size_t i = 0; i < instructions->count; i++) {
      cost one = instruction_cost(instructions->items[i], costs);
      costs[id].flops += one.flops;
      costs[id].transcendentals += one.transcendentals;
      if (td_feed_shape(instructions->items[i])) TD_PUSH(arena, &feeds, describe_feed(arena, instructions->items[i]));
    }
  }
  signature->n_feeds = feeds.count;
  signature->feeds = feeds.items;
  signature->flops = costs[module->entry->id].flops;
  signature->transcendentals = costs[module->entry->id].transcendentals;
}

Td__Signature *td_module_signature(const td_module *module) {
  td_arena *arena = module->arena;
  const td_instructions *parameters = &module->entry->parameters;
  Td__Signature *signature = td_message_new(arena, &td__signature__descriptor);
  signature->n_parameters = parameters->count;
  signature->parameters = TD_NEW(arena, Td__ShapeProto *, parameters->count);
  for (size_t i = 0; i < parameters->count; i++) {
    signature->parameters[i] = td_shape_to_proto(arena, parameters->items[i]->shape);
  }
  signature->result = td_shape_to_proto(arena, module->entry->root->shape);
  signature->n_aliases = module->aliases.count;
  signature->aliases = TD_NEW(arena, Td__Signature__Alias *, module->aliases.count);
  for (size_t i = 0; i < module->aliases.count; i++) {
    signature->aliases[i] = td_message_new(arena, &td__signature__alias__descriptor);
    signature->aliases[i]->result_leaf = (uint32_t)module->aliases.items[i].result_leaf;
    signature->aliases[i]->parameter_leaf = (uint32_t)module->aliases.items[i].parameter_leaf;
  }
  signature->replica_count = (uint32_t)module->counts.replicas;
  signature->partition_count = (uint32_t)module->counts.partitions;
  add_costs_and_feeds(module, signature);
  return signature;
}
