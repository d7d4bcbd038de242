#include "core/hlo/collectives.h"

#include <inttypes.h>

#include "core/base/limits.h"
#include "core/hlo/sharding.h"

typedef TD_VECTOR(int64_t) int_vector;
typedef TD_VECTOR(td_ints) group_vector;

td_group_mode td_group_mode_of(const td_instruction *collective) {
  td_opcode opcode = collective->opcode;
  if (collective->attributes->use_global_device_ids) return TD_ACROSS_RANKS;
  if (collective->attributes->channel_id <= 0) return TD_ACROSS_REPLICAS;
  bool gathers_or_reduces = opcode == TD_OP_ALL_GATHER || opcode == TD_OP_ALL_REDUCE || opcode == TD_OP_REDUCE_SCATTER;
  return gathers_or_reduces ? TD_ACROSS_BOTH : TD_ACROSS_PARTITIONS;
}

size_t td_group_id_count(td_device_counts counts, td_group_mode mode) {
  return mode == TD_ACROSS_RANKS        ? td_rank_count(counts)
         : mode == TD_ACROSS_PARTITIONS ? counts.partitions
                                        : counts.replicas;
}

size_t td_group_size(td_device_counts counts, const td_instruction *collective) {
  td_group_mode mode = td_group_mode_of(collective);
  td_ints sizes = collective->attributes->group_sizes;
  size_t ids = sizes.count ? (size_t)sizes.items[0] : td_group_id_count(counts, mode);
  return mode == TD_ACROSS_BOTH ? ids * counts.partitions : ids;
}

// Adds the groups of ranks that one list of numbers stands for.
static void add_in_ranks(td_arena *arena, td_device_counts counts, td_group_mode mode, td_ints ids,
                         group_vector *groups) {
  int64_t partitions = (int64_t)counts.partitions;
  size_t ranks_per_id = mode == TD_ACROSS_BOTH ? counts.partitions : 1;
  size_t copies = td_rank_count(counts) / td_group_id_count(counts, mode) / ranks_per_id;
  int64_t id_stride = mode == TD_ACROSS_REPLICAS || mode == TD_ACROSS_BOTH ? partitions : 1;
  int64_t copy_stride = mode == TD_ACROSS_PARTITIONS ? partitions : 1;
  for (size_t copy = 0; copy < copies; copy++) {
    int64_t *ranks = TD_NEW(arena, int64_t, ids.count *ranks_per_id);
    for (size_t i = 0; i < ids.count * ranks_per_id; i++)
      ranks[i] = ids.items[i / ranks_per_id] * id_stride + (int64_t)copy * copy_stride + (int64_t)(i % ranks_per_id);
    TD_PUSH(arena, groups, (td_ints){ids.count * ranks_per_id, ranks});
  }
}

// The op's own groups or pairs, in ranks.
static group_vector stated_groups(td_arena *arena, td_device_counts counts, const td_instruction *collective) {
  const td_attributes *attributes = collective->attributes;
  td_group_mode mode = td_group_mode_of(collective);
  group_vector groups = {0};
  for (size_t i = 0; i < attributes->source_target_pairs.count; i += 2)
    add_in_ranks(arena, counts, mode, (td_ints){2, &attributes->source_target_pairs.items[i]}, &groups);
  for (size_t i = 0, first = 0; i < attributes->group_sizes.count; i++) {
    td_ints ids = {(size_t)attributes->group_sizes.items[i], &attributes->replica_ids.items[first]};
    add_in_ranks(arena, counts, mode, ids, &groups);
    first += ids.count;
  }
  if (!groups.count && collective->opcode != TD_OP_COLLECTIVE_PERMUTE)
    add_in_ranks(arena, counts, mode, td_ints_others(arena, td_group_id_count(counts, mode), (td_ints){0}), &groups);
  return groups;
}

const int64_t *td_collective_sources(td_arena *arena, td_device_counts counts, const td_instruction *collective) {
  bool is_permute = collective->opcode == TD_OP_COLLECTIVE_PERMUTE;
  if (!is_permute && collective->opcode != TD_OP_COLLECTIVE_BROADCAST) return NULL;
  int64_t *sources = TD_NEW(arena, int64_t, td_rank_count(counts));
  for (size_t rank = 0; rank < td_rank_count(counts); rank++) sources[rank] = -1;
  group_vector groups = stated_groups(arena, counts, collective);
  for (size_t g = 0; g < groups.count; g++) {
    const int64_t *ranks = groups.items[g].items;
    for (size_t i = is_permute; i < groups.items[g].count; i++) sources[ranks[i]] = ranks[0];
  }
  return sources;
}

