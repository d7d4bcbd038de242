// The ops that move data, as maps from a place in the result to a place in an operand.
#include "compiler/lower/lowering.h"
#include "compiler/lower/stages.h"
#include "compiler/rewrite/match.h"

kir_node **td_new_place(td_lowering *l, size_t rank) {
  kir_node **place = TD_NEW(l->stage->arena, kir_node *, rank);
  kir_node *origin = kir_index(l->stage, 0);
  for (size_t d = 0; d < rank; d++) place[d] = origin;
  return place;
}

kir_node *td_flat_index(td_lowering *l, const td_shape *shape, kir_node **place) {
  if (!shape->rank) return kir_index(l->stage, 0);
  kir_node *index = place[0];
  for (size_t d = 1; d < shape->rank; d++) index = kir_scale_add(index, shape->dims[d], place[d]);
  return index;
}

kir_node **td_place_of_index(td_lowering *l, const td_shape *shape, kir_node *index) {
  kir_node **place = td_new_place(l, shape->rank);
  size_t first = 0;
  while (first < shape->rank && shape->dims[first] == 1) first++;
  for (size_t d = shape->rank; d-- > first;) {
    place[d] = d == first ? index : kir_modulus(index, shape->dims[d]);
    if (d > first) index = kir_quotient(index, shape->dims[d]);
  }
  return place;
}

td_element td_read(td_lowering *l, const td_instruction *operand, kir_node **place) {
  const td_shape *shape = operand->shape;
  int64_t count = td_shape_element_count(shape);
  if (count == 0) return td_element_zero(l->stage, shape->type);
  const void *constant = count == 1 && operand->opcode == TD_OP_CONSTANT ? operand->attributes->literal.data : NULL;
  // A GPU stores a splat on purpose where a library needs it in memory.
  if (!constant && l->inputs->target->kind == TD_TARGET_CPU) constant = td_splat_constant(operand);
  if (constant) return td_element_constant(l->stage, shape->type, constant);
  if (l->inputs->storage[operand->id].buffer) {
    return td_element_load(kir_load, l->inputs->storage[operand->id].buffer, shape->type,
                           td_flat_index(l, shape, place));
  }
  size_t *key = TD_NEW(l->stage->arena, size_t, shape->rank + 1);
  for (size_t d = 0; d < shape->rank; d++) key[d] = place[d]->id;
  key[shape->rank] = operand->id;
  void **slot = td_map_slot(l->stage->arena, &l->known, key, (shape->rank + 1) * sizeof *key);
  if (!*slot) {
    td_element element = td_compute(l, operand, place);
    *slot = TD_COPY(l->stage->arena, td_element, &element, 1);
  }
  return *(td_element *)*slot;
}

static kir_node *as_s64(td_element index) {
  kir_node *value = index.value;
  return kir_convert(TD_S64, index.type == TD_U64 ? kir_min(value, kir_bits_like(value, INT64_MAX)) : value);
}

kir_node *td_read_start(td_lowering *l, const td_instruction *operand, int64_t max) {
  return kir_clamp(as_s64(td_read(l, operand, td_new_place(l, operand->shape->rank))), max);
}

kir_node *td_updated_index(td_lowering *l, const td_instruction *update, kir_node **place) {
  const td_shape *shape = update->shape, *window = update->operands[1]->shape;
  kir_node **target = td_new_place(l, shape->rank);
  for (size_t d = 0; d < shape->rank; d++)
    target[d] = kir_scale_add(place[d], 1, td_read_start(l, update->operands[2 + d], shape->dims[d] - window->dims[d]));
  return td_flat_index(l, shape, target);
}

kir_node *td_index_or_outside(td_lowering *l, kir_node *index, kir_node *stores, int64_t count) {
  if (l->inputs->target->kind != TD_TARGET_CUDA) return index;
  kir_node *misses = kir_select(stores, kir_integer(l->stage, TD_S64, 0), kir_integer(l->stage, TD_S64, 1));
  return kir_scale_add(kir_clamp(misses, 1), -count, index);
}

kir_node *td_undilate(kir_node *position, int64_t dilation, int64_t size, kir_node **inside) {
  kir_node *index = kir_quotient(position, dilation);
  *inside = kir_and(*inside, kir_in_range(index, size));
  *inside = kir_and(*inside, kir_in_range(kir_modulus(position, dilation), 1));
  return index;
}

