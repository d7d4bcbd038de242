#include "compiler/kernel/cost.h"

#include <math.h>

static bool converts(const kir_node *node) {
  return node->kind == KIR_APPLY && node->opcode == TD_OP_CONVERT;
}

int kir_op_count(const kir_node *node) {
  if (converts(node)) return td_conversion_instructions(node->operands[0]->type, node->type);
  return node->kind == KIR_APPLY ? td_op_instructions(node->opcode, node->type) : node->kind == KIR_LOAD;
}

size_t kir_stage_size(const kir_stage *stage) {
  size_t size = 0;
  for (size_t i = 0; i < stage->live.count; i++)
    size += converts(stage->live.items[i]) ? (size_t)kir_op_count(stage->live.items[i]) : 1;
  return size;
}

double kir_scalar_op_count(const kir_stage *stage) {
  if (stage->sort || kir_loops_of_kind(stage, KIR_PART)) return INFINITY;
  double ops = 0;
  for (size_t i = 0; i < stage->live.count; i++)
    ops += kir_op_count(stage->live.items[i]) * kir_trip_count(stage, stage->live.items[i]->loops);
  return TD_MAX(ops, kir_trip_count(stage, UINT64_MAX));
}

// For one element. Most of what a stage touches comes from beyond the core's own cache.
static double access_cost(const td_target *target, td_type type) {
  return (double)td_type_size(type) * td_traffic_cost(target, (double)td_cached_bytes(target) * 1.5);
}

static double node_cost(const td_target *target, const kir_node *node) {
  const double gathering = 0.5;
  if (node->kind == KIR_LOAD) {
    size_t last = node->stage->loop_count ? node->stage->loop_count - 1 : 0;
    return kir_is_linear(node->operands[0], last) ? access_cost(target, node->type) : gathering;
  }
  if (node->kind == KIR_APPLY && !converts(node)) return td_op_cost(target, node->opcode, node->type);
  return (node->kind == KIR_IN_RANGE ? 1 : kir_op_count(node)) * td_instruction_cost(target);
}

// For one element. A merge works in scalars, and each step waits for the one before.
static double sort_cost(const td_target *target, const kir_stage *stage) {
  double each_move = stage->sort->key ? 1.25 : 3, slowdown = stage->sort->key ? 1 : target->vector_bytes / 4.0;
  for (size_t i = 0; i < stage->live.count; i++) each_move += node_cost(target, stage->live.items[i]) * slowdown;
  return each_move * kir_sort_move_count(stage);
}

// Work that must be done in order uses no vectors, except along the rows that a scatter updates.
static double slowdown_by_order(const kir_stage *stage) {
  const double in_scalars = 8, each_row = 32;
  if (stage->accumulators.count && !kir_is_reorderable(stage)) return in_scalars;
  if (!stage->is_ordered) return 1;
  size_t last = stage->loop_count - 1;
  bool has_rows =
      stage->loop_count > 1 && kir_factor(stage->stores.items[0].index, last) == (int64_t)stage->stores.count;
  return has_rows ? TD_MIN(1 + each_row / (double)stage->loops[last].extent, in_scalars) : in_scalars;
}

double kir_stage_cost(const td_target *target, const kir_stage *stage) {
  uint64_t reduction = kir_loops_of_kind(stage, KIR_REDUCTION);
  double points = kir_trip_count(stage, ~reduction), steps = kir_trip_count(stage, reduction);
  if (stage->sort) return points * (double)stage->loops[stage->loop_count - 1].extent * sort_cost(target, stage);
  double each_point = 0;
  for (size_t i = 0; i < stage->stores.count; i++)
    each_point += 4.0 / 3 * access_cost(target, stage->stores.items[i].value->type);
  double each_step = td_instruction_cost(target) + (stage->is_scan ? each_point : 0);
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->loops) *(node->loops & (reduction | KIR_EACH_TIME) ? &each_step : &each_point) += node_cost(target, node);
  }
  if (kir_is_matrix_product(stage)) each_step = td_product_cost(target, stage->accumulators.items[0].term->type);
  return points * (each_point + steps * each_step) * slowdown_by_order(stage);
}
