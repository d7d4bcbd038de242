#include "server/arrays/value.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/nibbles.h"

// About what the records of an array or a tuple take, and each element or dimension adds.
enum { NODE_BYTES = 160, ELEMENT_BYTES = sizeof(td_shape) + sizeof(td_value *) };

static size_t overhead(const td_shape *shape) {
  return NODE_BYTES + shape->tuple_size * ELEMENT_BYTES + shape->rank * sizeof(int64_t);
}

static uint64_t node_cost(const td_shape *shape) {
  return overhead(shape) + (td_shape_is_array(shape) ? td_block_cost(td_shape_device_bytes(shape)) : 0);
}

uint64_t td_value_cost(const td_shape *shape) {
  uint64_t cost = node_cost(shape);
  for (size_t i = 0; i < shape->tuple_size; i++) cost = td_saturating_add(cost, td_value_cost(&shape->elements[i]));
  return cost;
}

uint64_t td_value_records_cost(const td_shape *shape) {
  uint64_t cost = overhead(shape);
  for (size_t i = 0; i < shape->tuple_size; i++) cost += td_value_records_cost(&shape->elements[i]);
  return cost;
}

td_status td_check_new_parts(size_t node_count, const char *what) {
  size_t count = node_count - 1;
  if (count <= TD_MAX_NEW_PARTS) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "%s has %zu parts, which is over the limit of %d", what, count,
                  TD_MAX_NEW_PARTS);
}

static td_status create_block(const td_place *place, size_t bytes, td_block **block) {
  if (!(*block = td_block_create(place, bytes))) return td_out_of_memory();
  return td_copy_create(*block, place->device, place->memory, &(td_copy *){0});
}

// Without its block or its elements. The dimensions, or else the elements and their shapes, follow it in memory.
static td_value *new_node(const td_place *place, const td_shape *shape) {
  td_value *value = calloc(1, sizeof *value + shape->rank * sizeof(int64_t) + shape->tuple_size * ELEMENT_BYTES);
  if (!value) return NULL;
  *value = (td_value){.references = 1, .place = place, .node_count = 1, .depth = shape->type == TD_TUPLE};
  value->shape = (td_shape){.type = shape->type, .rank = shape->rank, .tuple_size = shape->tuple_size};
  if (shape->rank) value->shape.dims = memcpy(value + 1, shape->dims, shape->rank * sizeof(int64_t));
  if (shape->tuple_size) {
    value->elements = (td_value **)(value + 1);
    value->shape.elements = (td_shape *)(value->elements + shape->tuple_size);
  }
  value->bytes = td_shape_device_bytes(shape);
  value->cost = node_cost(shape);
  td_memory_charge(place->memory, TD_OVERHEAD, overhead(shape));
  return value;
}

static void adopt(td_value *tuple, size_t index, td_value *element) {
  tuple->elements[index] = element;
  ((td_shape *)tuple->shape.elements)[index] = element->shape;
  tuple->node_count += element->node_count;
  tuple->bytes = td_saturating_add(tuple->bytes, element->bytes);
  tuple->cost = td_saturating_add(tuple->cost, element->cost);
  tuple->depth = TD_MAX(tuple->depth, element->depth + 1);
}

static td_status create(const td_place *place, const td_shape *shape, td_block *const *given, size_t *leaf,
                        td_value **created) {
  td_value *value = new_node(place, shape);
  if (!value) return td_out_of_memory();
  td_status status = NULL;
  if (td_shape_is_array(shape)) {
    value->block = given ? given[*leaf] : NULL;
    if (value->block) value->block->references++;
    if (!value->block) status = create_block(place, td_shape_device_bytes(shape), &value->block);
    if (value->block) value->block->values++;
  }
  *leaf += shape->type != TD_TUPLE;
  for (size_t i = 0; i < shape->tuple_size && !status; i++) {
    td_value *element = NULL;
    status = create(place, &shape->elements[i], given, leaf, &element);
    if (!status) adopt(value, i, element);
  }
  if (status) td_value_release(value);
  *created = status ? NULL : value;
  return status;
}

td_status td_value_create(const td_place *place, const td_shape *shape, td_block *const *given, td_value **value) {
  return create(place, shape, given, &(size_t){0}, value);
}

td_status td_value_create_tuple(const td_place *place, size_t count, td_value *const *elements, td_value **tuple) {
  size_t node_count = 1;
  for (size_t i = 0; i < count; i++) {
    node_count += elements[i]->node_count;
    if (elements[i]->depth >= TD_MAX_TUPLE_DEPTH) {
      return td_invalid("tuples are nested more than %d deep", TD_MAX_TUPLE_DEPTH);
    }
  }
  if (node_count > TD_MAX_TUPLE_PARTS) {
    return td_error(TD_RESOURCE_EXHAUSTED, "a tuple of %zu parts is over the limit of %d", node_count,
                    TD_MAX_TUPLE_PARTS);
  }
  td_shape shape = {.type = TD_TUPLE, .tuple_size = count};
  TD_TRY(td_memory_check(place->memory, overhead(&shape), "the tuple"));
  *tuple = new_node(place, &shape);
  if (!*tuple) return td_out_of_memory();
  for (size_t i = 0; i < count; i++) adopt(*tuple, i, td_value_retain(elements[i]));
  return NULL;
}

