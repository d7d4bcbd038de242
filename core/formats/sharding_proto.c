#include "core/formats/sharding_proto.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/literal.h"
#include "core/base/message.h"

typedef Td__NamedShardingProto named_proto;
typedef Td__NamedShardingProto__Axis axis_proto;
typedef TD_VECTOR(td_axis) axis_vector;

// ---- Reading tile assignments ----

td_status td_list_iota(td_ints dims, size_t order_count, const int32_t *order, int64_t count, int64_t *devices) {
  td_mesh grid = {dims};
  TD_TRY(td_mesh_check(grid));
  TD_REQUIRE(td_mesh_size(grid) == count, "there are %" PRId64 " places for %" PRId64 " devices", count,
             td_mesh_size(grid));
  TD_REQUIRE(!order_count || order_count == dims.count,
             "the devices are transposed in other dimensions than they have");
  td_axis axes[TD_MAX_RANK];
  uint64_t seen = 0;
  for (size_t i = 0; i < dims.count; i++) {
    int64_t index = order_count ? order[i] : (int64_t)i;
    TD_TRY(td_mesh_axis(grid, index, 0, 0, &axes[i]));
    TD_REQUIRE(!(seen >> index & 1), "the devices are transposed in a dimension twice");
    seen |= UINT64_C(1) << index;
  }
  for (int64_t device = 0; device < count; device++)
    devices[td_axes_coordinate((td_axes){dims.count, axes}, device)] = device;
  return NULL;
}

static int compare_numbers(const void *a, const void *b) {
  int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
  return (x > y) - (x < y);
}

// Looks for axes on the devices in their own order that give this list. Most lists have them.
static bool find_axes(td_arena *arena, td_ints tiles, const int64_t *devices, int64_t count, td_axes *found) {
  enum { MOST_AXES = 16 };
  td_axis *all = TD_NEW(arena, td_axis, MOST_AXES), *first = all + MOST_AXES;
  int64_t step = 1;
  for (size_t d = tiles.count; d-- > 0;) {
    td_axis *end = first;
    for (int64_t left = tiles.items[d]; left > 1; left /= first->size, step *= first->size) {
      int64_t size = 2;
      while (size < left && devices[size * step] == size * devices[step]) size++;
      if (left % size || !devices[step] || count % (devices[step] * size)) return false;
      *--first = (td_axis){(int32_t)devices[step], (int32_t)size};
    }
    found[d] = (td_axes){(size_t)(end - first), first};
  }
  td_axes axes = {(size_t)(all + MOST_AXES - first), first};
  for (size_t i = 0; i < axes.count; i++) {
    for (size_t k = 0; k < i; k++) {
      if (!td_axes_are_independent(axes.items[i], axes.items[k])) return false;
    }
  }
  for (int64_t tile = 0; tile < count; tile++) {
    if (td_axes_coordinate(axes, devices[tile]) != tile) return false;
  }
  return true;
}

// The mesh that consists of these axes.
static td_mesh mesh_of(td_arena *arena, const td_axes *lists, size_t list_count, int64_t count) {
  TD_VECTOR(int64_t) sizes = {0};
  for (int64_t end = count; end > 1;) {
    for (const td_axes *list = lists; list < lists + list_count; list++) {
      for (size_t i = 0; i < list->count; i++) {
        if ((int64_t)list->items[i].stride * list->items[i].size != end) continue;
        TD_PUSH(arena, &sizes, list->items[i].size);
        end = list->items[i].stride;
      }
    }
  }
  return (td_mesh){{sizes.count, sizes.items}};
}

static td_status read_devices(const Td__OpSharding *proto, td_ints tiles, int64_t *devices) {
  TD_TRY(td_mesh_check((td_mesh){tiles, {proto->n_tile_assignment_devices, proto->tile_assignment_devices}}));
  int64_t count = td_mesh_size((td_mesh){tiles});
  if (!proto->n_tile_assignment_devices) {
    return td_list_iota((td_ints){proto->n_iota_reshape_dims, proto->iota_reshape_dims}, proto->n_iota_transpose_perm,
                        proto->iota_transpose_perm, count, devices);
  }
  memcpy(devices, proto->tile_assignment_devices, (size_t)count * sizeof *devices);
  return NULL;
}

