// Manual regions: what crosses their edges, and along which axes each array is manual.
#include "compiler/partition/program.h"
#include "core/hlo/custom_calls.h"

// ---- Edges ----

static td_axes manual_axes(td_arena *arena, const td_sharding *inside, td_axes axes) {
  TD_VECTOR(td_axis) found = {0};
  for (size_t i = 0; i < axes.count; i++) {
    if (td_sharding_is_manual(inside, axes.items[i])) TD_PUSH(arena, &found, axes.items[i]);
  }
  return (td_axes){found.count, found.items};
}

// A region on a mesh that does not fit the grid has its arrays whole along its free axes.
static spmd_stated without_free_axes(td_rewriter *r, const spmd_grid *grid, const td_sharding *outside,
                                     const td_sharding *inside, size_t rank) {
  if (inside->kind != TD_ALL_MANUAL && outside->mesh.sizes.count &&
      !td_ints_equal(inside->mesh.devices, outside->mesh.devices))
    td_rewrite_fail(r, td_error(TD_UNIMPLEMENTED, "both sides of a manual region must list their devices alike"));
  td_sharding *kept = TD_COPY(r->arena, td_sharding, outside, 1);
  td_axes *dims = TD_NEW(r->arena, td_axes, outside->rank);
  for (size_t d = 0; d < outside->rank; d++) dims[d] = manual_axes(r->arena, inside, outside->dims[d]);
  kept->dims = dims;
  kept->unreduced = manual_axes(r->arena, inside, outside->unreduced);
  return spmd_translate(r->arena, grid, kept, rank);
}

const spmd_edge *spmd_find_edge(td_rewriter *r, const spmd_grid *grid, spmd_set around) {
  static const td_sharding unstated;
  const td_instruction *x = r->origin;
  bool enters = td_custom_call_has(x->attributes, TD_ENTERS_MANUAL);
  const td_instruction *outer = enters ? x->operands[0] : x, *inner = enters ? x : x->operands[0];
  size_t rank = x->shape->rank;
  const td_sharding *outer_sharding = outer->shardings ? outer->shardings : &unstated;
  spmd_stated outside = spmd_translate(r->arena, grid, outer_sharding, rank);
  spmd_stated inside = spmd_translate(r->arena, grid, inner->shardings ? inner->shardings : &unstated, rank);
  spmd_set own = inside.manual & ~around & ~outside.manual;
  if (outside.holders || inside.holders) {
    outside = without_free_axes(r, grid, outer_sharding, inside.source, rank);
    own = grid->all & ~around;
  }
  spmd_edge edge = {outside.tiling, spmd_replicated(r->arena, rank), 0, outside.holders};
  edge.outside.partial &= ~around;
  edge.inside.partial = edge.outside.partial & ~own;
  edge.inside.combiner = edge.outside.combiner;
  for (size_t d = 0; d < rank; d++) {
    spmd_split stated = spmd_without(outside.tiling.dims[d], around);
    spmd_split manual = spmd_without(stated, ~own);
    bool is_open = spmd_is_prefix(manual, stated);
    edge.outside.dims[d] = is_open ? manual : stated;
    edge.inside.dims[d] = spmd_without(edge.outside.dims[d], own);
    edge.open |= (uint64_t)(is_open && !edge.holders) << d;
    if (outer->shape->dims[d] != inner->shape->dims[d] * spmd_pieces(grid, manual) ||
        outer->shape->dims[d] % spmd_pieces(grid, edge.outside.dims[d])) {
      td_rewrite_fail(r, td_error(TD_UNIMPLEMENTED,
                                  "its axes must divide dimension %zu evenly, must not be manual already, and in a "
                                  "nested region must be on a mesh that is ordered like the program's others",
                                  d));
    }
  }
  return TD_COPY(r->arena, spmd_edge, &edge, 1);
}

// ---- What is manual ----

// In XLA's form of a region, only its edges need be marked.
static bool widen(spmd_set *set, spmd_set more) {
  bool grows = more & ~*set;
  *set |= more;
  return grows;
}

static bool differs_by_partition(const td_instruction *x) {
  return x->opcode == TD_OP_PARTITION_ID || (td_op_is(x->opcode, TD_IS_COLLECTIVE) && x->attributes->channel_id);
}

static bool spread_through(const spmd_grid *grid, spmd_region *region, spmd_set around);

// Devices that may take different paths cannot exchange anything on them.
static bool spread_through_control(const spmd_grid *grid, spmd_node *node) {
  const td_instruction *x = node->instruction;
  if (x->opcode == TD_OP_OPT_BARRIER) return false;
  const spmd_value *selector = x->opcode == TD_OP_WHILE ? node->regions[0].results.items[0] : node->tensors.items[0];
  bool grows = widen(&node->manual, selector->wish->manual);
  for (size_t k = 0; k < x->called_count; k++) grows |= spread_through(grid, &node->regions[k], node->manual);
  for (size_t i = 0; i < spmd_result_count(node); i++)
    grows |= widen(&spmd_result(node, i)->wish->manual, node->manual);
  return grows;
}

static bool spread_through(const spmd_grid *grid, spmd_region *region, spmd_set around) {
  bool grows = false;
  for (size_t i = 0; i < region->parameters.count; i++)
    grows |= widen(&region->parameters.items[i]->wish->manual, around);
  for (size_t n = 0; n < region->nodes.count; n++) {
    spmd_node *node = region->nodes.items[n];
    node->manual |= around;
    if (node->kind == SPMD_CONTROL) {
      grows |= spread_through_control(grid, node);
      continue;
    }
    for (size_t i = 0; node->kind != SPMD_LEAVE && i < node->tensors.count; i++) {
      // A token carries no value, so it can leave a region.
      const spmd_value *tensor = node->tensors.items[i];
      if (td_shape_is_array(tensor->shape)) node->manual |= tensor->wish->manual;
    }
    if (node->kind == SPMD_OP && differs_by_partition(node->instruction) &&
        (!node->manual || node->instruction->opcode == TD_OP_PARTITION_ID))
      node->manual = grid->all;
    for (size_t i = 0; i < spmd_result_count(node); i++)
      grows |= widen(&spmd_result(node, i)->wish->manual, node->manual);
  }
  return grows;
}

static void drop_manual_splits(const spmd_value *value) {
  spmd_wish *wish = value->wish;
  for (size_t d = 0; d < value->shape->rank; d++)
    wish->tiling.dims[d] = spmd_without(wish->tiling.dims[d], wish->manual);
  wish->tiling.partial &= ~wish->manual;
}

void spmd_find_manual_axes(spmd_program *program) {
  while (spread_through(&program->grid, &program->entry, 0)) continue;
  for (size_t n = 0; n < program->nodes.count; n++) {
    const spmd_values *tensors = &program->nodes.items[n]->tensors;
    for (size_t i = 0; i < tensors->count; i++) drop_manual_splits(tensors->items[i]);
  }
}
