#include "compiler/lower/lowering.h"
#include "compiler/lower/stages.h"

static size_t sorted_dimension(const td_instruction *sort) {
  return (size_t)sort->attributes->dimensions.items[0];
}

static int64_t row_length(const td_instruction *sort) {
  return sort->operands[0]->shape->dims[sorted_dimension(sort)];
}

static kir_node *row_start(td_lowering *l, const td_instruction *sort, kir_node **place) {
  const td_shape *shape = sort->operands[0]->shape;
  kir_node *row = kir_index(l->stage, 0);
  for (size_t d = 0; d < shape->rank; d++) {
    if (d != sorted_dimension(sort)) row = kir_scale_add(row, shape->dims[d], place[d]);
  }
  return kir_scale_offset(row, row_length(sort), 0);
}

static kir_node *index_by_rows(td_lowering *l, const td_instruction *sort, kir_node **place) {
  return kir_scale_add(place[sorted_dimension(sort)], 1, row_start(l, sort, place));
}

// `rows` may be NULL.
static td_element read_operand(td_lowering *l, const td_instruction *sort, size_t number, kir_buffer *const *rows,
                               kir_node **place) {
  const td_instruction *operand = sort->operands[number];
  if (!rows) return td_read(l, operand, place);
  return td_element_load(kir_load, rows[number], operand->shape->type, index_by_rows(l, sort, place));
}

// `after` is the comparison with its two elements swapped.
static void find_key(kir_sort *sort, const kir_node *after) {
  const kir_node *before = sort->before;
  if (before->kind != KIR_APPLY || before->opcode != TD_OP_COMPARE || after->kind != KIR_APPLY) return;
  if (before->value != TD_DIR_LT && before->value != TD_DIR_GT) return;
  if (after->count != 2 || before->operands[0] != after->operands[1] || before->operands[1] != after->operands[0])
    return;
  uint64_t second = KIR_BIT(before->stage->loop_count - 1);
  bool is_reversed = before->operands[0]->loops & second;
  kir_node *key = before->operands[is_reversed];
  if ((key->loops & second) || td_type_is(key->type, TD_CLASS_FLOAT)) return;
  sort->key = key->type == TD_PRED ? kir_convert(TD_U8, key) : key;
  sort->descends = (before->value == TD_DIR_GT) != is_reversed;
}

kir_stage *td_lower_sort(const td_stage_inputs *inputs, const td_instruction *sort, kir_buffer *const *rows) {
  td_lowering l = td_begin_stage(inputs);
  const td_shape *shape = sort->operands[0]->shape;
  kir_node **place = td_new_place(&l, shape->rank);
  for (size_t d = 0; d < shape->rank; d++) {
    if (d != sorted_dimension(sort)) place[d] = kir_add_loop(l.stage, KIR_PARALLEL, shape->dims[d]);
  }
  size_t count = 2 * sort->operand_count;
  td_element *arguments = TD_NEW(inputs->arena, td_element, 2 * count), *swapped = arguments + count;
  for (size_t side = 0; side < 2; side++) {
    place[sorted_dimension(sort)] = kir_add_loop(l.stage, KIR_REDUCTION, row_length(sort));
    for (size_t i = 0; i < sort->operand_count; i++)
      arguments[2 * i + side] = swapped[2 * i + 1 - side] = read_operand(&l, sort, i, rows, place);
  }
  td_element before = {0}, after = {0};
  td_lower_scalar_call(sort->called[0], arguments, &before);
  td_lower_scalar_call(sort->called[0], swapped, &after);
  kir_sort description = {before.value, row_start(&l, sort, place), td_position_type(row_length(sort))};
  find_key(&description, after.value);
  l.stage->sort = TD_COPY(inputs->arena, kir_sort, &description, 1);
  return l.stage;
}

kir_stage *td_lower_permutation(const td_stage_inputs *inputs, const td_instruction *sort, kir_buffer *positions,
                                kir_buffer **results) {
  td_lowering l = td_begin_stage(inputs);
  const td_shape *shape = sort->operands[0]->shape;
  kir_node **place = td_loop_over(&l, shape), **position = &place[sorted_dimension(sort)];
  kir_node *target = td_flat_index(&l, shape, place);
  kir_node *source = kir_load(positions, td_position_type(row_length(sort)), index_by_rows(&l, sort, place));
  *position = kir_clamp(kir_convert(TD_S64, source), row_length(sort) - 1);
  for (size_t i = 0; i < sort->operand_count; i++)
    td_element_store(results[i], target, td_read(&l, sort->operands[i], place), NULL);
  return l.stage;
}

kir_stage *td_lower_into_rows(const td_stage_inputs *inputs, const td_instruction *sort, kir_buffer **rows) {
  td_lowering l = td_begin_stage(inputs);
  kir_node **place = td_loop_over(&l, sort->operands[0]->shape);
  for (size_t i = 0; i < sort->operand_count; i++)
    td_element_store(rows[i], index_by_rows(&l, sort, place), td_read(&l, sort->operands[i], place), NULL);
  return l.stage;
}

kir_stage *td_lower_out_of_rows(const td_stage_inputs *inputs, const td_instruction *sort, kir_buffer *const *rows,
                                kir_buffer **results) {
  td_lowering l = td_begin_stage(inputs);
  const td_shape *shape = sort->operands[0]->shape;
  kir_node **place = td_loop_over(&l, shape);
  for (size_t i = 0; i < sort->operand_count; i++)
    td_element_store(results[i], td_flat_index(&l, shape, place), read_operand(&l, sort, i, rows, place), NULL);
  return l.stage;
}
