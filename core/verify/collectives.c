// Shape rules of the collectives, and what they ask of the devices that a module runs on.
#include "core/hlo/collectives.h"
#include "core/verify/rules.h"
#include "core/verify/verify.h"

static td_status infer_device_id(td_inference *in) {
  static const td_shape u32_scalar = {.type = TD_U32};
  return td_result_is(in, &u32_scalar);
}

static td_status infer_like_operands(td_inference *in) {
  if (in->instruction->called_count) TD_TRY(td_check_reducer(in, in->instruction->called[0], 1));
  return in->operand_count > 1 ? td_infer_tuple(in) : td_result_is(in, td_operand(in, 0));
}

static const td_shape *result_for(const td_shape *result, size_t operand) {
  return operand < result->tuple_size ? &result->elements[operand] : result;
}

// The size of the groups may depend on the module, so a declared result says it here, and td_verify_collective checks.
static int64_t scale_of(const td_inference *in) {
  size_t dimension = (size_t)in->attributes->dimensions.items[0];
  for (size_t i = 0; in->declared && i < in->operand_count; i++) {
    const td_shape *result = result_for(in->declared, i);
    if (dimension >= result->rank) continue;
    int64_t before = td_operand(in, i)->dims[dimension], after = result->dims[dimension];
    if (before && after) return TD_MAX(before, after) / TD_MIN(before, after);
  }
  return in->attributes->group_sizes.count ? in->attributes->group_sizes.items[0] : 1;
}

static td_status check_divides(int64_t size, int64_t members) {
  TD_REQUIRE(size % members == 0, "a dimension of %" PRId64 " cannot be split among %" PRId64 " devices", size,
             members);
  return NULL;
}

static td_status infer_scaled(td_inference *in) {
  if (in->instruction->called_count) TD_TRY(td_check_reducer(in, in->instruction->called[0], 1));
  for (size_t i = 0; i < in->operand_count; i++) TD_TRY(td_check_one_dimension(in, td_operand(in, i)));
  int64_t scale = scale_of(in), dimension = in->attributes->dimensions.items[0];
  TD_TRY(td_check_range("the size of a group", scale, 1, TD_MAX_RANKS));
  bool gathers = in->instruction->opcode == TD_OP_ALL_GATHER;
  td_shape *results = TD_NEW(in->arena, td_shape, in->operand_count);
  for (size_t i = 0; i < in->operand_count; i++) {
    const td_shape *operand = td_operand(in, i);
    int64_t *dims = td_copy_dims(in, operand);
    if (!gathers) TD_TRY(check_divides(dims[dimension], scale));
    dims[dimension] = gathers ? dims[dimension] * scale : dims[dimension] / scale;
    TD_TRY(td_result_array(in, operand->type, (td_ints){operand->rank, dims}));
    results[i] = *in->result;
  }
  return in->operand_count > 1 ? td_result_tuple(in, in->operand_count, results) : NULL;
}

static td_status infer_all_to_all(td_inference *in) {
  if (in->attributes->dimensions.count) {
    TD_REQUIRE(in->operand_count == 1, "an all-to-all along a dimension takes one operand");
    TD_TRY(td_check_one_dimension(in, td_operand(in, 0)));
    return td_result_is(in, td_operand(in, 0));
  }
  for (size_t i = 1; i < in->operand_count; i++)
    TD_REQUIRE(td_shape_equal(td_operand(in, i), td_operand(in, 0)), "the operands must have one shape");
  return td_infer_tuple(in);
}

static td_status infer_ragged_all_to_all(td_inference *in) {
  const td_shape *input = td_operand(in, 0), *output = td_operand(in, 1);
  TD_REQUIRE(
      input->type == output->type && input->rank && input->rank == output->rank &&
          td_ints_equal((td_ints){input->rank - 1, input->dims + 1}, (td_ints){input->rank - 1, output->dims + 1}),
      "the input and the output must have rows of one shape");
  for (size_t i = 2; i < in->operand_count; i++) {
    TD_REQUIRE(td_type_is(td_operand(in, i)->type, TD_CLASS_INTEGER) && td_operand(in, i)->rank == 1,
               "operand %zu must be a list of integers", i);
  }
  TD_TRY(td_check_same_dims(in, 2, in->operand_count));
  return td_result_is(in, output);
}

const td_shape_rule td_collective_rules[TD_OPCODE_COUNT] = {
    [TD_OP_PARTITION_ID] = {infer_device_id},
    [TD_OP_REPLICA_ID] = {infer_device_id},
    [TD_OP_ALL_GATHER] = {infer_scaled},
    [TD_OP_ALL_REDUCE] = {infer_like_operands, .callees = 1},
    [TD_OP_ALL_TO_ALL] = {infer_all_to_all},
    [TD_OP_COLLECTIVE_BROADCAST] = {infer_like_operands},
    [TD_OP_COLLECTIVE_PERMUTE] = {infer_like_operands},
    [TD_OP_RAGGED_ALL_TO_ALL] = {infer_ragged_all_to_all},
    [TD_OP_REDUCE_SCATTER] = {infer_scaled, .callees = 1},
};

