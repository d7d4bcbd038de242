// Reading values whose arrays are .npy files.
#pragma once

#include "core/base/literal.h"

// Leaves that are arrays.
size_t ctl_array_count(const td_shape *shape);

// A value whose arrays come from files.
typedef struct ctl_loaded {
  td_arena arena;
  td_literal literal;
  size_t leaf_count;
  td_literal **arrays;
} ctl_loaded;

// Reads ctl_array_count(shape) files. `role` is for messages. The value needs ctl_unload even after an error.
TD_MUST_USE td_status ctl_load(const td_shape *shape, const char *const *paths, const char *role, ctl_loaded *value);
void ctl_unload(ctl_loaded *value);
