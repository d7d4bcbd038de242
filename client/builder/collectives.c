// Collectives, and the numbers of a device.
#include "client/builder/builder.h"

td_op *td_op_replica_id(td_program_builder *builder) {
  return TD_ADD_OP(REPLICA_ID, .builder = builder);
}

td_op *td_op_partition_id(td_program_builder *builder) {
  return TD_ADD_OP(PARTITION_ID, .builder = builder);
}

// Without groups, these are over the replicas of each partition.
static td_op *all_gather(td_op *x, int64_t dimension, const td_groups *groups) {
  return TD_ADD_OP(ALL_GATHER, {TD_OPS(x)}, .groups = groups, .attributes.dimensions = TD_INTS(dimension));
}

static td_op *all_to_all(td_op *x, int64_t dimension, const td_groups *groups) {
  return TD_ADD_OP(ALL_TO_ALL, {TD_OPS(x)}, .groups = groups, .attributes.dimensions = TD_INTS(dimension));
}

static td_op *reduce_scatter(td_op *x, td_subroutine *combine, int64_t dimension, const td_groups *groups) {
  return TD_ADD_OP(REDUCE_SCATTER, {TD_OPS(x)}, TD_CALLING(combine), .groups = groups,
                   .attributes.dimensions = TD_INTS(dimension));
}

td_op *td_op_all_gather(td_op *x, int64_t dimension) {
  return all_gather(x, dimension, NULL);
}

td_op *td_op_all_gather_among(td_op *x, int64_t dimension, td_groups groups) {
  return all_gather(x, dimension, &groups);
}

td_op *td_op_all_to_all(td_op *x, int64_t dimension) {
  return all_to_all(x, dimension, NULL);
}

td_op *td_op_all_to_all_among(td_op *x, int64_t dimension, td_groups groups) {
  return all_to_all(x, dimension, &groups);
}

td_op *td_op_all_reduce(td_op *x, td_subroutine *combine) {
  return TD_ADD_OP(ALL_REDUCE, {TD_OPS(x)}, TD_CALLING(combine));
}

td_op *td_op_all_reduce_among(td_op *x, td_subroutine *combine, td_groups groups) {
  return TD_ADD_OP(ALL_REDUCE, {TD_OPS(x)}, TD_CALLING(combine), .groups = &groups);
}

td_op *td_op_reduce_scatter(td_op *x, td_subroutine *combine, int64_t dimension) {
  return reduce_scatter(x, combine, dimension, NULL);
}

td_op *td_op_reduce_scatter_among(td_op *x, td_subroutine *combine, int64_t dimension, td_groups groups) {
  return reduce_scatter(x, combine, dimension, &groups);
}

td_op *td_op_collective_broadcast_among(td_op *x, td_groups groups) {
  return TD_ADD_OP(COLLECTIVE_BROADCAST, {TD_OPS(x)}, .groups = &groups);
}

td_op *td_op_collective_permute(td_op *x) {
  return TD_ADD_OP(COLLECTIVE_PERMUTE, {TD_OPS(x)}, .attributes.source_target_pairs = TD_INTS(0, 0));
}

td_op *td_op_collective_permute_among(td_op *x, td_ints pairs) {
  return TD_ADD_OP(COLLECTIVE_PERMUTE, {TD_OPS(x)}, .groups = &(td_groups){0}, .attributes.source_target_pairs = pairs);
}

td_op *td_op_ragged_all_to_all_among(td_op *input, td_op *output, td_op *input_offsets, td_op *send_sizes,
                                     td_op *output_offsets, td_op *receive_sizes, td_groups groups) {
  return TD_ADD_OP(RAGGED_ALL_TO_ALL, {TD_OPS(input, output, input_offsets, send_sizes, output_offsets, receive_sizes)},
                   .groups = &groups);
}
