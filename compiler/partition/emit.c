#include "compiler/partition/emit.h"

#include "compiler/partition/choose.h"
#include "compiler/partition/feeds.h"
#include "compiler/partition/reshard.h"
#include "compiler/partition/values.h"

static void emit_nodes(spmd_emitter *e, const spmd_region *region);

// ---- Ops ----

// Reducing at once frees the partial results early. A user that can take them as they are leaves it unused.
static void settle(spmd_emitter *e, spmd_value *value, spmd_tiling made, hlo_value local) {
  spmd_tiling wished = spmd_wished_tiling(e, value, false);
  spmd_set kept = made.combiner == wished.combiner ? made.partial & wished.partial : 0;
  bool is_widened = local->shape->type != value->shape->type;
  if (!is_widened) spmd_define(e, value, made, local);
  if (kept == made.partial && !is_widened) return;
  // The axes that it has stay, as a user may want them.
  spmd_set used = spmd_axes_of(made.dims, value->shape->rank) | kept;
  for (size_t d = 0; d < value->shape->rank; d++) {
    spmd_split *split = &wished.dims[d];
    size_t count = made.dims[d].count;
    while (count < split->count && !spmd_has(used, split->axes[count])) count++;
    *split = spmd_is_prefix(made.dims[d], *split) ? spmd_part(*split, 0, count) : made.dims[d];
  }
  wished = (spmd_tiling){wished.dims, kept, made.combiner};
  local = spmd_emit_reshard(e, value->shape, local, made, wished);
  spmd_define(e, value, wished, td_emit_convert(&e->r, local, value->shape->type));
}

static void emit_op(spmd_emitter *e, const spmd_node *node) {
  size_t count = spmd_result_count(node);
  if (!count || spmd_is_made_on_demand(spmd_result(node, 0))) return;
  hlo_value *results = TD_NEW(e->r.arena, hlo_value, count);
  spmd_step step = spmd_choose_step(e, node);
  bool is_empty = !td_op_is(node->instruction->opcode, TD_IS_EFFECT);
  for (size_t i = 0; i < count; i++)
    is_empty &= td_shape_is_array(spmd_result(node, i)->shape) && !td_shape_element_count(spmd_result(node, i)->shape);
  if (!is_empty) spmd_run_step(&step, results);
  for (size_t i = 0; i < count; i++) {
    spmd_value *result = spmd_result(node, i);
    size_t tensor = node->operand_count + i;
    if (is_empty) results[i] = td_emit_zeros(&e->r, result->shape->type, spmd_local_dims(&step, tensor));
    settle(e, result, step.tilings[tensor], results[i]);
  }
}

static void emit_constraint(spmd_emitter *e, const spmd_node *node) {
  spmd_tiling tiling = spmd_wished_tiling(e, spmd_result(node, 0), false);
  spmd_define(e, spmd_result(node, 0), tiling, spmd_fetch(e, node->tensors.items[0], tiling));
}

// Nothing moves at the edge itself, unless the region's mesh does not fit the grid.
static void emit_edge(spmd_emitter *e, const spmd_node *node) {
  bool enters = node->kind == SPMD_ENTER;
  const spmd_edge *edge = node->edge;
  const spmd_value *inner = node->tensors.items[enters];
  size_t rank = inner->shape->rank;
  spmd_tiling outside = edge->outside, inside = edge->inside, wished = spmd_wished_tiling(e, inner, true);
  outside.dims = TD_COPY(e->r.arena, spmd_split, outside.dims, rank);
  inside.dims = TD_COPY(e->r.arena, spmd_split, inside.dims, rank);
  spmd_set used = spmd_axes_of(outside.dims, rank) | outside.partial;
  for (size_t d = 0; d < rank; d++) {
    if (!(edge->open >> d & 1) || spmd_set_of(wished.dims[d]) & used) continue;
    inside.dims[d] = wished.dims[d];
    outside.dims[d] = spmd_join(outside.dims[d], wished.dims[d]);
  }
  hlo_value local = spmd_fetch(e, node->tensors.items[0], enters ? outside : inside);
  local = (enters ? spmd_emit_to_holders : spmd_emit_from_holders)(e, local, outside, edge->holders);
  spmd_define(e, spmd_result(node, 0), enters ? inside : outside, local);
}

