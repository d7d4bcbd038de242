// Random ops that move data.
#include "tests/fuzz/differential/builder.h"

static size_t any_position(scope *s, list numbers) {
  return (size_t)between(s->d, 0, (int64_t)numbers.count);
}

static int64_t room_beside(const scope *s, list dims) {
  return s->b->most_elements / TD_MAX(product(dims), 1);
}

void make_broadcast(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 0);
  list sizes = dims_of(x);
  for (int64_t extra = between(s->d, 1, 2); extra; extra--) push(&sizes, random_size(s, 2 * room_beside(s, sizes)));
  list places = sequence(x->shape->rank), dims = sizes;
  if (chance(s->d, 20)) places = shuffled(s->d, places);
  while (places.count < sizes.count) {
    int64_t place = (int64_t)any_position(s, places);
    for (size_t i = 0; i < places.count; i++) places.items[i] += places.items[i] >= place;
    push(&places, place);
  }
  for (size_t i = 0; i < sizes.count; i++) dims.items[places.items[i]] = sizes.items[i];
  places.count = x->shape->rank;
  emit_broadcast(s, x, dims, places);
}

static int64_t random_divisor(scope *s, int64_t number) {
  int64_t divisor = between(s->d, 1, TD_MIN(number, 40));
  while (number % divisor) divisor--;
  return divisor;
}

// Splits, merges and adds dimensions.
static list regrouped(scope *s, list from) {
  list dims = {0};
  for (size_t d = 0; d < from.count; d++) {
    int64_t size = from.items[d], part = size && chance(s->d, 40) ? random_divisor(s, size) : 1;
    if (part > 1) push(&dims, size / part);
    if (part > 1) size = part;
    if (dims.count && part == 1 && chance(s->d, 40)) size *= dims.items[--dims.count];
    if (size != 1 || chance(s->d, 50)) push(&dims, size);
  }
  if (chance(s->d, 25)) insert(&dims, any_position(s, dims), 1);
  return chance(s->d, 20) ? shuffled(s->d, dims) : dims;
}

void make_reshape(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 0);
  emit_shaped(s, TD_OP_RESHAPE, shape_with(s, x->shape->type, regrouped(s, dims_of(x))), NULL, x);
}

void make_transpose(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 2);
  list order = shuffled(s->d, sequence(x->shape->rank));
  emit(s, TD_OP_TRANSPOSE, &(td_attributes){.dimensions = INTS(order)}, VALUES(x));
}

void make_reverse(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 1);
  list reversed = shuffled(s->d, some_of(s->d, sequence(x->shape->rank), 60));
  emit(s, TD_OP_REVERSE, &(td_attributes){.dimensions = INTS(reversed)}, VALUES(x));
}

void make_slice(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 1);
  list starts = {0}, limits = {0}, strides = {0};
  for (size_t d = 0; d < x->shape->rank; d++) {
    int64_t size = x->shape->dims[d], start = chance(s->d, 50) ? 0 : between(s->d, 0, size / 2);
    push(&starts, start);
    push(&limits, !size || chance(s->d, 50) ? size : between(s->d, start + !chance(s->d, 2), size));
    push(&strides, ONE_OF(s->d, int64_t, 1, 1, 1, 1, 1, 1, 2, 2, 3, 17));
  }
  td_attributes slice = {.slice_starts = INTS(starts), .slice_limits = INTS(limits), .slice_strides = INTS(strides)};
  emit(s, TD_OP_SLICE, &slice, VALUES(x));
}

void make_pad(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 1);
  list low = {0}, high = {0}, interior = {0};
  for (size_t d = 0; d < x->shape->rank; d++) {
    bool pads = chance(s->d, 60);
    push(&low, pads * ONE_OF(s->d, int64_t, 0, 0, 1, 1, 2, 3, 17, -1, -2, -5));
    push(&high, pads * ONE_OF(s->d, int64_t, 0, 0, 1, 1, 2, 3, 17, -1, -2, -5));
    push(&interior, pads * ONE_OF(s->d, int64_t, 0, 0, 0, 1, 2));
  }
  td_attributes pad = {.pad_low = INTS(low), .pad_high = INTS(high), .pad_interior = INTS(interior)};
  emit(s, TD_OP_PAD, &pad, VALUES(x, operand(s, x->shape->type, (list){0})));
}

void make_concatenate(scope *s) {
  value parts[12], x = subject(s, TD_CLASS_ANY, 1);
  int64_t count = ONE_OF(s->d, int64_t, 1, 2, 2, 2, 2, 3, 3, 4, 12), own = between(s->d, 0, count - 1);
  int64_t axis = between(s->d, 0, (int64_t)x->shape->rank - 1);
  for (int64_t i = 0; i < count; i++) {
    list dims = dims_of(x);
    if (count > 2 || chance(s->d, 60)) dims.items[axis] = random_size(s, 2 * dims.items[axis] / count);
    parts[i] = i == own ? x : operand(s, x->shape->type, dims);
  }
  emit(s, TD_OP_CONCATENATE, &(td_attributes){.dimensions = TD_INTS(axis)}, (size_t)count, parts);
}

