#include "core/hlo/sharding.h"

#include <inttypes.h>

#include "core/base/limits.h"

td_sharding *td_repeat_sharding(td_arena *arena, const td_sharding *sharding, const td_shape *shape) {
  size_t count = td_sharding_count(shape);
  td_sharding *all = TD_NEW(arena, td_sharding, count);
  for (size_t i = 0; i < count; i++) all[i] = *sharding;
  return all;
}

td_status td_mesh_check(td_mesh mesh) {
  TD_REQUIRE(mesh.sizes.count <= TD_MAX_RANK, "a mesh has more than %d axes", TD_MAX_RANK);
  int64_t total = 1;
  for (size_t i = 0; i < mesh.sizes.count; i++) {
    TD_REQUIRE(mesh.sizes.items[i] > 0, "an axis of a mesh cannot have size %" PRId64, mesh.sizes.items[i]);
    TD_REQUIRE(mesh.sizes.items[i] <= TD_MAX_MESH_SIZE / total, "a mesh has more than %d devices", TD_MAX_MESH_SIZE);
    total *= mesh.sizes.items[i];
  }
  if (!mesh.devices.count) return NULL;
  TD_REQUIRE(mesh.devices.count == (size_t)total, "a mesh of %" PRId64 " devices lists %zu", total, mesh.devices.count);
  bool listed[TD_MAX_MESH_SIZE] = {0};
  for (size_t i = 0; i < mesh.devices.count; i++) {
    int64_t device = mesh.devices.items[i];
    TD_REQUIRE(device >= 0 && device < total && !listed[device],
               "a mesh must list each of its %" PRId64 " devices once, but lists device %" PRId64, total, device);
    listed[device] = true;
  }
  return NULL;
}

static int64_t stride_of(td_mesh mesh, size_t first_inner) {
  int64_t stride = 1;
  for (size_t i = first_inner; i < mesh.sizes.count; i++) stride *= mesh.sizes.items[i];
  return stride;
}

int64_t td_mesh_size(td_mesh mesh) {
  return stride_of(mesh, 0);
}

td_status td_mesh_axis(td_mesh mesh, int64_t index, int64_t pre_size, int64_t size, td_axis *axis) {
  TD_REQUIRE((uint64_t)index < mesh.sizes.count, "the mesh has no axis %" PRId64, index);
  int64_t whole = mesh.sizes.items[index];
  if (!size) {
    pre_size = 1;
    size = whole;
  }
  TD_REQUIRE(pre_size > 0 && size > 0 && whole % pre_size == 0 && whole / pre_size % size == 0,
             "an axis of size %" PRId64 " has no part (%" PRId64 ")%" PRId64, whole, pre_size, size);
  *axis = (td_axis){(int32_t)(stride_of(mesh, (size_t)index) / pre_size / size), (int32_t)size};
  return NULL;
}

bool td_mesh_locate(td_mesh mesh, td_axis axis, int64_t *index, int64_t *pre_size) {
  int64_t end = (int64_t)axis.stride * axis.size, outer = td_mesh_size(mesh);
  for (size_t i = 0; axis.stride > 0 && axis.size > 0 && i < mesh.sizes.count; i++) {
    int64_t inner = outer / mesh.sizes.items[i];
    *index = (int64_t)i;
    *pre_size = outer / end;
    if (axis.stride % inner == 0 && outer % end == 0) return true;
    outer = inner;
  }
  return false;
}

int64_t td_axes_size(td_axes axes) {
  int64_t size = 1;
  for (size_t i = 0; i < axes.count; i++) size *= axes.items[i].size;
  return size;
}

int64_t td_axes_coordinate(td_axes axes, int64_t position) {
  int64_t coordinate = 0;
  for (size_t i = 0; i < axes.count; i++)
    coordinate = coordinate * axes.items[i].size + position / axes.items[i].stride % axes.items[i].size;
  return coordinate;
}

bool td_sharding_is_manual(const td_sharding *sharding, td_axis axis) {
  for (size_t i = 0; i < sharding->manual.count; i++) {
    if (!td_axes_are_independent(axis, sharding->manual.items[i])) return true;
  }
  return sharding->kind == TD_ALL_MANUAL;
}

// Independent axes at least double the devices, so few can be taken.
typedef struct taken_axes {
  td_axis items[32];
  size_t count;
} taken_axes;

static td_status take_axes(td_mesh mesh, td_axes axes, taken_axes *taken) {
  for (size_t i = 0; i < axes.count; i++) {
    td_axis axis = axes.items[i];
    TD_REQUIRE(td_mesh_locate(mesh, axis, &(int64_t){0}, &(int64_t){0}), "a sharding has an axis that its mesh lacks");
    for (size_t k = 0; k < taken->count; k++)
      TD_REQUIRE(td_axes_are_independent(axis, taken->items[k]), "a sharding uses an axis twice");
    if (axis.size > 1) taken->items[taken->count++] = axis;
  }
  return NULL;
}

td_status td_sharding_check(const td_sharding *sharding, const td_shape *leaf) {
  TD_REQUIRE(sharding->device >= 0 && sharding->device < TD_MAX_MESH_SIZE, "a sharding cannot name device %" PRId64,
             sharding->device);
  TD_REQUIRE((unsigned)sharding->pending <= TD_PENDING_MIN, "a sharding has an unknown reduction");
  TD_TRY(td_mesh_check(sharding->mesh));
  TD_REQUIRE(!leaf || !sharding->rank || sharding->rank == leaf->rank, "a sharding of rank %zu does not suit %s",
             sharding->rank, td_shape_brief(leaf).text);
  taken_axes taken = {0};
  for (size_t d = 0; d < sharding->rank; d++) TD_TRY(take_axes(sharding->mesh, sharding->dims[d], &taken));
  TD_TRY(take_axes(sharding->mesh, sharding->replicated, &taken));
  TD_TRY(take_axes(sharding->mesh, sharding->unreduced, &taken));
  return take_axes(sharding->mesh, sharding->manual, &taken);
}

static td_status check_leaves(const td_sharding **next, const td_shape *shape) {
  if (shape->type != TD_TUPLE) return td_sharding_check((*next)++, shape);
  for (size_t i = 0; i < shape->tuple_size; i++) TD_TRY(check_leaves(next, &shape->elements[i]));
  return NULL;
}

td_status td_shardings_check(const td_sharding *shardings, const td_shape *shape) {
  return td_shape_leaf_count(shape) ? check_leaves(&shardings, shape) : td_sharding_check(shardings, shape);
}

int64_t td_manual_pieces(const td_sharding *outside, const td_sharding *inside, size_t dimension) {
  td_axes axes = td_sharding_dim(outside, dimension);
  int64_t pieces = 1;
  for (size_t i = 0; i < axes.count; i++) {
    // One axis of a tile assignment may span a manual axis and a free one.
    int32_t free_size = axes.items[i].size;
    for (size_t k = 0; k < inside->manual.count; k++) {
      td_axis manual = inside->manual.items[k];
      int32_t low = TD_MAX(manual.stride, axes.items[i].stride);
      int32_t high = TD_MIN(manual.stride * manual.size, axes.items[i].stride * axes.items[i].size);
      if (high > low) free_size /= high / low;
    }
    pieces *= axes.items[i].size / (inside->kind == TD_ALL_MANUAL ? 1 : TD_MAX(free_size, 1));
  }
  return pieces;
}