// The place in the indices, but for the index vector's own dimension.
static kir_node **batch_place(td_lowering *l, const td_index_dims *dims, const td_shape *shape, kir_node **place) {
  kir_node **batch = td_new_place(l, shape->rank + 1);
  for (size_t d = 0, next = 0; d < shape->rank; d++) {
    if (td_ints_contain(dims->window_dims, (int64_t)d)) continue;
    next += (int64_t)next == dims->index_vector_dim;
    batch[next++] = place[d];
  }
  return batch;
}

kir_node **td_indexed_place(td_lowering *l, const td_instruction *instruction, const td_shape *shape, kir_node **place,
                            kir_node **fits) {
  const td_index_dims *dims = &instruction->attributes->index_dims;
  const td_shape *operand = instruction->operands[0]->shape;
  const td_instruction *indices = instruction->operands[instruction->operand_count / 2];
  kir_node **batch = batch_place(l, dims, shape, place), **result = td_new_place(l, operand->rank);
  *fits = kir_integer(l->stage, TD_PRED, true);
  for (size_t d = 0, next_window = 0; d < operand->rank; d++) {
    int64_t size = 1, batching = td_ints_find(dims->operand_batching_dims, (int64_t)d);
    if (batching >= 0) {
      result[d] = batch[dims->indices_batching_dims.items[batching]];
    } else if (!td_ints_contain(dims->collapsed_dims, (int64_t)d)) {
      int64_t window = dims->window_dims.items[next_window++];
      result[d] = place[window];
      size = shape->dims[window];
    }
    int64_t component = td_ints_find(dims->index_map, (int64_t)d);
    if (component < 0) continue;
    batch[dims->index_vector_dim] = kir_index(l->stage, component);
    kir_node *start = as_s64(td_read(l, indices, batch));
    int64_t max = operand->dims[d] - size;
    result[d] = kir_scale_add(kir_clamp(start, max), 1, result[d]);
    *fits = kir_and(*fits, kir_compare(kir_bitcast(TD_U64, start), TD_DIR_LE, kir_integer(l->stage, TD_U64, max)));
  }
  return result;
}

// Each run of dimensions is mapped apart from the others. A place under a pad can lie outside its dimension, and would
// carry into the next ones, which takes divisions.
static kir_node **place_before_reshape(td_lowering *l, const td_shape *from, const td_shape *to, kir_node **place) {
  kir_node **source = td_new_place(l, from->rank);
  int64_t old_count = 1, new_count = 1;
  size_t old_first = 0, new_first = 0, new_end = 0;
  for (size_t old_end = 1; to->rank && old_end <= from->rank; old_end++) {
    old_count *= from->dims[old_end - 1];
    while (new_end < to->rank && new_count < old_count) new_count *= to->dims[new_end++];
    if (old_count != new_count) continue;
    td_shape old = {.rank = old_end - old_first, .dims = from->dims + old_first},
             new = {.rank = new_end - new_first, .dims = to->dims + new_first};
    kir_node **run = td_place_of_index(l, &old, td_flat_index(l, &new, place + new_first));
    for (size_t d = 0; d < old.rank; d++) source[old_first++] = run[d];
    new_first = new_end;
  }
  return source;
}

static kir_node **source_place(td_lowering *l, const td_instruction *instruction, kir_node **place) {
  const td_attributes *a = instruction->attributes;
  const td_shape *from = instruction->operands[0]->shape, *to = instruction->shape;
  if (instruction->opcode == TD_OP_RESHAPE) return place_before_reshape(l, from, to, place);
  if (instruction->opcode == TD_OP_GATHER) return td_indexed_place(l, instruction, to, place, &(kir_node *){NULL});
  kir_node **source = td_new_place(l, from->rank);
  for (size_t d = 0; d < from->rank; d++) {
    switch (instruction->opcode) {
    case TD_OP_BROADCAST: source[d] = from->dims[d] == 1 ? source[d] : place[a->dimensions.items[d]]; break;
    case TD_OP_TRANSPOSE: source[a->dimensions.items[d]] = place[d]; break;
    case TD_OP_SLICE:
      source[d] = kir_scale_offset(place[d], to->dims[d] > 1 ? a->slice_strides.items[d] : 1, a->slice_starts.items[d]);
      break;
    case TD_OP_REVERSE:
      source[d] =
          td_ints_contain(a->dimensions, (int64_t)d) ? kir_scale_offset(place[d], -1, from->dims[d] - 1) : place[d];
      break;
    default:
      source[d] =
          kir_scale_add(place[d], 1, td_read_start(l, instruction->operands[1 + d], from->dims[d] - to->dims[d]));
    }
  }
  return source;
}

