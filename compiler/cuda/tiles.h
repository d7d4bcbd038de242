// The factors of a product on their way to the tensor cores: computed a tile at a time into shared memory, and loaded
// from there as fragments. A factor is any expression, so weights are widened in flight.
#pragma once

#include "compiler/cuda/fragments.h"

// Some loops as one, and a tile's run of their points.
typedef struct gpu_axis {
  ll_tiling loops;
  int64_t size;
  ll_value origin;
} gpu_axis;

static inline size_t gpu_innermost(const gpu_axis *axis) {
  return axis->loops.loops[axis->loops.count - 1];
}

gpu_axis gpu_axis_of_loop(const kir_stage *stage, size_t loop, int64_t size);
// The most lanes, up to `most`, that the innermost loop has a whole number of.
int gpu_axis_lanes(const kir_stage *stage, const gpu_axis *axis, int most);
// Binds the lanes that start at `offset` in the tile, or the last ones if that is past the end. Returns whether it is
// not, or NULL if it never is.
ll_value gpu_bind_axis(ll_scope *s, const gpu_axis *axis, ll_value offset, int lanes);

typedef struct gpu_tile {
  const kir_node *factor;
  td_type type;
  gpu_axis *points, *depth;  // Past the end of the first it repeats itself, and past that of the second it is zero.
  // As columns, its points come in the order 0, 4, 1, 5 and so on. Sums then lie as the rows of TF32 do.
  bool is_interleaved;

  // Set by gpu_lay_out_tile.
  bool runs_along_points;  // In global memory.
  bool is_transposed;      // In shared memory, a line has one step of all the points.
  bool is_copied;          // It is a plain load, which needs no registers on its way.
  int lanes;
  int64_t offset, pitch;  // In bytes.
} gpu_tile;

// Places it at `*bytes`, and moves that on.
void gpu_lay_out_tile(gpu_tile *tile, int64_t *bytes);
// Ends with a barrier.
void gpu_fill_tiles(const ll_scope *s, gpu_tile *const *tiles, size_t count, ll_value thread, ll_value shared);
// For one mma: the 16 points from `first`, at this many bytes of depth.
void gpu_load_rows(ll_function *f, const gpu_tile *tile, const gpu_lane *lane, ll_value shared, ll_value first,
                   ll_value depth_bytes, ll_value words[4]);
// For two, one after the other in depth: 8 points.
void gpu_load_columns(ll_function *f, const gpu_tile *tile, const gpu_lane *lane, ll_value shared, ll_value first,
                      ll_value depth_bytes, ll_value words[4]);

// A loop along an axis, with two copies of the tiles. While a turn multiplies one, the loads for the other are on
// their way.
typedef struct gpu_pipeline {
  const ll_scope *s;
  ll_value thread;
  gpu_axis *axis;
  size_t count;
  gpu_tile *tiles[3];
  int64_t bytes;  // Of one copy.

  // Within the loop, where the axis has the origin of this turn.
  ll_value shared;
  ll_region loop;
  ll_value end;
  TD_VECTOR(struct gpu_piece) pieces;
} gpu_pipeline;

// `first` is a multiple of the axis's size, and less than `end`.
void gpu_begin_pipeline(gpu_pipeline *p, ll_value first, ll_value end, ll_value *carried, size_t count);
void gpu_end_pipeline(gpu_pipeline *p);

// The sums of a block's tile. Each warp has a rectangle of mma's, which lie row by row in `values`.
typedef struct gpu_sums {
  const gpu_axis *rows, *columns;
  int row_count, column_count;  // Of one warp, in mma's.
  ll_value first_row, first_column;
  ll_value *values;
  int ways;  // So many neighbouring warps have the same rectangle, and each a part of its depth.
} gpu_sums;

// sums.c
size_t gpu_clear_sums(ll_function *f, gpu_sums *sums, td_type type);
// Emits the rest of the stage for them. Returns the bytes of shared memory that it uses.
int64_t gpu_store_sums(const ll_scope *s, const gpu_sums *sums, const gpu_lane *lane);
