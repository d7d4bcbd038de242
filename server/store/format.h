// The layout of a stored file: safetensors, whose last tensor describes the others. The server reads only that one.
#pragma once

#include "core/base/shape.h"
#include "proto/stored.pb-c.h"
#include "server/store/file.h"

#define TD_STORED_SUFFIX ".safetensors"

// Any text is safe: the result has only a hint of it, and a hash.
TD_MUST_USE td_status td_file_name_of(const char *user, const char *name, td_file_name *file_name);
td_file_name td_file_name_of_entries(uint64_t queue);

// All of a file but the bytes of its arrays.
typedef struct td_stored {
  Td__StoredName name;
  Td__StoredContents contents;  // Its `values` are not used.
  uint64_t contents_checksum;   // Of one that has been read. It covers the tree, the leaves' names and every array.
  size_t value_count;
  const td_shape **values;
  const td_shape **arrays;  // One for each checksum.
  const char **keys;        // Likewise, for writing: the names of their first leaves. May be NULL.
} td_stored;

// Where the arrays begin, after the room for the header.
uint64_t td_stored_data_offset(const td_stored *stored);

// ---- For any thread ----

// Once the arrays are there: writes the rest, and syncs the file.
TD_MUST_USE td_status td_stored_complete(const td_stored_file *file, const td_stored *stored, uint64_t *file_bytes);
// Without `with_contents` it reads only `name`. What it gives has been checked, and lies in the arena.
TD_MUST_USE td_status td_stored_read(td_arena *arena, const td_stored_file *file, bool with_contents,
                                     td_stored *stored);