static td_element compute_pad(td_lowering *l, const td_instruction *pad, kir_node **place) {
  const td_shape *from = pad->operands[0]->shape;
  kir_node **source = td_new_place(l, from->rank), *inside = kir_integer(l->stage, TD_PRED, true);
  for (size_t d = 0; d < from->rank; d++) {
    kir_node *position = kir_scale_offset(place[d], 1, -pad->attributes->pad_low.items[d]);
    source[d] = td_undilate(position, from->dims[d] > 1 ? pad->attributes->pad_interior.items[d] + 1 : 1, from->dims[d],
                            &inside);
  }
  td_element element = td_read(l, pad->operands[0], source);
  return td_element_select(inside, element, td_read(l, pad->operands[1], NULL));
}

static td_element compute_concatenate(td_lowering *l, const td_instruction *concatenate, kir_node **place) {
  int64_t d = concatenate->attributes->dimensions.items[0];
  kir_node **source = TD_COPY(l->stage->arena, kir_node *, place, concatenate->shape->rank);
  td_element element = td_read(l, concatenate->operands[0], source);
  for (size_t i = 1; i < concatenate->operand_count; i++) {
    const td_instruction *piece = concatenate->operands[i];
    source[d] = kir_scale_offset(source[d], 1, -concatenate->operands[i - 1]->shape->dims[d]);
    element = td_element_select(kir_in_range(source[d], piece->shape->dims[d]), td_read(l, piece, source), element);
  }
  return element;
}

bool td_update_is_a_select(const td_instruction *update) {
  if (!td_shape_is_array(update->shape) || td_type_is_packed(update->shape->type)) return false;
  if (update->opcode != TD_OP_SCATTER) return update->opcode == TD_OP_DYNAMIC_UPDATE_SLICE;
  td_ints batching = update->attributes->index_dims.operand_batching_dims;
  int64_t batches = 1;
  for (size_t i = 0; i < batching.count; i++) batches *= update->shape->dims[batching.items[i]];
  const td_shape *updates = update->operands[2]->shape;
  return batches > 1 && !update->attributes->index_dims.window_dims.count && td_shape_element_count(updates) == batches;
}

static td_element compute_update(td_lowering *l, const td_instruction *update, kir_node **place) {
  const td_shape *shape = update->shape, *window = update->operands[1]->shape;
  kir_node **source = td_new_place(l, shape->rank), *inside = kir_integer(l->stage, TD_PRED, true);
  for (size_t d = 0; d < shape->rank; d++) {
    kir_node *offset =
        kir_scale_add(td_read_start(l, update->operands[2 + d], shape->dims[d] - window->dims[d]), -1, place[d]);
    inside = kir_and(inside, kir_in_range(offset, window->dims[d]));
    if (window->dims[d] > 1) source[d] = offset;
  }
  td_element fresh = td_read(l, update->operands[1], source);
  return td_element_select(inside, fresh, td_read(l, update->operands[0], place));
}

static td_element compute_scatter(td_lowering *l, const td_instruction *scatter, kir_node **place) {
  const td_index_dims *dims = &scatter->attributes->index_dims;
  const td_shape *updates = scatter->operands[2]->shape;
  kir_node **source = td_new_place(l, updates->rank), *hits = NULL;
  for (size_t i = 0; i < dims->operand_batching_dims.count; i++) {
    int64_t d = dims->indices_batching_dims.items[i];
    source[d - (d > dims->index_vector_dim)] = place[dims->operand_batching_dims.items[i]];
  }
  kir_node **target = td_indexed_place(l, scatter, updates, source, &hits);
  for (size_t d = 0; d < scatter->shape->rank; d++)
    hits = kir_and(hits, kir_in_range(kir_scale_add(target[d], -1, place[d]), 1));
  td_element old = td_read(l, scatter->operands[0], place), combined = {0};
  td_lower_scalar_call(scatter->called[0], (td_element[]){old, td_read(l, scatter->operands[2], source)}, &combined);
  return td_element_select(hits, combined, old);
}

