// The partitions as one grid, whose axes are the prime factors of all meshes in a program. An axis of a mesh, or a part
// of one, is then just a list of these, and shardings on different meshes can be compared.
#pragma once

#include "core/hlo/graph.h"

enum { SPMD_MOST_AXES = 12 };

// A bit for each axis of the grid.
typedef uint32_t spmd_set;

// The axes that split one dimension, major first. Each piece has the size of the largest, so the last ones may end in
// padding, which can hold anything.
typedef struct spmd_split {
  uint8_t count, axes[SPMD_MOST_AXES];
} spmd_split;

// How the devices hold an array.
typedef struct spmd_tiling {
  spmd_split *dims;
  spmd_set partial;  // The value is what `combiner` makes of the arrays along these axes.
  td_opcode combiner;
} spmd_tiling;

typedef struct spmd_grid {
  size_t count;
  td_axis axes[SPMD_MOST_AXES];  // Major first.
  spmd_set all;
  spmd_set firsts;  // Those that start an axis of its first mesh.
  int64_t size;
  const int64_t *partitions;  // By position.
} spmd_grid;

// A td_sharding in terms of the grid.
typedef struct spmd_stated {
  const td_sharding *source;
  spmd_tiling tiling;
  uint64_t open;
  spmd_set replicated, manual;
  spmd_set firsts;  // The axes that start an axis of its mesh. None if it has no mesh.
  // NULL, unless its mesh does not fit the grid. Then this partition holds what each position would by `tiling`.
  const int64_t *holders;
} spmd_stated;

// Fits as many of the module's meshes as it can, and first those of manual regions.
TD_MUST_USE td_status spmd_make_grid(const td_module *module, spmd_grid *grid);
spmd_stated spmd_translate(td_arena *arena, const spmd_grid *grid, const td_sharding *sharding, size_t rank);
// The reverse.
td_sharding spmd_describe(td_arena *arena, const spmd_grid *grid, spmd_tiling tiling, size_t rank);

static inline bool spmd_has(spmd_set set, size_t axis) {
  return set >> axis & 1;
}
static inline void spmd_append(spmd_split *split, size_t axis) {
  split->axes[split->count++] = (uint8_t)axis;
}
spmd_set spmd_set_of(spmd_split split);
spmd_split spmd_split_of(spmd_set set);
spmd_split spmd_join(spmd_split major, spmd_split minor);
// The axes from `first` to before `end`.
spmd_split spmd_part(spmd_split split, size_t first, size_t end);
spmd_split spmd_without(spmd_split split, spmd_set set);
// The length of the longest prefix of both.
size_t spmd_common(spmd_split a, spmd_split b);
static inline bool spmd_is_prefix(spmd_split prefix, spmd_split split) {
  return spmd_common(prefix, split) == prefix.count;
}
static inline bool spmd_same_split(spmd_split a, spmd_split b) {
  return a.count == b.count && spmd_is_prefix(a, b);
}

int64_t spmd_pieces(const spmd_grid *grid, spmd_split split);
int64_t spmd_piece_size(const spmd_grid *grid, spmd_split split, int64_t size);
// Which piece a position holds.
int64_t spmd_coordinate(const spmd_grid *grid, spmd_split split, int64_t position);
// The position that holds another piece, and is alike along all other axes.
int64_t spmd_neighbour(const spmd_grid *grid, spmd_split split, int64_t position, int64_t coordinate);
// The longest prefix whose pieces divide `size`, or unless `must_divide` are no more than it.
spmd_split spmd_fit(const spmd_grid *grid, spmd_split split, int64_t size, bool must_divide);
// The longest prefix that consists of whole axes of the mesh that has these firsts.
spmd_split spmd_whole_axes(const spmd_grid *grid, spmd_set firsts, spmd_split split);

spmd_tiling spmd_replicated(td_arena *arena, size_t rank);
// Those that split any dimension.
spmd_set spmd_axes_of(const spmd_split *dims, size_t rank);
bool spmd_same_tiling(spmd_tiling a, spmd_tiling b, size_t rank);
// What one device holds. It keeps the layout.
const td_shape *spmd_local_shape(td_arena *arena, const spmd_grid *grid, const td_shape *leaf, spmd_tiling tiling);
