#include "compiler/lower/stages.h"

#include "compiler/lower/lowering.h"

kir_node **td_loop_over(td_lowering *l, const td_shape *shape) {
  kir_node **place = td_new_place(l, shape->rank);
  for (size_t d = 0; d < shape->rank; d++) place[d] = kir_add_loop(l->stage, KIR_PARALLEL, shape->dims[d]);
  return place;
}

kir_stage *td_lower_whole(const td_stage_inputs *inputs, const td_instruction *instruction, kir_buffer **results) {
  td_lowering l = td_begin_stage(inputs);
  if (results[0]->is_packed) return td_lower_packed(&l, instruction, results[0]);
  if (td_is_native_scan(instruction, inputs->target)) return td_lower_scan(&l, instruction, results[0]);
  bool is_tuple = instruction->shape->type == TD_TUPLE;
  const td_shape *shape = is_tuple ? &instruction->shape->elements[0] : instruction->shape;
  size_t count = is_tuple ? instruction->shape->tuple_size : 1;
  kir_node **place = td_loop_over(&l, shape);
  td_element *elements = TD_NEW(inputs->arena, td_element, count);
  if (is_tuple) {
    td_compute_reduce(&l, instruction, place, elements);
  } else {
    elements[0] = td_compute(&l, instruction, place);
  }
  for (size_t i = 0; i < count; i++) td_element_store(results[i], td_flat_index(&l, shape, place), elements[i], NULL);
  return l.stage;
}

kir_stage *td_lower_piece(const td_stage_inputs *inputs, const td_instruction *piece, const td_shape *whole,
                          const int64_t *origin, kir_buffer *result) {
  td_lowering l = td_begin_stage(inputs);
  kir_node **place = td_loop_over(&l, piece->shape);
  td_element element = td_read(&l, piece, place);
  for (size_t d = 0; d < whole->rank; d++) place[d] = kir_scale_offset(place[d], 1, origin[d]);
  td_element_store(result, td_flat_index(&l, whole, place), element, NULL);
  return l.stage;
}

kir_stage *td_lower_interleaved(const td_stage_inputs *inputs, const td_instruction *concatenate, kir_buffer *result) {
  td_lowering l = td_begin_stage(inputs);
  const td_shape *shape = concatenate->shape;
  kir_node **place = td_loop_over(&l, concatenate->operands[0]->shape);
  for (size_t i = 0; i < concatenate->operand_count; i++) {
    td_element element = td_read(&l, concatenate->operands[i], place);
    if (l.stage->accumulators.count) return NULL;
    td_element_store(result, kir_scale_offset(td_flat_index(&l, shape, place), 1, (int64_t)i), element, NULL);
  }
  return l.stage;
}

kir_stage *td_lower_update(const td_stage_inputs *inputs, const td_instruction *update, kir_buffer *result) {
  td_lowering l = td_begin_stage(inputs);
  if (result->is_packed) return td_lower_packed_update(&l, update, result);
  const td_shape *window = update->operands[1]->shape;
  kir_node **place = td_loop_over(&l, window);
  td_element element = td_read(&l, update->operands[1], place);
  td_element_store(result, td_updated_index(&l, update, place), element, NULL);
  return l.stage;
}
