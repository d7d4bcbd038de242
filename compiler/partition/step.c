#include "compiler/partition/step.h"

// ---- Tilings ----

// TD_OPCODE_COUNT for the ops that combine their results themselves.
static td_opcode combiner_of(const td_instruction *x) {
  if (x->opcode == TD_OP_TOPK) return TD_OPCODE_COUNT;
  return x->called_count ? spmd_combiner_of(x->called[0]) : TD_OP_ADD;
}

// Splitting an operand that is at hand whole would only make its parts travel back.
static bool is_held_whole(const spmd_value *operand, size_t d) {
  if (operand->maker && operand->maker->constant_size) return true;
  return operand->versions.count && !operand->versions.items[operand->home].tiling.dims[d].count;
}

spmd_step spmd_make_step(spmd_emitter *e, const spmd_node *node, const spmd_split *splits) {
  const spmd_rule *rule = node->rule;
  spmd_step s = {e, &e->r, node, TD_NEW(e->r.arena, spmd_tiling, node->tensors.count)};
  for (size_t f = 0; f < rule->factors.count; f++) {
    if (rule->factors.items[f].kind == SPMD_REDUCED) s.reduced = spmd_join(s.reduced, splits[f]);
  }
  for (size_t t = 0; t < node->tensors.count; t++) {
    const spmd_value *tensor = node->tensors.items[t];
    s.tilings[t] = spmd_replicated(e->r.arena, tensor->shape->rank);
    for (size_t d = 0; d < tensor->shape->rank; d++) {
      spmd_dimension dimension = rule->dims[t][d];
      spmd_split split = spmd_compose(e->grid, rule, dimension, splits);
      bool may_stay_whole =
          t < node->operand_count && split.count && rule->factors.items[dimension.factors[0]].kind == SPMD_SHIFTED;
      if (!may_stay_whole || (tensor->shape->dims[d] && !is_held_whole(tensor, d))) s.tilings[t].dims[d] = split;
    }
  }
  td_opcode opcode = node->instruction->opcode,
            combiner = s.reduced.count ? combiner_of(node->instruction) : TD_OPCODE_COUNT;
  if (combiner == TD_OPCODE_COUNT) return s;
  // What the op starts from must count only once.
  size_t partial[] = {node->operand_count, opcode == TD_OP_REDUCE    ? 1
                                           : opcode == TD_OP_SCATTER ? 0
                                                                     : node->operand_count};
  for (size_t i = 0; i < TD_COUNT(partial); i++) {
    s.tilings[partial[i]].partial = spmd_set_of(s.reduced);
    s.tilings[partial[i]].combiner = combiner;
  }
  return s;
}

// ---- The op on one device's pieces ----

td_ints spmd_local_dims(const spmd_step *s, size_t tensor) {
  return td_shape_dims(spmd_local_shape(s->r->arena, s->e->grid, spmd_whole_shape(s, tensor), s->tilings[tensor]));
}

int64_t *spmd_own_list(const spmd_step *s, td_ints *list) {
  *list = td_ints_copy(s->r->arena, *list);
  return (int64_t *)list->items;
}

static const td_shape *local_result(const spmd_step *s, const td_shape *whole, size_t *tensor) {
  if (whole->type != TD_TUPLE) return spmd_local_shape(s->r->arena, s->e->grid, whole, s->tilings[(*tensor)++]);
  const td_shape **elements = TD_NEW(s->r->arena, const td_shape *, whole->tuple_size);
  for (size_t i = 0; i < whole->tuple_size; i++) elements[i] = local_result(s, &whole->elements[i], tensor);
  return td_tuple_shape(s->r->arena, whole->tuple_size, elements);
}

td_instruction spmd_local_op(spmd_step *s) {
  td_instruction op = *s->node->instruction;
  op.shardings = NULL;
  op.attributes = s->attributes;
  op.shape = local_result(s, op.shape, &(size_t){s->node->operand_count});
  hlo_value *operands = TD_NEW(s->r->arena, hlo_value, op.operand_count);
  for (size_t i = 0, next = 0; i < op.operand_count; i++)
    operands[i] = spmd_emit_pack(s->r, op.operands[i]->shape, s->operands, &next);
  op.operands = operands;
  return op;
}

hlo_value spmd_emit_local(spmd_step *s) {
  return td_emit(s->r, spmd_local_op(s));
}
