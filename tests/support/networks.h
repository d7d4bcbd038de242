// A program shaped like the gradient of a stack of layers.
#pragma once

#include "core/base/arena.h"

// Each layer is two products with a few elementwise ops between them. With small integers, all its sums are exact.
typedef struct td_network {
  int layers;
  int64_t rows, width, hidden;
  bool has_checkpoints;  // The backward pass computes each layer's values again, behind a barrier.
  bool has_updates;      // The results are the weights after a step of descent.
  bool is_flattened;     // They are joined into one array.
} td_network;

// The entry's instructions. The gradients of the weights come last, which is the worst order for memory.
const char *td_write_gradient(td_arena *arena, td_network network);
