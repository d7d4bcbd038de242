// Copies blocks' bytes from wherever they are to a device or a file, a chunk at a time.
#pragma once

#include "server/arrays/block.h"

typedef struct td_move_item {
  td_block *block;
  td_copy *from;  // Pinned.
  td_copy *to;    // Pinned. If it is NULL, the bytes go to this offset in the move's draft or file.
  uint64_t offset;
  uint64_t checksum;  // Once it has been written to a file.
} td_move_item;

typedef struct td_move {
  // Set one of the first two. Items that go to a device's `draft` have no copy of their own.
  td_device *device;
  td_stored_file *file;
  td_buffer *draft;
  void (*on_item)(struct td_move *move, td_move_item *item);  // It has arrived. May be NULL.
  void (*done)(struct td_move *move, td_status status);       // Takes the status, and may free the move.
  void *context;
  const bool *is_cancelled;  // May be NULL.

  td_arrays *arrays;
  td_memory *account;  // The host's, for its own memory.
  uint64_t start_time, bytes, bytes_from_files;
  td_device *file_reader;
  struct td_move_state *state;
  size_t capacity, count;
  td_move_item items[];
} td_move;

// Whether the block's bytes are on their way into an image. If so, look again when a move has ended.
static inline bool td_block_is_in_transit(const td_block *block) {
  return block->bundle && block->bundle->is_loading;
}
bool td_blocks_are_in_transit(td_blocks blocks);

// For up to `capacity` items. NULL if there is no memory.
td_move *td_move_create(const td_place *place, size_t capacity);
// The block is not in transit. The source is one that the server trusts, if there is any.
TD_MUST_USE td_status td_move_add(td_move *move, td_block *block, td_copy *to, uint64_t offset);
// The same, to a new copy on the move's device, which is arriving. The caller has checked that there is room.
TD_MUST_USE td_status td_move_add_copy(td_move *move, td_block *block, td_memory *account, td_copy **copy);
// `done` is called later, and exactly once.
void td_move_start(td_move *move);
// Accepts NULL.
void td_move_free(td_move *move);
