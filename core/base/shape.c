#include "core/base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/message.h"

td_ints td_ints_copy(td_arena *arena, td_ints list) {
  return (td_ints){list.count, list.count ? TD_COPY(arena, int64_t, list.items, list.count) : NULL};
}

bool td_ints_equal(td_ints a, td_ints b) {
  return a.count == b.count && (a.count == 0 || memcmp(a.items, b.items, a.count * sizeof *a.items) == 0);
}

int64_t td_ints_find(td_ints list, int64_t value) {
  for (size_t i = 0; i < list.count; i++) {
    if (list.items[i] == value) return (int64_t)i;
  }
  return -1;
}

td_ints td_ints_join(td_arena *arena, td_ints first, td_ints second) {
  size_t count = first.count + second.count;
  int64_t *items = TD_NEW(arena, int64_t, count);
  for (size_t i = 0; i < count; i++) items[i] = i < first.count ? first.items[i] : second.items[i - first.count];
  return (td_ints){count, items};
}

td_ints td_ints_others(td_arena *arena, size_t rank, td_ints dimensions) {
  int64_t *items = TD_NEW(arena, int64_t, rank);
  size_t count = 0;
  for (int64_t d = 0; d < (int64_t)rank; d++) {
    if (!td_ints_contain(dimensions, d)) items[count++] = d;
  }
  return (td_ints){count, items};
}

int64_t td_shape_extent(const td_shape *shape, td_ints dimensions) {
  int64_t extent = 1;
  for (size_t i = 0; i < dimensions.count; i++) extent *= shape->dims[dimensions.items[i]];
  return extent;
}

int64_t td_shape_element_count(const td_shape *shape) {
  if (!td_shape_is_array(shape)) return 0;
  int64_t count = 1;
  for (size_t i = 0; i < shape->rank; i++) count *= shape->dims[i];
  return count;
}

size_t td_shape_bytes(const td_shape *shape) {
  return (size_t)td_shape_element_count(shape) * td_type_size(shape->type);
}

bool td_shape_equal(const td_shape *a, const td_shape *b) {
  if (a->type != b->type) return false;
  if (a->type != TD_TUPLE) return td_ints_equal(td_shape_dims(a), td_shape_dims(b));
  if (a->tuple_size != b->tuple_size) return false;
  for (size_t i = 0; a->elements != b->elements && i < a->tuple_size; i++) {
    if (!td_shape_equal(&a->elements[i], &b->elements[i])) return false;
  }
  return true;
}

static td_status check_array(const td_shape *shape) {
  if (shape->rank > TD_MAX_RANK) return td_invalid("rank %zu is over the limit of %d", shape->rank, TD_MAX_RANK);
  if (shape->rank && !shape->dims) return td_invalid("a shape of rank %zu has no dimensions", shape->rank);
  // Empty dimensions count as 1, so that the strides of an empty array cannot overflow either.
  int64_t bytes = (int64_t)td_type_size(shape->type);
  for (size_t i = 0; i < shape->rank; i++) {
    if (shape->dims[i] < 0) return td_invalid("%s has a negative dimension", td_shape_brief(shape).text);
    if (__builtin_mul_overflow(bytes, TD_MAX(shape->dims[i], 1), &bytes) || bytes > TD_MAX_ARRAY_BYTES) {
      return td_error(TD_RESOURCE_EXHAUSTED, "%s is over the limit of %" PRId64 " bytes for one array",
                      td_shape_brief(shape).text, TD_MAX_ARRAY_BYTES);
    }
  }
  for (size_t i = 0; shape->minor_to_major && i < shape->rank; i++) {
    if (!td_ints_contain((td_ints){shape->rank, shape->minor_to_major}, (int64_t)i)) {
      return td_invalid("the layout of %s leaves out dimension %zu", td_shape_brief(shape).text, i);
    }
  }
  return NULL;
}

static td_status too_deep(void) {
  return td_invalid("tuples are nested more than %d deep", TD_MAX_TUPLE_DEPTH);
}

