// How an array is spread over the partitions. One form holds both Shardy's mesh axes and XLA's tile assignments.
//
// An instruction's `shardings` say how its result is spread. They never change a value, but for the edges of a manual
// region. Beyond that:
// - A parameter or result of the entry that has none is replicated. Where one is open, the partitioner chooses.
// - The custom-call "Sharding" is a constraint. One that nothing uses counts only if it names a group.
// - "SPMDFullToShardShape" and "SPMDShardToFullShape" enter and leave a manual region, where shapes are those of one
//   device along the manual axes. All that a call with manual axes runs is in the region. See formats/manual.h.
// - A send or recv with no sharding happens on partition 0, or in a manual region once for each of its devices.
#pragma once

#include "core/base/shape.h"

// A grid of devices. Its positions are counted row-major.
typedef struct td_mesh {
  td_ints sizes;    // May be empty, if no axis is named.
  td_ints devices;  // The partition at each position. Empty if that is the position itself.
} td_mesh;

// An axis of a mesh, or a part of one. A device's coordinate on it is position / stride % size.
typedef struct td_axis {
  int32_t stride, size;
} td_axis;

typedef struct td_axes {
  size_t count;
  const td_axis *items;
} td_axes;

typedef enum td_sharding_kind {
  TD_ON_MESH,
  TD_ON_ONE_DEVICE,  // XLA's maximal.
  TD_ALL_MANUAL,     // On every axis, however many devices there are.
  TD_ALL_UNREDUCED,
} td_sharding_kind;

typedef enum td_pending_op { TD_PENDING_SUM, TD_PENDING_MAX, TD_PENDING_MIN } td_pending_op;

// All zeros is replicated, for any rank.
typedef struct td_sharding {
  td_sharding_kind kind;
  int64_t device;  // Of TD_ON_ONE_DEVICE.
  td_mesh mesh;
  size_t rank;          // The array's, or 0 if no dimension is split.
  const td_axes *dims;  // The axes that split each dimension, major first.
  uint64_t open;        // A bit for each dimension that the partitioner may split further.
  td_axes replicated;   // It may not use these for that.
  td_axes unreduced;    // The value is what `pending` makes of the arrays along these.
  td_pending_op pending;
  td_axes manual;  // Each device along these has a value of its own.
  int64_t group;   // If not 0, all arrays of this group get the same sharding.
} td_sharding;

#define TD_OPEN_SHARDING ((td_sharding){.open = UINT64_MAX})

// An instruction has a sharding for each leaf. A tuple without leaves has one too, as in XLA.
static inline size_t td_sharding_count(const td_shape *shape) {
  return TD_MAX(td_shape_leaf_count(shape), 1);
}
// `sharding` for every leaf.
td_sharding *td_repeat_sharding(td_arena *arena, const td_sharding *sharding, const td_shape *shape);

static inline td_axes td_sharding_dim(const td_sharding *sharding, size_t dimension) {
  return dimension < sharding->rank ? sharding->dims[dimension] : (td_axes){0};
}
static inline bool td_sharding_is_open(const td_sharding *sharding, size_t dimension) {
  return sharding->open >> dimension & 1;
}

// The sizes are positive, within TD_MAX_MESH_SIZE, and the devices are a permutation.
TD_MUST_USE td_status td_mesh_check(td_mesh mesh);
int64_t td_mesh_size(td_mesh mesh);
// The part of axis `index` that comes after `pre_size` and has `size`. A size of 0 means the whole axis. The mesh has
// passed td_mesh_check; the other numbers may be anything.
TD_MUST_USE td_status td_mesh_axis(td_mesh mesh, int64_t index, int64_t pre_size, int64_t size, td_axis *axis);
// The reverse. False if the axis does not lie within one of the mesh.
bool td_mesh_locate(td_mesh mesh, td_axis axis, int64_t *index, int64_t *pre_size);

// Whether each pair of coordinates on the two occurs equally often, so that one sharding can use both.
static inline bool td_axes_are_independent(td_axis a, td_axis b) {
  return a.size == 1 || b.size == 1 || a.stride % (b.stride * b.size) == 0 || b.stride % (a.stride * a.size) == 0;
}
int64_t td_axes_size(td_axes axes);
// The coordinate along all of them, row-major.
int64_t td_axes_coordinate(td_axes axes, int64_t position);
// Whether the axis is manual in `sharding`.
bool td_sharding_is_manual(const td_sharding *sharding, td_axis axis);

// Checks the mesh, that the axes lie in it and are used once, and that the rank suits `leaf`, unless that is NULL.
TD_MUST_USE td_status td_sharding_check(const td_sharding *sharding, const td_shape *leaf);
// The same for all that an instruction of this shape has.
TD_MUST_USE td_status td_shardings_check(const td_sharding *shardings, const td_shape *shape);
// Into how many pieces the manual axes of `inside` cut a dimension that is sharded as `outside`.
int64_t td_manual_pieces(const td_sharding *outside, const td_sharding *inside, size_t dimension);
