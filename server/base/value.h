// Values: trees of counted references to buffers on a device.
#pragma once

#include "core/base/limits.h"
#include "server/base/place.h"

// A buffer. A value refers to it, and so does a run that uses it, which may outlast the value.
typedef struct td_block {
  size_t references, bytes;
  size_t values;  // Those of the references that are no runs'.
  const td_place *place;
  td_buffer *buffer;
  bool was_published;  // Other clients' runs may use it.
} td_block;

typedef struct td_value {
  union {
    size_t references;
    struct td_value *next_litter;
  };
  const td_place *place;
  td_shape shape;              // Row-major.
  size_t node_count, depth;    // Of the shape.
  uint64_t bytes;              // Of its arrays. Saturates.
  uint64_t cost;               // As td_value_cost, so what it shares counts each time.
  td_block *block;             // Of an array.
  struct td_value **elements;  // Of a tuple.
} td_value;

// What a new value of this shape is charged. Saturates.
uint64_t td_value_cost(const td_shape *shape);
// The same for one array of so many bytes.
uint64_t td_block_cost(size_t bytes);

// For a value that is to be made. `what` is as for td_memory_check.
TD_MUST_USE td_status td_check_new_parts(size_t node_count, const char *what);
// The arrays hold anybody's old bytes, so the value must be filled before a client can reach it. The caller has
// checked that there is room. `given` is NULL, or has for each leaf a block to use or NULL.
TD_MUST_USE td_status td_value_create(const td_place *place, const td_shape *shape, td_block *const *given,
                                      td_value **value);
// Checks the limits and the room itself.
TD_MUST_USE td_status td_value_create_tuple(const td_place *place, size_t count, td_value *const *elements,
                                            td_value **tuple);
td_value *td_value_retain(td_value *value);
// Both accept NULL. A turn of the loop frees only so many values, and leaves the rest as litter for the next turns.
void td_value_release(td_value *value);
void td_block_release(td_block *block);

// Writes td_shape_leaf_count pointers and returns that number.
size_t td_value_leaves(td_value *value, td_value **leaves);

// A position in a value's data, which is the bytes of its arrays in a row. Zero-initialize to start.
typedef struct td_data_cursor {
  td_value *value;                        // Retained.
  uint32_t path[TD_MAX_TUPLE_DEPTH + 1];  // The index in each tuple on the way to `block`.
  const td_block *block;
  size_t offset;
  uint64_t bytes_left;
} td_data_cursor;

void td_data_cursor_open(td_data_cursor *cursor, td_value *value);
// Opens it on a new value for it to fill. The caller has checked that there is room.
TD_MUST_USE td_status td_data_cursor_create(td_data_cursor *cursor, const td_place *place, const td_shape *shape);
void td_data_cursor_close(td_data_cursor *cursor);
// The next bytes of one array, at most `most_bytes`. Some must be left.
td_buffer_range td_data_cursor_next(td_data_cursor *cursor, size_t most_bytes);
