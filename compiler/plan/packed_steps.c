// A stage writes a packed array by whole bytes, so that no two threads share one. It computes two elements at each
// point for that. An op that cannot do so writes a temporary with a byte for each element, which is then packed.
#include "compiler/plan/packed_steps.h"

#include "core/base/literal.h"

static kir_buffer *new_unpacked(td_plan_draft *draft, const td_shape *shape) {
  return td_new_buffer(draft, (int64_t)td_shape_bytes(shape));
}

// From either form to the other.
static td_status add_conversion(td_plan_draft *draft, td_stage_inputs inputs, const td_shape *shape, kir_buffer *to,
                                kir_buffer *from) {
  td_instruction source = {TD_OP_PARAMETER, .shape = shape};
  td_instruction copy = {TD_OP_RESHAPE, .shape = shape, .operand_count = 1, .operands = (td_instruction *[]){&source}};
  inputs.storage = &(td_storage){from};
  return td_add_compute_steps(draft, &inputs, &copy, &to);
}

// Whether it is a reduction, or has one fused into it. A stage has room for only one.
static bool reduces(const td_stage_inputs *inputs, const td_instruction *x) {
  kir_buffer trial = {.bytes = (int64_t)td_shape_bytes(x->shape)};
  return trial.bytes && td_lower_whole(inputs, x, &(kir_buffer *){&trial})->accumulators.count > 0;
}

static bool can_write_pairs(const td_stage_inputs *inputs, const td_instruction *x) {
  switch (x->opcode) {
  case TD_OP_DYNAMIC_UPDATE_SLICE: return true;
  case TD_OP_SCATTER: return td_scatter_writes_pairs(inputs, x);
  case TD_OP_CONCATENATE:
  case TD_OP_SORT: return false;
  default: return x->shape->type != TD_TUPLE && !reduces(inputs, x);
  }
}

// Whether the instruction needs this operand in memory, with a byte for each element.
static bool needs_unpacked(const td_stage_inputs *inputs, const td_instruction *x, size_t number) {
  const td_instruction *operand = x->operands[number];
  const kir_buffer *buffer = inputs->storage[operand->id].buffer;
  if (x->opcode == TD_OP_SCATTER)
    return number < x->operand_count / 2 && buffer->is_packed && !td_scatter_writes_pairs(inputs, x);
  return x->opcode == TD_OP_DYNAMIC_UPDATE_SLICE && !buffer && reduces(inputs, operand);
}

static td_status unpack_operand(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *operand) {
  kir_buffer *packed = inputs->storage[operand->id].buffer, *unpacked = new_unpacked(draft, operand->shape);
  TD_TRY(packed ? add_conversion(draft, *inputs, operand->shape, unpacked, packed)
                : td_add_compute_steps(draft, inputs, operand, &unpacked));
  inputs->storage[operand->id].buffer = unpacked;
  return NULL;
}

static td_status add_steps(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *x,
                           kir_buffer **results) {
  for (size_t i = 0; i < x->operand_count; i++) {
    if (needs_unpacked(inputs, x, i)) TD_TRY(unpack_operand(draft, inputs, x->operands[i]));
  }
  if (can_write_pairs(inputs, x)) return td_add_compute_steps(draft, inputs, x, results);
  size_t count = 0;
  const td_shape **shapes = td_list_leaves(draft->arena, x->shape, &count);
  kir_buffer **written = TD_NEW(draft->arena, kir_buffer *, count);
  for (size_t i = 0; i < count; i++) written[i] = results[i]->is_packed ? new_unpacked(draft, shapes[i]) : results[i];
  TD_TRY(td_add_compute_steps(draft, inputs, x, written));
  for (size_t i = 0; i < count; i++) {
    if (results[i]->is_packed) TD_TRY(add_conversion(draft, *inputs, shapes[i], results[i], written[i]));
  }
  return NULL;
}

td_status td_add_packed_steps(td_plan_draft *draft, const td_stage_inputs *inputs, const td_instruction *instruction,
                              kir_buffer **results) {
  bool is_packed = false;
  for (size_t i = td_shape_leaf_count(instruction->shape); i--;) is_packed |= results[i]->is_packed;
  if (!is_packed) return td_add_compute_steps(draft, inputs, instruction, results);
  // Other users go on reading the operands as they were.
  td_storage *before = TD_NEW(draft->arena, td_storage, instruction->operand_count);
  for (size_t i = 0; i < instruction->operand_count; i++) before[i] = inputs->storage[instruction->operands[i]->id];
  td_status status = add_steps(draft, inputs, instruction, results);
  for (size_t i = 0; i < instruction->operand_count; i++) inputs->storage[instruction->operands[i]->id] = before[i];
  return status;
}
