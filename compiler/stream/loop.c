// A region as a while loop, and then once more for what is left of the axis.
#include "compiler/rewrite/emit.h"
#include "compiler/stream/region.h"

static bool is_result(const td_region_node *node) {
  return node->is_sink && node->is_needed;
}

// The state has an entry for each input and each result, in the order of the nodes.
static bool is_carried(const td_region_node *node) {
  return !node->operands || is_result(node);
}

static hlo_value *pick_operands(td_rewriter *r, const td_region_node *node, const hlo_value *values) {
  hlo_value *operands = TD_NEW(r->arena, hlo_value, node->x->operand_count);
  for (size_t i = 0; i < node->x->operand_count; i++) operands[i] = values[node->operands[i]];
  return operands;
}

static void emit_turn(td_rewriter *r, const td_region *region, hlo_value start, int64_t size, hlo_value *state) {
  hlo_value *values = TD_NEW(r->arena, hlo_value, region->nodes.count), *value = values;
  for (const td_region_node *n = region->nodes.items; n < TD_END(region->nodes); n++, value++) {
    size_t axis = (size_t)n->axis;
    if (!n->operands) {
      *value = n->axis == TD_WHOLE ? *state : td_emit_dynamic_range(r, *state, axis, start, size);
    } else if (n->axis == TD_WHOLE) {
      *value = td_emit_copy(r, n->x, pick_operands(r, n, values));
    } else {
      *value = td_emit_chunk(r, n->x, axis, start, size, pick_operands(r, n, values));
    }
    if (is_result(n)) {
      *state = td_is_accumulated(n) ? td_emit_binary(r, td_partial_combiner(n->x), *state, *value)
                                    : td_emit_update_range(r, *state, axis, start, *value);
    }
    state += is_carried(n);
  }
}

static void emit_body(td_rewriter *r, hlo_value index, hlo_value *state, const void *context) {
  const td_region *region = context;
  emit_turn(r, region, index, region->chunk, state);
}

static hlo_value first_state(td_rewriter *r, const td_region_node *node, const hlo_value *inputs) {
  if (!node->operands) return node->result;
  if (td_is_accumulated(node)) return td_emit_first_partial(r, node->x, pick_operands(r, node, inputs));
  return td_emit_zeros(r, node->x->shape->type, td_dims_of(node->x));
}

void td_emit_region(td_rewriter *r, td_region *region) {
  td_region_node *nodes = region->nodes.items;
  hlo_value *inputs = TD_NEW(r->arena, hlo_value, region->nodes.count);
  td_instructions state = {0};
  for (size_t i = 0; i < region->nodes.count; i++) {
    inputs[i] = nodes[i].result;
    if (is_carried(&nodes[i])) TD_PUSH(r->arena, &state, first_state(r, &nodes[i], inputs));
  }
  hlo_value *first = TD_COPY(r->arena, hlo_value, state.items, state.count);
  int64_t rest = region->extent % region->chunk, looped = region->extent - rest;
  td_emit_loop(r, looped, region->chunk, state.count, state.items, emit_body, region);
  for (size_t i = 0, place = 0; i < region->nodes.count; place += is_carried(&nodes[i++])) {
    if (!nodes[i].operands) state.items[place] = first[place];
  }
  if (rest) emit_turn(r, region, td_emit_bits(r, TD_S64, (uint64_t)looped), rest, state.items);
  for (size_t i = 0, place = 0; i < region->nodes.count; place += is_carried(&nodes[i++])) {
    if (is_result(&nodes[i])) nodes[i].result = td_emit_convert(r, state.items[place], nodes[i].x->shape->type);
  }
}
