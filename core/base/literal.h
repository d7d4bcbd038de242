// Working with literals. td_literal itself is in the public header.
#pragma once

#include "core/base/shape.h"

static inline td_shape td_without_layout(const td_shape *array) {
  return (td_shape){.type = array->type, .rank = array->rank, .dims = array->dims};
}

// Whether the elements of an array lie in row-major order, whatever its layout says of dimensions of size 1.
bool td_shape_is_row_major(const td_shape *array);
// For each dimension of an array, how many elements lie between two neighbours in memory.
void td_shape_strides(const td_shape *array, int64_t *strides);
// Moves an array between two layouts of one shape. The memory must not overlap.
void td_relayout(const td_shape *to_shape, void *to, const td_shape *from_shape, const void *from);

// An array in row-major order: `data` itself if it already is, or else a copy in the arena.
const void *td_row_major(td_arena *arena, const td_shape *array, const void *data);

// td_shape_leaves, in the arena.
const td_shape **td_list_leaves(td_arena *arena, const td_shape *shape, size_t *count);

// Checks the shape, and that every array that has elements has memory.
TD_MUST_USE td_status td_literal_check(td_literal literal);

// td_literal_read_npy for an array of any shape. `void_type` is what void items are, if that is known.
TD_MUST_USE td_status td_literal_read_any_npy(FILE *file, td_type void_type, td_literal **array);

// All that comes before the elements of such an array in a .npy file.
td_text td_npy_header(td_arena *arena, const td_shape *shape);
// If not, it is saved as void items.
bool td_numpy_has_type(td_type type);

// The shortest text that reads back as this element.
typedef struct td_element_text {
  char text[64];
} td_element_text;
td_element_text td_format_element(td_type type, const void *array, int64_t offset);