td_status td_verify_device_counts(td_device_counts counts) {
  TD_REQUIRE(counts.replicas && counts.partitions && counts.replicas <= TD_MAX_RANKS / counts.partitions,
             "a program cannot have %zu replicas of %zu partitions: it runs on 1 to %d devices", counts.replicas,
             counts.partitions, TD_MAX_RANKS);
  return NULL;
}

// Every `step`th number from `first` on.
static td_status check_ids(td_device_counts counts, td_group_mode mode, td_ints ids, size_t first, size_t step) {
  const char *noun = mode == TD_ACROSS_RANKS ? "device" : mode == TD_ACROSS_PARTITIONS ? "partition" : "replica";
  size_t count = td_group_id_count(counts, mode);
  bool is_named[TD_MAX_RANKS] = {0};
  for (size_t i = first; i < ids.count; i += step) {
    int64_t id = ids.items[i];
    TD_REQUIRE((uint64_t)id < count, "it names %s %" PRId64 ", but the program is for %zu %s%s", noun, id, count, noun,
               count == 1 ? "" : "s");
    TD_REQUIRE(!is_named[id], "it names %s %" PRId64 " twice", noun, id);
    is_named[id] = true;
  }
  return NULL;
}

static td_status check_groups(td_device_counts counts, const td_instruction *collective) {
  const td_attributes *attributes = collective->attributes;
  td_group_mode mode = td_group_mode_of(collective);
  TD_REQUIRE(attributes->source_target_pairs.count % 2 == 0, "a pair has a source and a target");
  for (size_t side = 0; side < 2; side++) TD_TRY(check_ids(counts, mode, attributes->source_target_pairs, side, 2));
  TD_TRY(check_ids(counts, mode, attributes->replica_ids, 0, 1));
  size_t members = 0, count = td_group_id_count(counts, mode);
  for (size_t i = 0; i < attributes->group_sizes.count; i++) {
    TD_TRY(td_check_range("the size of a group", attributes->group_sizes.items[i], 1, (int64_t)count));
    members += (size_t)attributes->group_sizes.items[i];
  }
  TD_REQUIRE(members == attributes->replica_ids.count, "the sizes of its groups do not add up to their members");
  TD_REQUIRE(!members || members == count || collective->opcode == TD_OP_COLLECTIVE_BROADCAST,
             "its groups have %zu members, but must have all %zu", members, count);
  return NULL;
}

static td_status check_group_size(const td_instruction *collective, int64_t members) {
  const td_ints along = collective->attributes->dimensions;
  const td_shape *first = collective->operands[0]->shape;
  if (collective->opcode == TD_OP_RAGGED_ALL_TO_ALL)
    return check_divides(collective->operands[2]->shape->dims[0], members);
  if (collective->opcode == TD_OP_ALL_TO_ALL) {
    TD_REQUIRE(along.count || collective->operand_count == (size_t)members,
               "it needs an operand for each of the %" PRId64 " devices of a group", members);
    return along.count ? check_divides(first->dims[along.items[0]], members) : NULL;
  }
  for (size_t i = 0; i < collective->operand_count; i++) {
    int64_t before = collective->operands[i]->shape->dims[along.items[0]];
    int64_t after = result_for(collective->shape, i)->dims[along.items[0]];
    TD_REQUIRE(collective->opcode == TD_OP_ALL_GATHER ? after == before * members : before == after * members,
               "a dimension cannot go from %" PRId64 " to %" PRId64 " in groups of %" PRId64, before, after, members);
  }
  return NULL;
}

td_status td_verify_collective(td_device_counts counts, const td_instruction *collective) {
  td_opcode opcode = collective->opcode;
  TD_TRY(check_groups(counts, collective));
  for (size_t i = 1; collective->called_count && td_rank_count(counts) > 1 && i < collective->operand_count; i++) {
    TD_REQUIRE(collective->operands[i]->shape->type == collective->operands[0]->shape->type,
               "the operands must have the reducer's type");
  }
  if (opcode == TD_OP_ALL_REDUCE || opcode == TD_OP_COLLECTIVE_BROADCAST || opcode == TD_OP_COLLECTIVE_PERMUTE)
    return NULL;
  td_ints sizes = collective->attributes->group_sizes;
  for (size_t i = 1; i < sizes.count; i++)
    TD_REQUIRE(sizes.items[i] == sizes.items[0], "its groups must have one size");
  return check_group_size(collective, (int64_t)td_group_size(counts, collective));
}