static td_axes join_axes(td_arena *arena, td_axes first, td_axes second) {
  axis_vector all = {0};
  for (size_t i = 0; i < first.count + second.count; i++)
    TD_PUSH(arena, &all, i < first.count ? first.items[i] : second.items[i - first.count]);
  return (td_axes){all.count, all.items};
}

static td_status read_tiles(td_arena *arena, const Td__OpSharding *proto, td_sharding *sharding) {
  td_ints tiles = {proto->n_tile_assignment_dimensions, proto->tile_assignment_dimensions};
  size_t extra = proto->replicate_on_last_tile_dim ? 1 : proto->n_last_tile_dims;
  TD_REQUIRE(extra <= tiles.count, "a sharding has fewer counts of tiles than last dimensions");
  int64_t devices[TD_MAX_MESH_SIZE];
  TD_TRY(read_devices(proto, tiles, devices));
  int64_t count = td_mesh_size((td_mesh){tiles});
  // The order among replicas means nothing.
  if (proto->replicate_on_last_tile_dim || (extra && !proto->last_tile_dims[extra - 1])) {
    int64_t replicas = tiles.items[tiles.count - 1];
    for (int64_t at = 0; at < count; at += replicas)
      qsort(devices + at, (size_t)replicas, sizeof *devices, compare_numbers);
  }
  td_axes *lists = TD_NEW(arena, td_axes, tiles.count);
  if (find_axes(arena, tiles, devices, count, lists)) {
    sharding->mesh = mesh_of(arena, lists, tiles.count, count);
  } else {
    sharding->mesh = (td_mesh){td_ints_copy(arena, tiles), td_ints_copy(arena, (td_ints){(size_t)count, devices})};
    td_axis *axes = TD_NEW(arena, td_axis, tiles.count);
    for (size_t d = 0; d < tiles.count; d++) {
      TD_TRY(td_mesh_axis(sharding->mesh, (int64_t)d, 0, 0, &axes[d]));
      lists[d] = (td_axes){axes[d].size > 1, &axes[d]};
    }
  }
  sharding->rank = tiles.count - extra;
  sharding->dims = lists;
  for (size_t i = 0; i < extra && !proto->replicate_on_last_tile_dim; i++) {
    Td__OpSharding__Type type = proto->last_tile_dims[i];
    td_axes *list = type == TD__OP_SHARDING__TYPE__MANUAL      ? &sharding->manual
                    : type == TD__OP_SHARDING__TYPE__UNREDUCED ? &sharding->unreduced
                                                               : NULL;
    TD_REQUIRE(list || !type, "a sharding's last dimensions can only be replicated, manual or unreduced");
    if (list) *list = join_axes(arena, *list, lists[sharding->rank + i]);
  }
  return NULL;
}

// ---- Reading named axes ----

td_status td_mesh_from_proto(td_arena *arena, const Td__NamedShardingProto__Mesh *proto, td_mesh *mesh) {
  int64_t *sizes = TD_NEW(arena, int64_t, proto->n_axes);
  for (size_t i = 0; i < proto->n_axes; i++) sizes[i] = proto->axes[i]->size;
  *mesh = (td_mesh){{proto->n_axes, sizes}, td_ints_copy(arena, (td_ints){proto->n_device_ids, proto->device_ids})};
  TD_TRY(td_mesh_check(*mesh));
  const Td__NamedShardingProto__Mesh__Iota *iota = proto->iota_transform;
  if (!iota || mesh->devices.count) return NULL;
  int64_t count = td_mesh_size(*mesh), *devices = TD_NEW(arena, int64_t, (size_t)count);
  mesh->devices = (td_ints){(size_t)count, devices};
  return td_list_iota((td_ints){iota->n_reshape_dims, iota->reshape_dims}, iota->n_transpose_perm, iota->transpose_perm,
                      count, devices);
}

static td_status read_axes(td_arena *arena, td_mesh mesh, size_t count, axis_proto *const *protos, td_axes *axes) {
  td_axis *items = TD_NEW(arena, td_axis, count);
  *axes = (td_axes){0, items};
  for (size_t i = 0; i < count; i++) {
    const Td__NamedShardingProto__Axis__Part *part = protos[i]->sub_axis_info;
    TD_TRY(td_mesh_axis(mesh, protos[i]->mesh_axis_index, part ? part->pre_size : 0, part ? part->size : 0,
                        &items[axes->count]));
    axes->count += items[axes->count].size > 1;
  }
  return NULL;
}