static td_status check_nested(const td_shape *shape, int depth) {
  if (!td_type_of(shape->type)->name) return td_error(TD_UNIMPLEMENTED, "unknown element type %d", shape->type);
  if (shape->type != TD_TUPLE && shape->tuple_size) return td_invalid("only a tuple has elements");
  if (td_shape_is_array(shape)) return check_array(shape);
  if (shape->rank) return td_invalid("a %s has no dimensions", td_type_name(shape->type));
  if (shape->type == TD_TUPLE && depth == TD_MAX_TUPLE_DEPTH) return too_deep();
  if (shape->tuple_size && !shape->elements) return td_invalid("a tuple of %zu has no elements", shape->tuple_size);
  for (size_t i = 0; i < shape->tuple_size; i++) TD_TRY(check_nested(&shape->elements[i], depth + 1));
  return NULL;
}

td_status td_shape_check(const td_shape *shape) {
  return check_nested(shape, 0);
}

const td_shape *td_array_shape(td_arena *arena, td_type type, size_t rank, const int64_t *dims) {
  return td_shape_copy(arena, &(td_shape){.type = type, .rank = rank, .dims = dims});
}

static td_shape copy_parts(td_arena *arena, const td_shape *shape) {
  td_shape copy = *shape;
  copy.dims = td_ints_copy(arena, td_shape_dims(shape)).items;
  if (shape->minor_to_major) {
    copy.minor_to_major = td_ints_copy(arena, (td_ints){shape->rank, shape->minor_to_major}).items;
  }
  td_shape *elements = shape->tuple_size ? TD_NEW(arena, td_shape, shape->tuple_size) : NULL;
  for (size_t i = 0; i < shape->tuple_size; i++) elements[i] = copy_parts(arena, &shape->elements[i]);
  copy.elements = elements;
  return copy;
}

const td_shape *td_shape_copy(td_arena *arena, const td_shape *shape) {
  td_shape copy = copy_parts(arena, shape);
  return TD_COPY(arena, td_shape, &copy, 1);
}

const td_shape *td_tuple_shape(td_arena *arena, size_t size, const td_shape *const *elements) {
  td_shape *copies = TD_NEW(arena, td_shape, size);
  for (size_t i = 0; i < size; i++) copies[i] = copy_parts(arena, elements[i]);
  td_shape tuple = {.type = TD_TUPLE, .tuple_size = size, .elements = copies};
  return TD_COPY(arena, td_shape, &tuple, 1);
}

size_t td_shape_part_count(const td_shape *shape) {
  size_t count = 1;
  for (size_t i = 0; i < shape->tuple_size; i++) count += td_shape_part_count(&shape->elements[i]);
  return count;
}

size_t td_shape_leaf_count(const td_shape *shape) {
  size_t count = shape->type != TD_TUPLE;
  for (size_t i = 0; i < shape->tuple_size; i++) count += td_shape_leaf_count(&shape->elements[i]);
  return count;
}

size_t td_shape_leaves(const td_shape *shape, const td_shape **leaves) {
  size_t count = 0;
  if (shape->type != TD_TUPLE) leaves[count++] = shape;
  for (size_t i = 0; i < shape->tuple_size; i++) count += td_shape_leaves(&shape->elements[i], leaves + count);
  return count;
}

size_t td_shape_sum_bytes(const td_shape *shape, size_t (*bytes_of)(const td_shape *leaf)) {
  size_t bytes = shape->type == TD_TUPLE ? 0 : bytes_of(shape);
  for (size_t i = 0; i < shape->tuple_size; i++) {
    if (__builtin_add_overflow(bytes, td_shape_sum_bytes(&shape->elements[i], bytes_of), &bytes)) return SIZE_MAX;
  }
  return bytes;
}

size_t td_shape_total_bytes(const td_shape *shape) {
  return td_shape_sum_bytes(shape, td_shape_bytes);
}

// Stops adding tuple elements once the text has `limit` bytes.
static void print_shape(td_arena *arena, td_text *text, const td_shape *shape, bool with_layout, size_t limit) {
  if (shape->type == TD_TUPLE) {
    td_text_printf(arena, text, "(");
    for (size_t i = 0; i < shape->tuple_size && text->count < limit; i++) {
      if (i) td_text_printf(arena, text, ", ");
      print_shape(arena, text, &shape->elements[i], with_layout, limit);
    }
    td_text_printf(arena, text, ")");
    return;
  }
  td_text_printf(arena, text, "%s[", td_type_name(shape->type));
  for (size_t i = 0; i < shape->rank; i++) td_text_printf(arena, text, "%s%" PRId64, i ? "," : "", shape->dims[i]);
  td_text_printf(arena, text, "]");
  if (!with_layout || !shape->rank) return;
  for (size_t i = 0; i < shape->rank; i++) {
    int64_t dimension = shape->minor_to_major ? shape->minor_to_major[i] : (int64_t)(shape->rank - 1 - i);
    td_text_printf(arena, text, "%s%" PRId64, i ? "," : "{", dimension);
  }
  td_text_printf(arena, text, "}");
}