// ---- Control flow ----

// A tuple of the values, each split as its counterpart wishes.
static hlo_value pack_for(spmd_emitter *e, size_t count, spmd_value *const *values, spmd_value *const *counterparts) {
  hlo_value *leaves = TD_NEW(e->r.arena, hlo_value, count);
  for (size_t i = 0; i < count; i++)
    leaves[i] = spmd_fetch(e, values[i], spmd_wished_tiling(e, counterparts[i], false));
  return td_emit_tuple(&e->r, count, leaves);
}

static void unpack_into(spmd_emitter *e, hlo_value tuple, spmd_value *const *values) {
  for (size_t i = 0; i < tuple->shape->tuple_size; i++)
    spmd_define(e, values[i], spmd_wished_tiling(e, values[i], false), td_emit_element(&e->r, tuple, i));
}

// Without `results`, it gives its one scalar.
static td_computation *emit_region(const spmd_emitter *outer, const spmd_region *region, const td_shape *given,
                                   spmd_value *const *results) {
  spmd_emitter e = spmd_emit_callee(outer, region->name);
  unpack_into(&e, td_emit_parameter(&e.r, given), region->parameters.items);
  emit_nodes(&e, region);
  e.r.computation->root = results ? pack_for(&e, region->results.count, region->results.items, results)
                                  : spmd_fetch(&e, region->results.items[0], spmd_replicated(e.r.arena, 0));
  return e.r.computation;
}

static void emit_control(spmd_emitter *e, const spmd_node *node) {
  static spmd_value *const nothing[1];
  const td_instruction *x = node->instruction;
  spmd_value *const *given = node->tensors.count ? node->tensors.items : nothing, *const *results =
                                                                                      given + node->operand_count;
  td_instruction op = {x->opcode, .operand_count = x->operand_count, .called_count = x->called_count, .name = x->name};
  op.operands = TD_NEW(e->r.arena, hlo_value, x->operand_count);
  op.called = TD_NEW(e->r.arena, td_computation *, x->called_count);
  bool branches = x->opcode == TD_OP_CONDITIONAL;
  op.operands[0] = branches ? spmd_fetch(e, *given++, spmd_replicated(e->r.arena, 0))
                            : pack_for(e, node->operand_count, given, results);
  for (size_t k = 0; k < x->called_count; k++) {
    const spmd_region *region = &node->regions[k];
    if (branches) {
      op.operands[k + 1] = pack_for(e, region->parameters.count, given, region->parameters.items);
      given += region->parameters.count;
    }
    op.called[k] = emit_region(e, region, op.operands[branches ? k + 1 : 0]->shape, branches || k ? results : NULL);
  }
  unpack_into(e, td_emit(&e->r, op), results);
}

static void emit_nodes(spmd_emitter *e, const spmd_region *region) {
  static void (*const emitters[])(spmd_emitter *, const spmd_node *) = {
      [SPMD_OP] = emit_op,      [SPMD_CONSTRAINT] = emit_constraint, [SPMD_ENTER] = emit_edge,
      [SPMD_LEAVE] = emit_edge, [SPMD_CONTROL] = emit_control,       [SPMD_FEED] = spmd_emit_feed};
  for (size_t n = 0; n < region->nodes.count; n++) {
    const spmd_node *node = region->nodes.items[n];
    e->r.origin = node->instruction;
    if (node->kind != SPMD_LINK) emitters[node->kind](e, node);
  }
}

// ---- The entry ----

