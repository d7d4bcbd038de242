// Cutting an array into the pieces that partitions hold, and putting it together again.
#pragma once

#include "core/base/literal.h"

typedef struct ctl_tiling {
  td_shape piece, whole;  // Row-major.
  bool is_split;
  const int64_t *tiles;  // By partition: which piece it has, counted row-major, or -1 for none.
  const int64_t *cuts;   // The pieces along each dimension, or NULL for one. The last ones may end in padding.
} ctl_tiling;

// One for each leaf of `shape`, which is that of one partition. NULL if there are no shardings, or if an array is not
// simply made of its pieces, as one of partial sums is not.
const ctl_tiling *ctl_read_tilings(td_arena *arena, const td_shape *shape, size_t count,
                                   const td_leaf_sharding *shardings, size_t partitions);
// For a split array. `whole` may have any layout.
void ctl_cut_piece(const ctl_tiling *tiling, size_t partition, td_literal whole, void *piece);
void ctl_paste_piece(const ctl_tiling *tiling, size_t partition, const void *piece, void *whole);