static td_status read_named(td_arena *arena, const named_proto *proto, td_sharding *sharding) {
  if (proto->mesh && !proto->mesh->n_axes && proto->mesh->n_device_ids == 1) {
    *sharding = (td_sharding){TD_ON_ONE_DEVICE, proto->mesh->device_ids[0]};
    return NULL;
  }
  if (proto->mesh) TD_TRY(td_mesh_from_proto(arena, proto->mesh, &sharding->mesh));
  TD_REQUIRE(proto->n_dim_shardings <= TD_MAX_RANK, "a sharding has more than %d dimensions", TD_MAX_RANK);
  td_axes *dims = TD_NEW(arena, td_axes, proto->n_dim_shardings);
  sharding->rank = proto->n_dim_shardings;
  sharding->dims = dims;
  sharding->pending = (td_pending_op)proto->reduction_op;
  for (size_t d = 0; d < sharding->rank; d++) {
    const Td__NamedShardingProto__Dimension *dimension = proto->dim_shardings[d];
    TD_TRY(read_axes(arena, sharding->mesh, dimension->n_axes, dimension->axes, &dims[d]));
    sharding->open |= (uint64_t)!dimension->is_closed << d;
  }
  TD_TRY(read_axes(arena, sharding->mesh, proto->n_replicated_axes, proto->replicated_axes, &sharding->replicated));
  TD_TRY(read_axes(arena, sharding->mesh, proto->n_unreduced_axes, proto->unreduced_axes, &sharding->unreduced));
  return read_axes(arena, sharding->mesh, proto->n_manual_axes, proto->manual_axes, &sharding->manual);
}

static td_status read_kind(td_arena *arena, const Td__OpSharding *proto, td_sharding *sharding) {
  if (proto->named_sharding) return read_named(arena, proto->named_sharding, sharding);
  switch (proto->type) {
  case TD__OP_SHARDING__TYPE__REPLICATED: return NULL;
  case TD__OP_SHARDING__TYPE__UNKNOWN: *sharding = TD_OPEN_SHARDING; return NULL;
  case TD__OP_SHARDING__TYPE__MANUAL: sharding->kind = TD_ALL_MANUAL; return NULL;
  case TD__OP_SHARDING__TYPE__UNREDUCED: sharding->kind = TD_ALL_UNREDUCED; return NULL;
  case TD__OP_SHARDING__TYPE__OTHER: return read_tiles(arena, proto, sharding);
  case TD__OP_SHARDING__TYPE__MAXIMAL:
    TD_REQUIRE(proto->n_tile_assignment_devices == 1, "a maximal sharding must name one device");
    // XLA has -1 for the host.
    *sharding = (td_sharding){TD_ON_ONE_DEVICE, TD_MAX(proto->tile_assignment_devices[0], 0)};
    return NULL;
  default: return td_invalid("an array cannot have a sharding of type %d", (int)proto->type);
  }
}

static td_status read_leaf(td_arena *arena, const Td__OpSharding *proto, td_sharding *sharding) {
  TD_TRY(read_kind(arena, proto, sharding));
  if (proto->is_shard_group) {
    TD_REQUIRE(proto->shard_group_id >= 0 && proto->shard_group_id < INT64_MAX, "a sharding's group is out of range");
    sharding->group = proto->shard_group_id + 1;
  }
  return td_sharding_check(sharding, NULL);
}

td_status td_shardings_from_proto(td_arena *arena, const Td__OpSharding *proto, const td_shape *shape,
                                  td_sharding **shardings) {
  *shardings = td_repeat_sharding(arena, &(td_sharding){0}, shape);
  size_t count = td_sharding_count(shape);
  if (proto->type != TD__OP_SHARDING__TYPE__TUPLE) {
    TD_TRY(read_leaf(arena, proto, *shardings));
    for (size_t i = 1; i < count; i++) (*shardings)[i] = **shardings;
    return NULL;
  }
  if (!td_shape_leaf_count(shape) && !proto->n_tuple_shardings) return NULL;
  TD_REQUIRE(proto->n_tuple_shardings == count, "%s needs %zu shardings, not %zu", td_shape_brief(shape).text, count,
             proto->n_tuple_shardings);
  for (size_t i = 0; i < count; i++) TD_TRY(read_leaf(arena, proto->tuple_shardings[i], &(*shardings)[i]));
  return NULL;
}