// A client can only be given even pieces along whole axes of its mesh.
static void choose_tiling(spmd_emitter *e, spmd_port *port) {
  size_t rank = port->value->shape->rank;
  spmd_tiling wished = spmd_wished_tiling(e, port->value, true);
  port->tiling = port->stated.tiling;
  port->tiling.dims = TD_COPY(e->r.arena, spmd_split, port->tiling.dims, rank);
  if (!td_shape_is_array(port->value->shape)) port->tiling.partial = 0;
  for (size_t d = 0; d < rank && !port->stated.holders; d++) {
    spmd_split whole = spmd_whole_axes(e->grid, port->value->wish->firsts, wished.dims[d]);
    if (port->stated.open >> d & 1 && spmd_is_prefix(port->tiling.dims[d], whole)) port->tiling.dims[d] = whole;
  }
}

static const td_shape *local_form(spmd_emitter *e, const td_shape *whole, spmd_port **next) {
  if (whole->type != TD_TUPLE) {
    choose_tiling(e, *next);
    return spmd_local_shape(e->r.arena, e->grid, whole, (*next)++->tiling);
  }
  const td_shape **elements = TD_NEW(e->r.arena, const td_shape *, whole->tuple_size);
  for (size_t i = 0; i < whole->tuple_size; i++) elements[i] = local_form(e, &whole->elements[i], next);
  return td_tuple_shape(e->r.arena, whole->tuple_size, elements);
}

static void emit_parameters(spmd_emitter *e, const spmd_program *program) {
  const td_instructions *parameters = &program->module->entry->parameters;
  hlo_value *leaves = TD_NEW(e->r.arena, hlo_value, program->parameters.count);
  spmd_port *port = program->parameters.items;
  for (size_t i = 0, next = 0; i < parameters->count; i++) {
    e->r.origin = parameters->items[i];
    hlo_value parameter = td_emit_parameter(&e->r, local_form(e, e->r.origin->shape, &port));
    parameter->name = e->r.origin->name;
    spmd_emit_unpack(&e->r, parameter, leaves, &next);
  }
  for (size_t i = 0; i < program->parameters.count; i++) {
    port = &program->parameters.items[i];
    const td_sharding *stated = port->stated.source;
    hlo_value local = spmd_emit_from_holders(e, leaves[i], port->tiling, port->stated.holders);
    if (stated->kind == TD_ON_ONE_DEVICE)
      local = spmd_emit_copy_from(e, local, spmd_split_of(e->grid->all), spmd_position_of(e->grid, stated->device));
    spmd_define(e, port->value, port->tiling, local);
  }
}

static void emit_result(spmd_emitter *e, const spmd_program *program) {
  e->r.origin = program->module->entry->root;
  const td_shape *form = local_form(e, e->r.origin->shape, &(spmd_port *){program->results.items});
  hlo_value *leaves = TD_NEW(e->r.arena, hlo_value, program->results.count);
  for (size_t i = 0; i < program->results.count; i++) {
    const spmd_port *port = &program->results.items[i];
    leaves[i] = spmd_emit_to_holders(e, spmd_fetch(e, program->entry.results.items[i], port->tiling), port->tiling,
                                     port->stated.holders);
  }
  // The copy has the declared layouts.
  e->r.computation->root = td_emit_unary(&e->r, TD_OP_COPY, spmd_emit_pack(&e->r, form, leaves, &(size_t){0}));
  e->r.computation->root->shape = form;
}

void spmd_emit_program(spmd_program *program) {
  td_module *module = program->module;
  td_rewriter r = {&program->pass, program->arena, td_computation_new(module, module->entry->name),
                   module->entry->root};
  spmd_emitter e = {r, &program->grid, program->longest < INT32_MAX / 8 ? TD_S32 : TD_S64};
  emit_parameters(&e, program);
  emit_nodes(&e, &program->entry);
  emit_result(&e, program);
  module->entry = e.r.computation;
}
