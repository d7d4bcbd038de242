// Working with shapes. td_shape itself is in the public header.
#pragma once

#include "core/base/arena.h"
#include "core/base/types.h"
#include "proto/hlo.pb-c.h"

td_ints td_ints_copy(td_arena *arena, td_ints list);
bool td_ints_equal(td_ints a, td_ints b);
// The position of `value`, or -1.
int64_t td_ints_find(td_ints list, int64_t value);
static inline bool td_ints_contain(td_ints list, int64_t value) {
  return td_ints_find(list, value) >= 0;
}

td_ints td_ints_join(td_arena *arena, td_ints first, td_ints second);
// The dimensions below `rank` that are not listed.
td_ints td_ints_others(td_arena *arena, size_t rank, td_ints dimensions);

static inline bool td_shape_is_array(const td_shape *shape) {
  return shape->type != TD_TUPLE && shape->type != TD_TOKEN;
}
static inline td_ints td_shape_dims(const td_shape *shape) {
  return (td_ints){shape->rank, shape->dims};
}

// The product of the sizes of some dimensions.
int64_t td_shape_extent(const td_shape *shape, td_ints dimensions);

// Checks types, signs, layouts and the limits. Every other function takes a shape that has passed.
TD_MUST_USE td_status td_shape_check(const td_shape *shape);

// These copy their arguments into the arena. `dims` may be NULL for rank 0.
const td_shape *td_array_shape(td_arena *arena, td_type type, size_t rank, const int64_t *dims);
const td_shape *td_tuple_shape(td_arena *arena, size_t size, const td_shape *const *elements);
const td_shape *td_shape_copy(td_arena *arena, const td_shape *shape);

// Its arrays, tokens and tuples, itself among them.
size_t td_shape_part_count(const td_shape *shape);
// Leaves are arrays and tokens, depth first.
size_t td_shape_leaf_count(const td_shape *shape);
// Writes td_shape_leaf_count pointers and returns that number.
size_t td_shape_leaves(const td_shape *shape, const td_shape **leaves);
// Of all leaves. These saturate at SIZE_MAX.
size_t td_shape_sum_bytes(const td_shape *shape, size_t (*bytes_of)(const td_shape *leaf));
size_t td_shape_total_bytes(const td_shape *shape);

// As HLO text spells it.
void td_shape_print(td_arena *arena, td_text *text, const td_shape *shape, bool with_layout);
// For messages: without layout, cut short if long. Use as td_shape_brief(shape).text.
typedef struct td_shape_brief_text {
  char text[160];
} td_shape_brief_text;
td_shape_brief_text td_shape_brief(const td_shape *shape);

Td__ShapeProto *td_shape_to_proto(td_arena *arena, const td_shape *shape);
// The result has passed td_shape_check. `proto` may be NULL, which is an error.
TD_MUST_USE td_status td_shape_from_proto(td_arena *arena, const Td__ShapeProto *proto, const td_shape **shape);
