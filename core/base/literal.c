#include "core/base/literal.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/huge_pages.h"
#include "core/base/limits.h"
#include "core/base/strided.h"

static size_t nth_fastest(const td_shape *array, size_t n) {
  return array->minor_to_major ? (size_t)array->minor_to_major[n] : array->rank - 1 - n;
}

void td_shape_strides(const td_shape *array, int64_t *strides) {
  int64_t stride = 1;
  for (size_t n = 0; n < array->rank; n++) {
    strides[nth_fastest(array, n)] = stride;
    stride *= array->dims[nth_fastest(array, n)];
  }
}

bool td_shape_is_row_major(const td_shape *array) {
  size_t previous = array->rank;
  for (size_t n = 0; n < array->rank; n++) {
    size_t dimension = nth_fastest(array, n);
    if (array->dims[dimension] == 1) continue;
    if (dimension > previous) return td_shape_element_count(array) == 0;
    previous = dimension;
  }
  return true;
}

void td_relayout(const td_shape *to_shape, void *to, const td_shape *from_shape, const void *from) {
  if (td_shape_bytes(to_shape) == 0) return;
  int64_t to_strides[TD_MAX_RANK], from_strides[TD_MAX_RANK];
  td_shape_strides(to_shape, to_strides);
  td_shape_strides(from_shape, from_strides);
  int64_t element_bytes = (int64_t)td_type_size(to_shape->type);
  td_copy_axis axes[TD_MAX_RANK];
  for (size_t n = 0; n < to_shape->rank; n++) {
    size_t d = nth_fastest(to_shape, n);
    axes[n] = (td_copy_axis){to_shape->dims[d], to_strides[d] * element_bytes, from_strides[d] * element_bytes};
  }
  td_copy_strided(to, from, axes, to_shape->rank, (size_t)element_bytes);
}

static void *allocate_array(td_arena *arena, const td_shape *array) {
  size_t bytes = td_shape_bytes(array);
  void *data = td_arena_alloc(arena, 1, bytes);
  td_prefer_huge_pages(data, bytes);
  return data;
}

const void *td_row_major(td_arena *arena, const td_shape *array, const void *data) {
  if (td_shape_is_row_major(array)) return data;
  void *copy = allocate_array(arena, array);
  td_shape row_major = td_without_layout(array);
  td_relayout(&row_major, copy, array, data);
  return copy;
}

const td_shape **td_list_leaves(td_arena *arena, const td_shape *shape, size_t *count) {
  const td_shape **leaves = TD_NEW(arena, const td_shape *, td_shape_leaf_count(shape));
  *count = td_shape_leaves(shape, leaves);
  return leaves;
}

static bool has_memory(const td_shape *shape, void *const *leaves, size_t *leaf) {
  for (size_t i = 0; i < shape->tuple_size; i++) {
    if (!has_memory(&shape->elements[i], leaves, leaf)) return false;
  }
  if (shape->type == TD_TUPLE) return true;
  return leaves && (leaves[(*leaf)++] || td_shape_bytes(shape) == 0);
}

td_status td_literal_check(td_literal literal) {
  TD_TRY(td_shape_check(&literal.shape));
  if (has_memory(&literal.shape, literal.leaves, &(size_t){0})) return NULL;
  return td_invalid("a literal of shape %s lacks the memory of an array", td_shape_brief(&literal.shape).text);
}

typedef struct owned_literal {
  td_literal literal;
  td_arena arena;
} owned_literal;

static void allocate_leaves(td_arena *arena, const td_shape *shape, void ***leaf) {
  for (size_t i = 0; i < shape->tuple_size; i++) allocate_leaves(arena, &shape->elements[i], leaf);
  if (shape->type != TD_TUPLE) *(*leaf)++ = allocate_array(arena, shape);
}

static td_status allocate_parts(void *context) {
  owned_literal *owned = context;
  td_literal *literal = &owned->literal;
  literal->shape = *td_shape_copy(&owned->arena, &literal->shape);
  void **leaves = TD_NEW(&owned->arena, void *, td_shape_leaf_count(&literal->shape));
  literal->leaves = leaves;
  allocate_leaves(&owned->arena, &literal->shape, &leaves);
  return NULL;
}

td_status td_literal_new(td_shape shape, td_literal **literal) {
  *literal = NULL;
  TD_TRY(td_shape_check(&shape));
  owned_literal *owned = calloc(1, sizeof *owned);
  if (!owned) return td_out_of_memory();
  owned->literal.shape = shape;
  td_status status = td_arena_guard(&owned->arena, allocate_parts, owned);
  if (status) {
    td_literal_free(&owned->literal);
    return td_status_prefix(status, "allocating %s", td_shape_brief(&shape).text);
  }
  *literal = &owned->literal;
  return NULL;
}

void td_literal_free(td_literal *literal) {
  if (!literal) return;
  td_arena_free(&((owned_literal *)literal)->arena);
  free(literal);
}

td_literal td_literal_element(td_literal tuple, size_t index) {
  if (index >= tuple.shape.tuple_size) return (td_literal){0};
  size_t first = 0;
  for (size_t i = 0; i < index; i++) first += td_shape_leaf_count(&tuple.shape.elements[i]);
  return (td_literal){tuple.shape.elements[index], first ? tuple.leaves + first : tuple.leaves};
}

void *td_literal_at(td_literal array, td_ints index) {
  const td_shape *shape = &array.shape;
  if (!td_shape_bytes(shape) || index.count != shape->rank) return NULL;
  int64_t offset = 0;
  for (size_t n = shape->rank; n-- > 0;) {
    size_t d = nth_fastest(shape, n);
    if (index.items[d] < 0 || index.items[d] >= shape->dims[d]) return NULL;
    offset = offset * shape->dims[d] + index.items[d];
  }
  return (char *)array.leaves[0] + (size_t)offset * td_type_size(shape->type);
}

// Returns the number of the next leaf.
static size_t copy_leaves(const td_shape *to_shape, void *const *to, const td_shape *from_shape, void *const *from,
                          size_t leaf) {
  for (size_t i = 0; i < to_shape->tuple_size; i++) {
    leaf = copy_leaves(&to_shape->elements[i], to, &from_shape->elements[i], from, leaf);
  }
  if (to_shape->type == TD_TUPLE) return leaf;
  td_relayout(to_shape, to[leaf], from_shape, from[leaf]);
  return leaf + 1;
}

td_status td_literal_copy(td_literal to, td_literal from) {
  TD_TRY(td_literal_check(to));
  TD_TRY(td_literal_check(from));
  if (!td_shape_equal(&to.shape, &from.shape)) {
    return td_invalid("cannot copy %s into %s", td_shape_brief(&from.shape).text, td_shape_brief(&to.shape).text);
  }
  copy_leaves(&to.shape, to.leaves, &from.shape, from.leaves, 0);
  return NULL;
}

td_status td_literal_relayout(td_literal from, td_shape shape, td_literal **literal) {
  TD_TRY(td_literal_new(shape, literal));
  td_status status = td_literal_copy(**literal, from);
  if (status) {
    td_literal_free(*literal);
    *literal = NULL;
  }
  return status;
}