void make_bitcast(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 0);
  td_type from = x->shape->type, to = random_type(s, TD_CLASS_ANY);
  int from_bits = td_type_of(from)->bits, to_bits = td_type_of(to)->bits;
  list dims = dims_of(x);
  if (chance(s->d, 25)) {
    x = emit_shaped(s, TD_OP_COPY, with_random_layout(s, x->shape), NULL, x);
    const td_shape *shape = shape_with(s, from_bits == to_bits ? to : from, regrouped(s, dims));
    emit_shaped(s, TD_OP_BITCAST, with_random_layout(s, shape), NULL, x);
    return;
  }
  if (chance(s->d, 40) && td_type_with(TD_CLASS_UNSIGNED, from_bits)) {
    to = td_type_with(ONE_OF(s->d, td_type_class, TD_CLASS_SIGNED, TD_CLASS_UNSIGNED), to_bits = from_bits);
  }
  if (from_bits > to_bits) push(&dims, from_bits / to_bits);
  if (from_bits < to_bits) {
    dims.count -= dims.count > 0;
    list parts = dims;
    push(&parts, to_bits / from_bits);
    x = operand(s, from, parts);
  }
  emit_shaped(s, TD_OP_BITCAST_CONVERT, shape_with(s, to, dims), NULL, x);
}

static td_type index_type(scope *s) {
  return chance(s->d, 60) ? TD_S32 : random_type(s, TD_CLASS_INTEGER);
}

// Mostly up to `most`, but also a little outside, far outside, or computed.
static value indices(scope *s, td_type type, list dims, int64_t most) {
  if (!dims.count && s->counter && chance(s->d, 50)) return emit_converted(s, s->counter, type);
  if (chance(s->d, 15)) return operand(s, type, dims);
  datum *data = random_datum(s->arena, s->d, shape_with(s, type, dims), STYLE_SPECIAL);
  for (int64_t i = 0; i < count_of(data); i++) {
    int64_t margin = chance(s->d, 20) ? 2 : 0;
    if (chance(s->d, 95)) set_number(data, i, between(s->d, -margin, most + margin));
  }
  return given(s, data);
}

static list smaller_dims(scope *s, value x) {
  list sizes = dims_of(x);
  for (size_t d = 0; d < sizes.count; d++) {
    if (sizes.items[d] && chance(s->d, 60)) sizes.items[d] = chance(s->d, 30) ? 1 : random_size(s, sizes.items[d]);
  }
  return sizes;
}

// Gives the number of operands.
static size_t add_starts(scope *s, value *operands, size_t count, list sizes) {
  td_type type = index_type(s);
  for (size_t d = 0; d < sizes.count; d++) {
    int64_t most = operands[0]->shape->dims[d] - sizes.items[d];
    operands[count++] = !most && chance(s->d, 80) ? emit_constant(s, type, 0) : indices(s, type, (list){0}, most);
  }
  return count;
}

static value dynamic_slice(scope *s, value x, list sizes) {
  value operands[TD_COUNT(sizes.items)] = {x};
  size_t count = add_starts(s, operands, 1, sizes);
  return emit(s, TD_OP_DYNAMIC_SLICE, &(td_attributes){.slice_sizes = INTS(sizes)}, count, operands);
}

void make_dynamic_slice(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 0);
  dynamic_slice(s, x, smaller_dims(s, x));
}

// Often the update is made from the array that it overwrites.
void make_dynamic_update(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 0);
  list sizes = smaller_dims(s, x);
  value update = chance(s->d, 40) ? dynamic_slice(s, x, sizes) : operand(s, x->shape->type, sizes);
  if (chance(s->d, 30)) update = emit(s, TD_OP_ADD, NULL, VALUES(update, operand(s, x->shape->type, sizes)));
  value operands[TD_COUNT(sizes.items)] = {x, update};
  emit(s, TD_OP_DYNAMIC_UPDATE_SLICE, NULL, add_starts(s, operands, 2, sizes), operands);
}

value add_to_a_part(scope *s, value x) {
  list sizes = dims_of(x);
  for (size_t d = 0; d < sizes.count; d++) sizes.items[d] = sizes.items[d] && chance(s->d, 70) ? 1 : sizes.items[d];
  value zeros = emit_broadcast(s, emit_constant(s, x->shape->type, 0), dims_of(x), (list){0});
  value operands[TD_COUNT(sizes.items)] = {
      zeros, chance(s->d, 30) ? dynamic_slice(s, x, sizes) : operand(s, x->shape->type, sizes)};
  value part = emit(s, TD_OP_DYNAMIC_UPDATE_SLICE, NULL, add_starts(s, operands, 2, sizes), operands);
  return emit(s, TD_OP_ADD, NULL, VALUES(x, part));
}

// The attributes of a gather, which also suit a scatter of what it gives.
typedef struct indexing {
  td_attributes attributes;
  list sizes, window, collapsed, map, operand_batching, indices_batching;
  list slices_dims;
  value indices;
} indexing;

