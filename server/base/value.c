#include "server/base/value.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/nibbles.h"
#include "devices/host/memory.h"

// About what the records of an array or a tuple take, and each element or dimension adds.
enum { NODE_BYTES = 160, BLOCK_BYTES = 64, ELEMENT_BYTES = sizeof(td_shape) + sizeof(td_value *) };

static size_t overhead(const td_shape *shape) {
  return NODE_BYTES + shape->tuple_size * ELEMENT_BYTES + shape->rank * sizeof(int64_t);
}

static size_t block_overhead(size_t bytes) {
  return BLOCK_BYTES + td_host_padding(bytes);
}

uint64_t td_block_cost(size_t bytes) {
  return block_overhead(bytes) + bytes;
}

static uint64_t node_cost(const td_shape *shape) {
  return overhead(shape) + (td_shape_is_array(shape) ? td_block_cost(td_shape_device_bytes(shape)) : 0);
}

uint64_t td_value_cost(const td_shape *shape) {
  uint64_t cost = node_cost(shape);
  for (size_t i = 0; i < shape->tuple_size; i++) cost = td_saturating_add(cost, td_value_cost(&shape->elements[i]));
  return cost;
}

td_status td_check_new_parts(size_t node_count, const char *what) {
  size_t count = node_count - 1;
  if (count <= TD_MAX_NEW_PARTS) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "%s has %zu parts, which is over the limit of %d", what, count,
                  TD_MAX_NEW_PARTS);
}

static td_status create_block(const td_place *place, size_t bytes, td_block **block) {
  td_buffer *buffer = NULL;
  TD_TRY(place->device->calls->allocate(place->device, bytes, &buffer));
  *block = malloc(sizeof **block);
  if (!*block) {
    place->device->calls->release(place->device, buffer);
    return td_out_of_memory();
  }
  **block = (td_block){.references = 1, .bytes = bytes, .place = place, .buffer = buffer};
  td_memory_charge_buffer(place->memory, bytes);
  td_memory_charge(place->memory, TD_OVERHEAD, block_overhead(bytes));
  return NULL;
}

void td_block_release(td_block *block) {
  if (!block || --block->references) return;
  td_memory_refund_buffer(block->place->memory, block->bytes);
  td_memory_refund(block->place->memory, TD_OVERHEAD, block_overhead(block->bytes));
  block->place->device->calls->release(block->place->device, block->buffer);
  free(block);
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

void td_data_cursor_open(td_data_cursor *cursor, td_value *value) {
  *cursor = (td_data_cursor){.value = td_value_retain(value), .bytes_left = value->bytes};
}

td_status td_data_cursor_create(td_data_cursor *cursor, const td_place *place, const td_shape *shape) {
  td_value *value = NULL;
  TD_TRY(td_value_create(place, shape, NULL, &value));
  *cursor = (td_data_cursor){.value = value, .bytes_left = value->bytes};
  return NULL;
}

void td_data_cursor_close(td_data_cursor *cursor) {
  td_value_release(cursor->value);
  cursor->value = NULL;
}

// The first array with bytes at or after `path`, or NULL. The path moves to it, and with `steps_on` to the next.
static const td_block *find_array(const td_value *value, uint32_t *path, bool steps_on) {
  if (!value->bytes) return NULL;
  if (value->block) return steps_on ? NULL : value->block;
  for (; *path < value->shape.tuple_size; ++*path, steps_on = false) {
    const td_block *found = find_array(value->elements[*path], path + 1, steps_on);
    if (found) return found;
  }
  *path = 0;
  return NULL;
}

td_buffer_range td_data_cursor_next(td_data_cursor *cursor, size_t most_bytes) {
  if (!cursor->block || cursor->offset == cursor->block->bytes) {
    cursor->block = find_array(cursor->value, cursor->path, cursor->block != NULL);
    cursor->offset = 0;
  }
  const td_block *block = cursor->block;
  td_buffer_range range = {block->buffer, cursor->offset, TD_MIN(most_bytes, block->bytes - cursor->offset)};
  cursor->offset += range.bytes;
  cursor->bytes_left -= range.bytes;
  return range;
}