// ---- Writing ----

static axis_proto **write_axes(td_arena *arena, td_mesh mesh, td_axes axes, size_t *count) {
  axis_proto **protos = TD_NEW(arena, axis_proto *, axes.count);
  for (size_t i = 0; i < axes.count; i++) {
    if (axes.items[i].size == 1) continue;
    axis_proto *proto = protos[(*count)++] = td_message_new(arena, &td__named_sharding_proto__axis__descriptor);
    int64_t pre_size = 0;
    td_mesh_locate(mesh, axes.items[i], &proto->mesh_axis_index, &pre_size);
    if (axes.items[i].size == mesh.sizes.items[proto->mesh_axis_index]) continue;
    proto->sub_axis_info = td_message_new(arena, &td__named_sharding_proto__axis__part__descriptor);
    proto->sub_axis_info->pre_size = pre_size;
    proto->sub_axis_info->size = axes.items[i].size;
  }
  return protos;
}

static Td__NamedShardingProto__Mesh *write_mesh(td_arena *arena, td_mesh mesh) {
  Td__NamedShardingProto__Mesh *proto = td_message_new(arena, &td__named_sharding_proto__mesh__descriptor);
  proto->n_axes = mesh.sizes.count;
  proto->axes = TD_NEW(arena, Td__NamedShardingProto__Mesh__Axis *, proto->n_axes);
  for (size_t i = 0; i < proto->n_axes; i++) {
    proto->axes[i] = td_message_new(arena, &td__named_sharding_proto__mesh__axis__descriptor);
    proto->axes[i]->name = td_arena_printf(arena, "a%zu", i);
    proto->axes[i]->size = mesh.sizes.items[i];
  }
  proto->n_device_ids = proto->n_axes ? mesh.devices.count : 0;
  proto->device_ids = (int64_t *)mesh.devices.items;
  return proto;
}

static named_proto *write_named(td_arena *arena, const td_sharding *sharding, size_t rank) {
  named_proto *proto = td_message_new(arena, &td__named_sharding_proto__descriptor);
  td_mesh mesh = sharding->mesh;
  proto->mesh = write_mesh(arena, mesh);
  proto->n_dim_shardings = rank;
  proto->dim_shardings = TD_NEW(arena, Td__NamedShardingProto__Dimension *, rank);
  for (size_t d = 0; d < rank; d++) {
    Td__NamedShardingProto__Dimension *dimension = proto->dim_shardings[d] =
        td_message_new(arena, &td__named_sharding_proto__dimension__descriptor);
    dimension->axes = write_axes(arena, mesh, td_sharding_dim(sharding, d), &dimension->n_axes);
    dimension->is_closed = !td_sharding_is_open(sharding, d);
  }
  proto->replicated_axes = write_axes(arena, mesh, sharding->replicated, &proto->n_replicated_axes);
  proto->unreduced_axes = write_axes(arena, mesh, sharding->unreduced, &proto->n_unreduced_axes);
  proto->manual_axes = write_axes(arena, mesh, sharding->manual, &proto->n_manual_axes);
  proto->reduction_op = (int32_t)sharding->pending;
  return proto;
}

static Td__OpSharding *write_kind(td_arena *arena, const td_sharding *sharding) {
  static const Td__OpSharding__Type types[] = {[TD_ON_ONE_DEVICE] = TD__OP_SHARDING__TYPE__MAXIMAL,
                                               [TD_ALL_MANUAL] = TD__OP_SHARDING__TYPE__MANUAL,
                                               [TD_ALL_UNREDUCED] = TD__OP_SHARDING__TYPE__UNREDUCED};
  Td__OpSharding *proto = td_message_new(arena, &td__op_sharding__descriptor);
  proto->type = types[sharding->kind];
  if (sharding->kind != TD_ON_ONE_DEVICE) return proto;
  proto->n_tile_assignment_dimensions = proto->n_tile_assignment_devices = 1;
  proto->tile_assignment_dimensions = TD_COPY(arena, int64_t, &(int64_t){1}, 1);
  proto->tile_assignment_devices = TD_COPY(arena, int64_t, &sharding->device, 1);
  return proto;
}

