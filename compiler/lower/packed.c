// The stages that write a packed array. Each point makes one byte, from two elements.
#include "compiler/lower/lowering.h"

kir_stage *td_lower_packed(td_lowering *l, const td_instruction *instruction, kir_buffer *result) {
  const td_shape *shape = instruction->shape;
  kir_node *byte = kir_add_loop(l->stage, KIR_PARALLEL, result->bytes);
  td_element pair[2];
  for (int half = 0; half < 2; half++) {
    kir_node *index = kir_scale_offset(byte, 2, half);
    td_element element = td_compute(l, instruction, td_place_of_index(l, shape, index));
    pair[half] = td_element_select(kir_in_range(index, td_shape_element_count(shape)), element,
                                   td_element_zero(l->stage, shape->type));
  }
  td_element_store_pair(result, byte, pair, NULL);
  return l->stage;
}

// How many elements of the window lie next to each other in the array.
static int64_t run_length(const td_shape *array, const td_shape *window) {
  int64_t length = 1;
  for (size_t d = window->rank; d--;) {
    length *= window->dims[d];
    if (window->dims[d] < array->dims[d]) break;
  }
  return length;
}

// A run that starts or ends in the middle of a byte keeps the other half. Runs have gaps between them, so no two share
// a byte.
kir_stage *td_lower_packed_update(td_lowering *l, const td_instruction *update, kir_buffer *result) {
  const td_shape *shape = update->shape, *window = update->operands[1]->shape;
  int64_t length = run_length(shape, window);
  kir_node *run = kir_add_loop(l->stage, KIR_PARALLEL, td_shape_element_count(window) / length);
  kir_node *first = kir_scale_offset(run, length, 0);
  kir_node *start = td_updated_index(l, update, td_place_of_index(l, window, first)), *skew = kir_modulus(start, 2);
  kir_node *number = kir_add_loop(l->stage, KIR_PARALLEL, kir_ceil_div(length + skew->max, 2));
  kir_node *byte = kir_scale_add(number, 1, kir_quotient(start, 2));
  kir_node *low = kir_scale_add(skew, -1, kir_scale_offset(number, 2, 0));
  kir_node *is_touched = kir_in_range(kir_scale_offset(low, 1, 1), length + 1);
  int64_t reach = 2 * (result->bytes + 1);  // A point that stores nothing may be a byte past the array.
  kir_node *kept = td_index_or_outside(l, kir_scale_offset(byte, 2, 0), is_touched, reach);
  td_element pair[2];
  for (int half = 0; half < 2; half++) {
    kir_node *position = kir_scale_offset(low, 1, half);
    td_element fresh = td_read(l, update->operands[1], td_place_of_index(l, window, kir_scale_add(position, 1, first)));
    td_element old = td_element_load(kir_reload, result, shape->type, kir_scale_offset(kept, 1, half));
    pair[half] = td_element_select(kir_in_range(position, length), fresh, old);
  }
  td_element_store_pair(result, byte, pair, is_touched);
  return l->stage;
}
