// Values: trees of counted references to blocks.
#pragma once

#include "core/base/limits.h"
#include "server/arrays/fetch.h"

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
// The part of that which is not for its blocks.
uint64_t td_value_records_cost(const td_shape *shape);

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
// Accepts NULL. A turn of the loop frees only so many values, and leaves the rest as litter for the next turns.
void td_value_release(td_value *value);

// Writes td_shape_leaf_count pointers and returns that number.
size_t td_value_leaves(td_value *value, td_value **leaves);
// The same for their blocks.
size_t td_value_list_blocks(const td_value *value, td_block **blocks);
td_blocks td_value_blocks(td_arena *arena, const td_value *value);
// Makes its blocks those of a queue's entry.
void td_value_mark_entry(const td_value *value);
// Why one of its arrays has no bytes any more, or NULL. The status is still the block's.
td_status td_value_find_loss(const td_value *value);
// What bringing all its arrays to the device would take, at most. Saturates.
uint64_t td_value_missing_bytes(const td_value *value, const td_device *device);

// A position in a value's data, which is the bytes of its arrays in a row. Zero-initialize to start.
typedef struct td_data_cursor {
  td_value *value;  // Retained.
  td_pins pins;     // Of its blocks.
  size_t leaf, offset;
  uint64_t bytes_left;
} td_data_cursor;

// Its `pins` must have been taken, and have arrived.
void td_data_cursor_open(td_data_cursor *cursor, td_value *value);
// Opens it on a new value for it to fill. The caller has checked that there is room.
TD_MUST_USE td_status td_data_cursor_create(td_data_cursor *cursor, td_arena *scratch, const td_place *place,
                                            const td_shape *shape);
void td_data_cursor_close(td_data_cursor *cursor);
// The device that has the next bytes, and the next bytes of one array, at most `most_bytes`. Some must be left.
td_device *td_data_cursor_device(td_data_cursor *cursor);
td_buffer_range td_data_cursor_next(td_data_cursor *cursor, size_t most_bytes);