static Td__OpSharding *write_leaf(td_arena *arena, const td_sharding *sharding, size_t rank) {
  Td__OpSharding *proto = write_kind(arena, sharding);
  proto->is_shard_group = sharding->group != 0;
  if (sharding->group) proto->shard_group_id = sharding->group - 1;
  if (sharding->kind != TD_ON_MESH) return proto;
  if (!sharding->mesh.sizes.count && sharding->open == UINT64_MAX) {
    proto->type = TD__OP_SHARDING__TYPE__UNKNOWN;
  } else if (sharding->mesh.sizes.count || sharding->open) {
    proto->named_sharding = write_named(arena, sharding, rank);
  }
  return proto;
}

Td__OpSharding *td_shardings_to_proto(td_arena *arena, const td_sharding *shardings, const td_shape *shape) {
  if (!td_shape_leaf_count(shape) || shape->type != TD_TUPLE) return write_leaf(arena, shardings, shape->rank);
  Td__OpSharding *proto = td_message_new(arena, &td__op_sharding__descriptor);
  const td_shape **leaves = td_list_leaves(arena, shape, &proto->n_tuple_shardings);
  proto->type = TD__OP_SHARDING__TYPE__TUPLE;
  proto->tuple_shardings = TD_NEW(arena, Td__OpSharding *, proto->n_tuple_shardings);
  for (size_t i = 0; i < proto->n_tuple_shardings; i++)
    proto->tuple_shardings[i] = write_leaf(arena, &shardings[i], leaves[i]->rank);
  return proto;
}

Td__OpSharding *td_sharding_to_tiles(td_arena *arena, const td_sharding *sharding, size_t rank, int64_t partitions) {
  Td__OpSharding *proto = write_kind(arena, sharding);
  td_axes used = {0};
  int64_t *counts = TD_NEW(arena, int64_t, rank + 3);
  Td__OpSharding__Type *last = TD_NEW(arena, Td__OpSharding__Type, 3);
  size_t extra = 0;
  for (size_t d = 0; d < rank + 2; d++) {
    td_axes axes = d < rank ? td_sharding_dim(sharding, d) : d == rank ? sharding->manual : sharding->unreduced;
    used = join_axes(arena, used, axes);
    counts[TD_MIN(d, rank + extra)] = td_axes_size(axes);
    if (d >= rank && td_axes_size(axes) > 1)
      last[extra++] = d == rank ? TD__OP_SHARDING__TYPE__MANUAL : TD__OP_SHARDING__TYPE__UNREDUCED;
  }
  int64_t tiles = td_axes_size(used), replicas = partitions / tiles;
  if (sharding->kind != TD_ON_MESH || tiles == 1) return proto;
  if (extra == 1 && counts[rank] == partitions) {
    proto->type = last[0];
    return proto;
  }
  proto->type = TD__OP_SHARDING__TYPE__OTHER;
  counts[rank + extra] = replicas;
  proto->tile_assignment_dimensions = counts;
  proto->n_tile_assignment_dimensions = rank + extra + (replicas > 1);
  proto->replicate_on_last_tile_dim = replicas > 1 && !extra;
  proto->n_last_tile_dims = extra ? extra + (replicas > 1) : 0;
  proto->last_tile_dims = last;
  proto->n_tile_assignment_devices = (size_t)partitions;
  proto->tile_assignment_devices = TD_NEW(arena, int64_t, (size_t)partitions);
  int64_t *filled = TD_NEW(arena, int64_t, (size_t)tiles);
  for (int64_t position = 0; position < partitions; position++) {
    int64_t tile = td_axes_coordinate(used, position);
    proto->tile_assignment_devices[tile * replicas + filled[tile]++] =
        sharding->mesh.devices.count ? sharding->mesh.devices.items[position] : position;
  }
  return proto;
}
