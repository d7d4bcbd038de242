// An exchange moves contiguous pieces, so a collective along an inner dimension gets a transpose. That is fused into
// the op before or after it.
#include "compiler/collectives/collectives.h"
#include "compiler/collectives/team.h"

static bool is_device_sum(const td_team *team, td_type type) {
  const td_target *target = team->r->pass->context;
  bool is_half = type == TD_F16 || type == TD_BF16;
  bool is_wide = td_type_is(type, TD_CLASS_REAL_NUMBER) && td_type_of(type)->bits >= 32;
  return (is_wide || (is_half && target->kind == TD_TARGET_CUDA)) &&
         td_is_sum(team->r->arena, team->collective->called[0]);
}

static size_t dimension_of(const td_team *team) {
  return (size_t)team->collective->attributes->dimensions.items[0];
}

static hlo_value all_gather(const td_team *team, hlo_value x) {
  if (!dimension_of(team)) return td_emit_exchange(team, TD_OP_ALL_GATHER, x);
  return td_emit_joined(team->r, td_emit_stacked(team, x), dimension_of(team));
}

static hlo_value all_to_all(const td_team *team, hlo_value x) {
  hlo_value pieces = td_emit_exchange(team, TD_OP_ALL_TO_ALL, td_emit_cut(team, x, dimension_of(team)));
  return td_emit_joined(team->r, pieces, dimension_of(team));
}

static hlo_value all_to_all_of_arrays(const td_team *team) {
  td_rewriter *r = team->r;
  size_t count = team->collective->operand_count;
  hlo_value *arrays = TD_COPY(r->arena, hlo_value, team->collective->operands, count);
  if (!td_count_of(arrays[0])) return td_emit_tuple(r, count, arrays);
  td_ints dims = td_ints_join(r->arena, TD_INTS(1), td_dims_of(arrays[0]));
  for (size_t i = 0; i < count; i++) arrays[i] = td_emit_reshape(r, arrays[i], dims);
  hlo_value stack = td_emit_exchange(team, TD_OP_ALL_TO_ALL, td_emit_concatenate(r, 0, count, arrays));
  for (size_t i = 0; i < count; i++) arrays[i] = td_emit_layer(r, stack, (int64_t)i);
  return td_emit_tuple(r, count, arrays);
}

static hlo_value from_source(const td_team *team, hlo_value x) {
  td_rewriter *r = team->r;
  td_device_counts counts = r->computation->module->counts;
  const int64_t *sources = td_collective_sources(r->arena, counts, team->collective);
  size_t without_source = 0, own_source = 0;
  for (size_t rank = 0; rank < td_rank_count(counts); rank++) {
    without_source += sources[rank] < 0;
    own_source += sources[rank] == (int64_t)rank;
  }
  if (without_source == td_rank_count(counts)) return td_emit_zeros(r, x->shape->type, td_dims_of(x));
  if (own_source == td_rank_count(counts)) return x;
  td_instruction single = *team->collective;
  single.shape = x->shape;
  single.operand_count = 1;
  return td_emit_copy(r, &single, &x);
}

static hlo_value lower_array(const td_team *team, hlo_value x, const td_shape *result) {
  td_opcode opcode = team->collective->opcode;
  if (!td_count_of(x)) return td_emit_zeros(team->r, result->type, td_shape_dims(result));
  if (opcode == TD_OP_COLLECTIVE_BROADCAST || opcode == TD_OP_COLLECTIVE_PERMUTE) return from_source(team, x);
  if (team->size == 1) return x;
  switch (opcode) {
  case TD_OP_ALL_GATHER: return all_gather(team, x);
  case TD_OP_ALL_TO_ALL: return all_to_all(team, x);
  case TD_OP_ALL_REDUCE: return td_lower_all_reduce(team, x, is_device_sum(team, result->type));
  default: return td_lower_reduce_scatter(team, x, is_device_sum(team, result->type));
  }
}

static hlo_value lower_collective(td_rewriter *r, const td_instruction *collective) {
  td_team team = td_team_of(r, collective);
  if (collective->opcode == TD_OP_RAGGED_ALL_TO_ALL) return td_lower_ragged_all_to_all(&team);
  if (collective->shape->type != TD_TUPLE) return lower_array(&team, collective->operands[0], collective->shape);
  if (collective->opcode == TD_OP_ALL_TO_ALL) return all_to_all_of_arrays(&team);
  hlo_value *results = TD_NEW(r->arena, hlo_value, collective->operand_count);
  for (size_t i = 0; i < collective->operand_count; i++)
    results[i] = lower_array(&team, collective->operands[i], &collective->shape->elements[i]);
  return td_emit_tuple(r, collective->operand_count, results);
}

static hlo_value lower(td_rewriter *r, td_instruction *instruction) {
  if (!td_op_is(instruction->opcode, TD_IS_RANKED)) return NULL;
  // The collectives that this rule emits are lowered already.
  if (td_op_is(instruction->opcode, TD_IS_COLLECTIVE)) return r->depth ? NULL : lower_collective(r, instruction);
  td_device_counts counts = r->computation->module->counts;
  size_t count = instruction->opcode == TD_OP_REPLICA_ID ? counts.replicas : counts.partitions;
  return count == 1 ? td_emit_bits(r, TD_U32, 0) : NULL;
}

td_status td_lower_collectives(td_module *module, const td_target *target) {
  return td_rewrite_module(module, lower, (void *)target);
}