// The narrower type's array has one more dimension, low bits first. Each half of a c128 is as wide as a c64.
static td_element split_bits(td_type type, td_element whole, kir_node *number) {
  if (whole.imaginary) {
    kir_node *half = kir_bitcast(TD_U64, kir_select(kir_in_range(number, 1), whole.value, whole.imaginary));
    kir_node *real = td_element_from_bits(TD_F32, half).value;
    return (td_element){type, real, td_element_from_bits(TD_F32, kir_shift_right(half, 32)).value};
  }
  kir_node *word = td_element_to_bits(whole);
  kir_node *position = kir_convert(word->type, kir_scale_offset(number, td_type_of(type)->bits, 0));
  word = kir_binary(TD_OP_SHIFT_RIGHT_LOGICAL, word, position);
  return td_element_from_bits(type, type == TD_PRED ? kir_and(word, kir_like(word, 1)) : word);
}

static kir_node *as_word(td_type word, td_element element) {
  if (!element.imaginary) return kir_convert(word, td_element_to_bits(element));
  kir_node *real = as_word(word, (td_element){TD_F32, element.value});
  return kir_or(real, kir_shift_left(as_word(word, (td_element){TD_F32, element.imaginary}), 32));
}

static td_element compute_bitcast(td_lowering *l, const td_instruction *bitcast, kir_node **place) {
  const td_instruction *operand = bitcast->operands[0];
  td_type type = bitcast->shape->type;
  int from_bits = td_type_of(operand->shape->type)->bits, to_bits = td_type_of(type)->bits;
  size_t rank = bitcast->shape->rank;
  if (from_bits == to_bits) return td_lower_bitcast(type, td_read(l, operand, place));
  if (from_bits > to_bits) return split_bits(type, td_read(l, operand, place), place[rank - 1]);
  kir_node *words[2] = {0}, **source = td_new_place(l, rank + 1);
  for (size_t d = 0; d < rank; d++) source[d] = place[d];
  for (int bit = 0; bit < to_bits; bit += from_bits) {
    source[rank] = kir_index(l->stage, bit / from_bits);
    kir_node *piece = kir_shift_left(as_word(to_bits > 32 ? TD_U64 : TD_U32, td_read(l, operand, source)), bit % 64);
    words[bit / 64] = bit % 64 ? kir_or(words[bit / 64], piece) : piece;
  }
  if (type == TD_C128) return (td_element){type, kir_bitcast(TD_F64, words[0]), kir_bitcast(TD_F64, words[1])};
  return td_element_from_bits(type, words[0]);
}

static td_element compute_iota(const td_instruction *iota, kir_node **place) {
  int64_t dimension = iota->attributes->dimensions.items[0];
  td_type counter = iota->shape->dims[dimension] <= INT32_MAX ? TD_S32 : TD_S64;
  return td_element_convert(iota->shape->type, (td_element){counter, kir_convert(counter, place[dimension])});
}

td_element td_compute(td_lowering *l, const td_instruction *instruction, kir_node **place) {
  td_element operands[3] = {0};
  if (td_op_is(instruction->opcode, TD_IS_ELEMENTWISE)) {
    for (size_t i = 0; i < instruction->operand_count; i++) operands[i] = td_read(l, instruction->operands[i], place);
    return td_lower_elementwise(instruction, operands);
  }
  switch (instruction->opcode) {
  case TD_OP_IOTA: return compute_iota(instruction, place);
  case TD_OP_CONCATENATE: return compute_concatenate(l, instruction, place);
  case TD_OP_PAD: return compute_pad(l, instruction, place);
  case TD_OP_BITCAST_CONVERT: return compute_bitcast(l, instruction, place);
  case TD_OP_DYNAMIC_UPDATE_SLICE: return compute_update(l, instruction, place);
  case TD_OP_SCATTER: return compute_scatter(l, instruction, place);
  case TD_OP_DOT: return td_compute_dot(l, instruction, place);
  case TD_OP_CONVOLUTION: return td_compute_convolution(l, instruction, place);
  case TD_OP_REDUCE:
  case TD_OP_REDUCE_WINDOW: td_compute_reduce(l, instruction, place, operands); return operands[0];
  case TD_OP_BROADCAST:
  case TD_OP_DYNAMIC_SLICE:
  case TD_OP_GATHER:
  case TD_OP_RESHAPE:
  case TD_OP_REVERSE:
  case TD_OP_SLICE:
  case TD_OP_TRANSPOSE: return td_read(l, instruction->operands[0], source_place(l, instruction, place));
  default:
    l->stage->unsupported = td_op_of(instruction->opcode)->name;
    return td_element_zero(l->stage, instruction->shape->type);
  }
}