static size_t leader_of(size_t *leaders, size_t rank) {
  while (leaders[rank] != rank) rank = leaders[rank] = leaders[leaders[rank]];
  return rank;
}

static group_vector connected_ranks(td_arena *arena, size_t rank_count, const int64_t *sources) {
  size_t *leaders = TD_NEW(arena, size_t, rank_count);
  for (size_t rank = 0; rank < rank_count; rank++) leaders[rank] = rank;
  for (size_t rank = 0; rank < rank_count; rank++) {
    if (sources[rank] < 0) continue;
    size_t own = leader_of(leaders, rank), other = leader_of(leaders, (size_t)sources[rank]);
    leaders[TD_MAX(own, other)] = TD_MIN(own, other);
  }
  int_vector *members = TD_NEW(arena, int_vector, rank_count);
  for (size_t rank = 0; rank < rank_count; rank++) {
    int_vector *list = &members[leader_of(leaders, rank)];
    TD_PUSH(arena, list, (int64_t)rank);
  }
  group_vector groups = {0};
  for (size_t rank = 0; rank < rank_count; rank++) {
    if (members[rank].count) TD_PUSH(arena, &groups, (td_ints){members[rank].count, members[rank].items});
  }
  return groups;
}

td_groups td_collective_groups(td_arena *arena, td_device_counts counts, const td_instruction *collective) {
  const int64_t *sources = td_collective_sources(arena, counts, collective);
  group_vector groups =
      sources ? connected_ranks(arena, td_rank_count(counts), sources) : stated_groups(arena, counts, collective);
  return (td_groups){groups.count, groups.items};
}

td_ints td_group_with(td_groups groups, size_t rank) {
  const td_ints *group = groups.items;
  while (!td_ints_contain(*group, (int64_t)rank)) group++;
  return *group;
}

void td_set_groups(td_arena *arena, td_attributes *attributes, td_groups groups) {
  int_vector ids = {0}, sizes = {0};
  for (size_t g = 0; g < groups.count; g++) {
    TD_PUSH(arena, &sizes, (int64_t)groups.items[g].count);
    for (size_t i = 0; i < groups.items[g].count; i++) TD_PUSH(arena, &ids, groups.items[g].items[i]);
  }
  attributes->replica_ids = (td_ints){ids.count, ids.items};
  attributes->group_sizes = (td_ints){sizes.count, sizes.items};
}

td_status td_set_equal_groups(td_arena *arena, td_attributes *attributes, td_ints ids, int64_t size) {
  TD_REQUIRE(size >= 1 && ids.count % (uint64_t)size == 0, "%zu devices do not make groups of %" PRId64, ids.count,
             size);
  size_t count = ids.count / (size_t)size;
  int64_t *sizes = TD_NEW(arena, int64_t, count);
  for (size_t i = 0; i < count; i++) sizes[i] = size;
  attributes->replica_ids = ids;
  attributes->group_sizes = (td_ints){count, sizes};
  return NULL;
}

td_status td_set_mesh_groups(td_arena *arena, td_attributes *attributes, td_ints sizes, td_ints devices,
                             const td_group_axis *axes, size_t axis_count) {
  td_mesh mesh = {sizes, devices};
  TD_TRY(td_mesh_check(mesh));
  TD_REQUIRE(axis_count <= TD_MAX_RANK, "the groups name %zu axes", axis_count);
  td_axis parts[TD_MAX_RANK];
  for (size_t i = 0; i < axis_count; i++) {
    TD_TRY(td_mesh_axis(mesh, axes[i].axis, axes[i].size_before, axes[i].size, &parts[i]));
    for (size_t k = 0; k < i; k++)
      TD_REQUIRE(td_axes_are_independent(parts[k], parts[i]), "the groups name an axis twice");
  }
  td_axes along = {axis_count, parts};
  int64_t count = td_mesh_size(mesh), size = td_axes_size(along), *ids = TD_NEW(arena, int64_t, (size_t)count);
  // The nth device with some coordinate along the axes belongs to the nth group.
  int64_t *seen = TD_NEW(arena, int64_t, (size_t)size);
  for (int64_t position = 0; position < count; position++) {
    int64_t member = td_axes_coordinate(along, position);
    ids[seen[member]++ * size + member] = devices.count ? devices.items[position] : position;
  }
  return td_set_equal_groups(arena, attributes, (td_ints){(size_t)count, ids}, size);
}