void td_shape_print(td_arena *arena, td_text *text, const td_shape *shape, bool with_layout) {
  print_shape(arena, text, shape, with_layout, SIZE_MAX);
}

typedef struct brief_job {
  td_arena arena;
  const td_shape *shape;
  td_shape_brief_text brief;
} brief_job;

static td_status print_brief(void *context) {
  brief_job *job = context;
  td_text text = {0};
  size_t room = sizeof job->brief.text;
  print_shape(&job->arena, &text, job->shape, false, room);
  (void)snprintf(job->brief.text, room, "%.*s%s", (int)room - 4, text.items, text.count > room - 4 ? "..." : "");
  return NULL;
}

td_shape_brief_text td_shape_brief(const td_shape *shape) {
  brief_job job = {.shape = shape, .brief = {"?"}};
  td_status_free(td_arena_guard(&job.arena, print_brief, &job));
  td_arena_free(&job.arena);
  return job.brief;
}

Td__ShapeProto *td_shape_to_proto(td_arena *arena, const td_shape *shape) {
  Td__ShapeProto *proto = td_message_new(arena, &td__shape_proto__descriptor);
  proto->element_type = (int32_t)shape->type;
  proto->n_dimensions = shape->rank;
  proto->dimensions = TD_COPY(arena, int64_t, shape->dims, shape->rank);
  if (td_shape_is_array(shape)) {
    proto->layout = td_message_new(arena, &td__layout_proto__descriptor);
    proto->layout->n_minor_to_major = shape->rank;
    proto->layout->minor_to_major = TD_NEW(arena, int64_t, shape->rank);
    for (size_t i = 0; i < shape->rank; i++) {
      proto->layout->minor_to_major[i] =
          shape->minor_to_major ? shape->minor_to_major[i] : (int64_t)(shape->rank - 1 - i);
    }
  }
  proto->n_tuple_shapes = shape->tuple_size;
  proto->tuple_shapes = TD_NEW(arena, Td__ShapeProto *, shape->tuple_size);
  for (size_t i = 0; i < shape->tuple_size; i++) proto->tuple_shapes[i] = td_shape_to_proto(arena, &shape->elements[i]);
  return proto;
}

static td_status read_proto(td_arena *arena, const Td__ShapeProto *proto, td_shape *shape, int depth) {
  if (!proto) return td_invalid("a shape is missing");
  if (depth > TD_MAX_TUPLE_DEPTH) return too_deep();
  enum { BUFFER = 34 };  // An array that stays in one place, which makes no difference here.
  if (proto->element_type == BUFFER && proto->n_tuple_shapes == 1) proto = proto->tuple_shapes[0];
  for (size_t i = 0; i < proto->n_is_dynamic_dimension; i++) {
    if (proto->is_dynamic_dimension[i]) return td_error(TD_UNIMPLEMENTED, "dynamic shapes are not supported");
  }
  shape->type = (td_type)proto->element_type;
  shape->rank = proto->n_dimensions;
  shape->dims = td_ints_copy(arena, (td_ints){shape->rank, proto->dimensions}).items;
  size_t layout_rank = proto->layout ? proto->layout->n_minor_to_major : 0;
  if (layout_rank) {
    if (layout_rank != shape->rank)
      return td_invalid("a shape of rank %zu has a layout of %zu", shape->rank, layout_rank);
    shape->minor_to_major = TD_COPY(arena, int64_t, proto->layout->minor_to_major, layout_rank);
  }
  shape->tuple_size = proto->n_tuple_shapes;
  td_shape *elements = shape->tuple_size ? TD_NEW(arena, td_shape, shape->tuple_size) : NULL;
  shape->elements = elements;
  for (size_t i = 0; i < shape->tuple_size; i++)
    TD_TRY(read_proto(arena, proto->tuple_shapes[i], &elements[i], depth + 1));
  return NULL;
}

td_status td_shape_from_proto(td_arena *arena, const Td__ShapeProto *proto, const td_shape **shape) {
  td_shape *result = TD_NEW(arena, td_shape, 1);
  TD_TRY(read_proto(arena, proto, result, 0));
  *shape = result;
  return td_shape_check(result);
}
