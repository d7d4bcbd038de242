// Which devices a collective joins. A device's rank is replica * partitions + partition.
#pragma once

#include "core/hlo/graph.h"

static inline size_t td_rank_count(td_device_counts counts) {
  return counts.replicas * counts.partitions;
}
// What replica-id or partition-id gives.
static inline uint32_t td_device_id(td_device_counts counts, td_opcode opcode, size_t rank) {
  return (uint32_t)(opcode == TD_OP_REPLICA_ID ? rank / counts.partitions : rank % counts.partitions);
}

// What the numbers in a collective's groups or pairs stand for.
typedef enum td_group_mode {
  TD_ACROSS_REPLICAS,    // Replicas, within each partition. It has no channel.
  TD_ACROSS_PARTITIONS,  // Partitions, within each replica. It has a channel, and neither gathers nor reduces.
  TD_ACROSS_BOTH,        // Replicas, each with all its partitions. It has a channel, and gathers or reduces.
  TD_ACROSS_RANKS,       // It has use_global_device_ids. XLA knows that only for ops that gather or reduce.
} td_group_mode;

td_group_mode td_group_mode_of(const td_instruction *collective);
// The numbers run from 0 to below this.
size_t td_group_id_count(td_device_counts counts, td_group_mode mode);

// In ranks. If the groups differ in size, that of the first.
size_t td_group_size(td_device_counts counts, const td_instruction *collective);

// The next two take a collective whose numbers have been verified.
// Lists of ranks, in the order in which the op gathers or reduces. Every rank is in one. A group of a
// collective-permute has the ranks that its pairs connect.
td_groups td_collective_groups(td_arena *arena, td_device_counts counts, const td_instruction *collective);
// For each rank, the rank whose operands it gets, or -1 for zeros. NULL unless it is a collective-permute or a
// collective-broadcast.
const int64_t *td_collective_sources(td_arena *arena, td_device_counts counts, const td_instruction *collective);
// The group that has the rank.
td_ints td_group_with(td_groups groups, size_t rank);

// Sets replica_ids and group_sizes.
void td_set_groups(td_arena *arena, td_attributes *attributes, td_groups groups);

// ---- The short forms of lists of devices ----

// Cuts `ids` into groups of `size`.
TD_MUST_USE td_status td_set_equal_groups(td_arena *arena, td_attributes *attributes, td_ints ids, int64_t size);

// An axis of a mesh, or with a `size` the part of it that follows parts whose sizes multiply to `size_before`.
typedef struct td_group_axis {
  int64_t axis, size_before, size;
} td_group_axis;
// Makes a group of the devices that differ only along `axes`. `devices` fill the mesh, or are empty to count from 0.
TD_MUST_USE td_status td_set_mesh_groups(td_arena *arena, td_attributes *attributes, td_ints sizes, td_ints devices,
                                         const td_group_axis *axes, size_t axis_count);
