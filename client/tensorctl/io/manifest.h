// What a file of named arrays needs beside them to become the same published value again. It is a JSON object:
//   tree      the value: an array's key in the file, null for a token, or a list for a tuple
//   names     of the leaves, depth first, if they have any
//   types     by key, of the arrays whose type NumPy lacks
//   metadata  the publisher's, if the file has no place of its own for that
#pragma once

#include "client/tensorctl/io/tensor.h"

// In a folder of .npy files.
#define CTL_MANIFEST_FILE ".tensord.json"

typedef struct ctl_manifest {
  td_shape tree;         // Only its tuples and tokens mean anything.
  ctl_tensors tensors;   // Depth first, named by their keys. Of a shape, only the type may be known.
  const char **names;    // Ended by NULL. May be NULL.
  const char *metadata;  // May be NULL.
} ctl_manifest;

// Renames the value's arrays to keys that differ from each other, and that any format can hold.
void ctl_choose_keys(td_arena *arena, const td_published *about, ctl_tensors tensors);
// Whether the value is a tuple of arrays only.
bool ctl_is_flat(const td_shape *shape);
// Whether sorting its keys gives the value back, metadata aside.
bool ctl_keys_suffice(const td_published *about, ctl_tensors tensors);

// `metadata` may be empty. The text is ASCII.
TD_MUST_USE td_status ctl_write_manifest(td_arena *arena, const td_published *about, ctl_tensors tensors,
                                         const char *metadata, const char **text);
TD_MUST_USE td_status ctl_read_manifest(td_arena *arena, td_bytes text, ctl_manifest **manifest);
// Of a tuple of these arrays in their present order, named as they are.
ctl_manifest *ctl_flat_manifest(td_arena *arena, ctl_tensors tensors);