// With `is_one_each`, there is one index for each batch, and it picks one element.
static void choose_indexing(scope *s, value x, bool is_one_each, indexing *chosen) {
  *chosen = (indexing){.sizes = smaller_dims(s, x)};
  list window_sizes = {0}, batch = {0};
  int64_t most = 0;
  for (size_t d = 0; d < x->shape->rank; d++) {
    bool batches = chance(s->d, is_one_each ? 60 : 15), collapses = !batches && (is_one_each || chance(s->d, 40));
    if (batches || collapses) chosen->sizes.items[d] = 1;
    if (batches) push(&batch, x->shape->dims[d]);
    if (batches) push(&chosen->operand_batching, (int64_t)d);
    if (collapses) push(&chosen->collapsed, (int64_t)d);
    if (!batches && !collapses) push(&window_sizes, chosen->sizes.items[d]);
    if (batches || !chance(s->d, collapses ? 90 : 50)) continue;
    insert(&chosen->map, any_position(s, chosen->map), (int64_t)d);
    most = TD_MAX(most, x->shape->dims[d] - chosen->sizes.items[d]);
  }
  int64_t room = room_beside(s, window_sizes) / TD_MAX(product(batch), 1);
  list extra = random_dims(s, is_one_each ? 0 : ONE_OF(s->d, size_t, 0, 1, 1, 1, 2), room), index_dims = {0};
  for (size_t i = 0; i < extra.count; i++) push(&batch, extra.items[i]);
  list order = shuffled(s->d, sequence(batch.count));
  for (size_t i = 0; i < order.count; i++) push(&chosen->slices_dims, batch.items[order.items[i]]);
  index_dims = chosen->slices_dims;
  size_t vector = chance(s->d, 60) ? index_dims.count : any_position(s, index_dims);
  if (chosen->map.count != 1 || vector < index_dims.count || chance(s->d, 50)) {
    insert(&index_dims, vector, (int64_t)chosen->map.count);
  }
  for (size_t i = 0; i < chosen->operand_batching.count; i++) {
    int64_t place = td_ints_find(INTS(order), (int64_t)i);
    push(&chosen->indices_batching, place + (place >= (int64_t)vector));
  }
  for (size_t i = 0, next = 0; i < window_sizes.count; i++, next++) {
    next = chance(s->d, 60) ? chosen->slices_dims.count
                            : (size_t)between(s->d, (int64_t)next, (int64_t)chosen->slices_dims.count);
    insert(&chosen->slices_dims, next, window_sizes.items[i]);
    push(&chosen->window, (int64_t)next);
  }
  chosen->attributes.index_dims =
      (td_index_dims){INTS(chosen->window),           INTS(chosen->collapsed),        INTS(chosen->map),
                      INTS(chosen->operand_batching), INTS(chosen->indices_batching), (int64_t)vector};
  chosen->attributes.indices_are_sorted = product(batch) == 1 && chance(s->d, 50);
  td_type type = index_type(s);
  chosen->indices = indices(s, type, index_dims, most);
}

static value gather(scope *s, value x, const indexing *chosen) {
  td_attributes attributes = chosen->attributes;
  attributes.slice_sizes = INTS(chosen->sizes);
  return emit(s, TD_OP_GATHER, &attributes, VALUES(x, chosen->indices));
}

void make_gather(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 1);
  indexing chosen;
  choose_indexing(s, x, false, &chosen);
  gather(s, x, &chosen);
}

void make_scatter(scope *s) {
  value operands[5] = {subject(s, TD_CLASS_ANY, 1)};
  size_t count = chance(s->d, 15) ? 2 : 1;
  if (count == 2) operands[1] = operand(s, random_type(s, TD_CLASS_ANY), dims_of(operands[0]));
  indexing chosen;
  choose_indexing(s, operands[0], false, &chosen);
  operands[count] = chosen.indices;
  for (size_t k = 0; k < count; k++) {
    value x = operands[k];
    operands[count + 1 + k] = chance(s->d, 20) ? gather(s, x, &chosen) : operand(s, x->shape->type, chosen.slices_dims);
  }
  chosen.attributes.unique_indices = chosen.attributes.indices_are_sorted;
  unpack(s, emit_calling(s, TD_OP_SCATTER, &chosen.attributes, combiner(s, count, operands), 2 * count + 1, operands));
}

// As the gradient of a cross-entropy does.
void make_one_hot(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 2);
  indexing chosen;
  choose_indexing(s, x, true, &chosen);
  value blank = emit_broadcast(s, emit_constant(s, x->shape->type, chance(s->d, 20)), dims_of(x), (list){0});
  value updates = operand(s, x->shape->type, chosen.slices_dims);
  value sparse =
      emit_calling(s, TD_OP_SCATTER, &chosen.attributes, combiner(s, 1, &x), VALUES(blank, chosen.indices, updates));
  emit(s, TD_OP_MAXIMUM, NULL, VALUES(x, sparse));
}
