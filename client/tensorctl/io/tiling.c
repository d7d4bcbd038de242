#include "client/tensorctl/io/tiling.h"

#include "core/base/limits.h"
#include "core/base/message.h"
#include "core/base/strided.h"

static bool read_tiles(const Td__OpSharding *proto, td_ints whole, size_t partitions, ctl_tiling *tiling,
                       int64_t *tiles) {
  size_t rank = tiling->piece.rank, count = 1;
  if (proto->n_last_tile_dims || proto->n_tile_assignment_devices != partitions ||
      proto->n_tile_assignment_dimensions < rank || whole.count != rank)
    return false;
  for (size_t d = 0; d < rank; d++) {
    size_t cuts = (size_t)proto->tile_assignment_dimensions[d];
    if (!cuts || partitions / count % cuts) return false;
    count *= cuts;
    if (tiling->piece.dims[d] != (whole.items[d] + (int64_t)cuts - 1) / (int64_t)cuts) return false;
  }
  tiling->whole.dims = whole.items;
  tiling->cuts = proto->tile_assignment_dimensions;
  tiling->is_split = count > 1;
  for (size_t i = 0; i < partitions; i++) {
    if ((size_t)proto->tile_assignment_devices[i] >= partitions) return false;
    tiles[proto->tile_assignment_devices[i]] = (int64_t)(i / (partitions / count));
  }
  return true;
}

static bool read_tiling(td_arena *arena, const td_shape *leaf, td_leaf_sharding sharding, size_t partitions,
                        ctl_tiling *tiling) {
  int64_t *tiles = TD_NEW(arena, int64_t, partitions);
  *tiling = (ctl_tiling){td_without_layout(leaf), td_without_layout(leaf), .tiles = tiles};
  ProtobufCMessage *message = NULL;
  td_status malformed = td_message_unpack(arena, &td__op_sharding__descriptor,
                                          (td_bytes){sharding.proto, sharding.proto_bytes}, &message);
  td_status_free(malformed);
  if (malformed) return false;
  const Td__OpSharding *proto = (const Td__OpSharding *)message;
  if (proto->type == TD__OP_SHARDING__TYPE__OTHER)
    return read_tiles(proto, sharding.whole_dims, partitions, tiling, tiles);
  if (proto->type != TD__OP_SHARDING__TYPE__MAXIMAL) return proto->type == TD__OP_SHARDING__TYPE__REPLICATED;
  if (proto->n_tile_assignment_devices != 1 || (size_t)proto->tile_assignment_devices[0] >= partitions) return false;
  for (size_t i = 0; i < partitions; i++) tiles[i] = i == (size_t)proto->tile_assignment_devices[0] ? 0 : -1;
  return true;
}

const ctl_tiling *ctl_read_tilings(td_arena *arena, const td_shape *shape, size_t count,
                                   const td_leaf_sharding *shardings, size_t partitions) {
  size_t leaf_count = 0;
  const td_shape **leaves = td_list_leaves(arena, shape, &leaf_count);
  if (!count || count != leaf_count) return NULL;
  ctl_tiling *tilings = TD_NEW(arena, ctl_tiling, count);
  for (size_t i = 0; i < count; i++) {
    if (!read_tiling(arena, leaves[i], shardings[i], partitions, &tilings[i])) return NULL;
  }
  return tilings;
}

// Fills in the axes of a copy from the whole to the piece, and returns where the piece begins in the whole, in bytes.
// The padding is left out. -1 if there is nothing else.
static int64_t locate(const ctl_tiling *tiling, size_t partition, const td_shape *whole, td_copy_axis *axes) {
  int64_t strides[TD_MAX_RANK], width = (int64_t)td_type_size(whole->type), tile = tiling->tiles[partition], start = 0,
                                step = width;
  td_shape_strides(whole, strides);
  for (size_t d = whole->rank; d--;) {
    int64_t size = tiling->piece.dims[d], cuts = tiling->cuts ? tiling->cuts[d] : 1, first = tile % cuts * size;
    if (first >= whole->dims[d]) return -1;
    *axes++ = (td_copy_axis){TD_MIN(size, whole->dims[d] - first), step, strides[d] * width};
    start += first * strides[d] * width;
    tile /= cuts;
    step *= size;
  }
  return start;
}

void ctl_cut_piece(const ctl_tiling *tiling, size_t partition, td_literal whole, void *piece) {
  td_copy_axis axes[TD_MAX_RANK];
  if (!td_shape_element_count(&tiling->piece)) return;
  int64_t start = locate(tiling, partition, &whole.shape, axes);
  if (start < 0) return;
  td_copy_strided(piece, (const char *)whole.leaves[0] + start, axes, whole.shape.rank, td_type_size(whole.shape.type));
}

void ctl_paste_piece(const ctl_tiling *tiling, size_t partition, const void *piece, void *whole) {
  td_copy_axis axes[TD_MAX_RANK];
  if (!td_shape_element_count(&tiling->piece) || tiling->tiles[partition] < 0) return;
  int64_t start = locate(tiling, partition, &tiling->whole, axes);
  if (start < 0) return;
  for (size_t d = 0; d < tiling->whole.rank; d++) axes[d] = (td_copy_axis){axes[d].size, axes[d].from, axes[d].to};
  td_copy_strided((char *)whole + start, piece, axes, tiling->whole.rank, td_type_size(tiling->whole.type));
}