td_value *td_value_retain(td_value *value) {
  value->references++;
  return value;
}

static void clear_litter(td_memory *whole);

// A tuple that is left half freed keeps its first elements.
static void free_value(td_value *value) {
  td_memory *account = value->place->memory, *whole = account->whole;
  for (; value->shape.tuple_size && whole->frees_left; whole->frees_left -= whole->frees_left != 0) {
    td_memory_refund(account, TD_OVERHEAD, ELEMENT_BYTES);
    td_value_release(value->elements[--value->shape.tuple_size]);
  }
  if (!whole->frees_left) {
    value->next_litter = whole->litter;
    whole->litter = value;
    whole->clear_litter = clear_litter;
    return;
  }
  whole->frees_left--;
  td_memory_refund(account, TD_OVERHEAD, overhead(&value->shape));
  if (value->block) value->block->values--;
  td_block_release(value->block);
  free(value);
}

static void clear_litter(td_memory *whole) {
  while (whole->litter && whole->frees_left) {
    td_value *value = whole->litter;
    whole->litter = value->next_litter;
    free_value(value);
  }
}

void td_value_release(td_value *value) {
  if (value && !--value->references) free_value(value);
}

size_t td_value_leaves(td_value *value, td_value **leaves) {
  size_t count = 0;
  if (value->shape.type != TD_TUPLE) leaves[count++] = value;
  for (size_t i = 0; i < value->shape.tuple_size; i++) count += td_value_leaves(value->elements[i], leaves + count);
  return count;
}

size_t td_value_list_blocks(const td_value *value, td_block **blocks) {
  size_t count = 0;
  if (value->shape.type != TD_TUPLE) blocks[count++] = value->block;
  for (size_t i = 0; i < value->shape.tuple_size; i++)
    count += td_value_list_blocks(value->elements[i], blocks + count);
  return count;
}

td_blocks td_value_blocks(td_arena *arena, const td_value *value) {
  td_block **items = TD_NEW(arena, td_block *, value->node_count);
  return (td_blocks){td_value_list_blocks(value, items), items};
}

void td_value_mark_entry(const td_value *value) {
  if (value->block) value->block->is_entry = true;
  for (size_t i = 0; i < value->shape.tuple_size; i++) td_value_mark_entry(value->elements[i]);
}

td_status td_value_find_loss(const td_value *value) {
  td_status loss = value->block ? value->block->loss : NULL;
  for (size_t i = 0; i < value->shape.tuple_size && !loss; i++) loss = td_value_find_loss(value->elements[i]);
  return loss;
}

uint64_t td_value_missing_bytes(const td_value *value, const td_device *device) {
  const td_block *block = value->block;
  if (block)
    return td_block_copy_on(block, device) || td_bundle_has_image(block->bundle) ? 0 : td_copy_cost(block->bytes);
  uint64_t bytes = 0;
  for (size_t i = 0; i < value->shape.tuple_size; i++) {
    bytes = td_saturating_add(bytes, td_value_missing_bytes(value->elements[i], device));
  }
  return bytes;
}

// ---- Cursors ----

void td_data_cursor_open(td_data_cursor *cursor, td_value *value) {
  cursor->value = td_value_retain(value);
  cursor->bytes_left = value->bytes;
}

td_status td_data_cursor_create(td_data_cursor *cursor, td_arena *scratch, const td_place *place,
                                const td_shape *shape) {
  td_block **blocks = TD_NEW(scratch, td_block *, td_shape_leaf_count(shape));
  TD_TRY(td_value_create(place, shape, NULL, &cursor->value));
  cursor->bytes_left = cursor->value->bytes;
  return td_pins_take(&cursor->pins, place, (td_blocks){td_value_list_blocks(cursor->value, blocks), blocks},
                      TD_TO_RUN);
}

void td_data_cursor_close(td_data_cursor *cursor) {
  td_pins_release(&cursor->pins);
  td_value_release(cursor->value);
  *cursor = (td_data_cursor){0};
}

static const td_copy *find_bytes(td_data_cursor *cursor) {
  for (;; cursor->leaf++, cursor->offset = 0) {
    const td_copy *copy = cursor->pins.copies[cursor->leaf];
    if (copy && cursor->offset < copy->block->bytes) return copy;
  }
}

td_device *td_data_cursor_device(td_data_cursor *cursor) {
  return find_bytes(cursor)->device;
}

td_buffer_range td_data_cursor_next(td_data_cursor *cursor, size_t most_bytes) {
  const td_copy *copy = find_bytes(cursor);
  td_buffer_range range = {copy->buffer, cursor->offset, TD_MIN(most_bytes, copy->block->bytes - cursor->offset)};
  cursor->offset += range.bytes;
  cursor->bytes_left -= range.bytes;
  return range;
}
