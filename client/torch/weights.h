// Copies on the server of tensors in this process's memory, which are uploaded again when the memory changes.
#pragma once

#include "client/torch/arrays.h"

typedef struct td_torch_weight {
  td_torch_array array;
  const void *data;
  bool is_pinned;
  struct td_watch *watch;  // NULL until it is first refreshed.
} td_torch_weight;

// Uploads those that have no copy, or a stale one. Ctrl-C ends it early.
TD_API TD_MUST_USE td_status td_torch_refresh(td_torch_weight *const *weights, size_t count);
// Frees the copy. A refresh would make another.
TD_API void td_torch_drop(td_torch_weight *weight);
