#include "compiler/passes/features_last.h"

#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"

td_ints td_invert_order(td_arena *arena, td_ints order) {
  int64_t *inverse = TD_NEW(arena, int64_t, order.count);
  for (size_t i = 0; i < order.count; i++) inverse[order.items[i]] = (int64_t)i;
  return (td_ints){order.count, inverse};
}

hlo_value td_emit_in_order(td_rewriter *r, hlo_value x, td_ints order) {
  hlo_value transposed = td_emit_transpose(r, x, order);
  hlo_value simpler = transposed == x ? NULL : td_simplify_movement(r, transposed);
  return simpler ? simpler : transposed;
}

hlo_value td_restore_order(td_rewriter *r, td_restored *restored, hlo_value x, td_ints order) {
  hlo_value transposed = td_emit_transpose(r, x, td_invert_order(r->arena, order));
  if (transposed != x)
    *td_map_slot(r->arena, restored, &transposed, sizeof transposed) = TD_COPY(r->arena, td_ints, &order, 1);
  return transposed;
}

static const td_attributes *reorder_attributes(td_arena *arena, const td_instruction *x, td_ints order) {
  if (td_is_pointwise(x)) return x->attributes;
  td_attributes *a = TD_COPY(arena, td_attributes, x->attributes, 1);
  if (x->opcode == TD_OP_CONCATENATE) {
    a->dimensions = td_pick(arena, td_invert_order(arena, order).items, a->dimensions);
    return a;
  }
  td_window *w = &a->window;
  td_ints *lists[] = {&w->size,          &w->stride,          &w->pad_low, &w->pad_high,
                      &w->base_dilation, &w->window_dilation, &w->reversal};
  for (size_t i = 0; i < TD_COUNT(lists); i++) *lists[i] = td_pick(arena, lists[i]->items, order);
  return a;
}

hlo_value td_keep_features_last(td_rewriter *r, td_restored *restored, const td_instruction *x) {
  bool keeps_axes = td_is_pointwise(x) || x->opcode == TD_OP_CONCATENATE || x->opcode == TD_OP_REDUCE_WINDOW;
  const td_ints *order = NULL;
  for (size_t i = 0; keeps_axes && !order && i < x->operand_count; i++)
    order = td_map_get(restored, &x->operands[i], sizeof x);
  if (!order || !td_shape_is_array(x->shape)) return NULL;
  td_instruction moved = *x;
  moved.attributes = reorder_attributes(r->arena, x, *order);
  moved.operands = TD_COPY(r->arena, hlo_value, x->operands, x->operand_count);
  for (size_t i = 0; i < x->operand_count; i++) {
    if (x->operands[i]->shape->rank) moved.operands[i] = td_emit_in_order(r, x->operands[i], *order);
  }
  return td_restore_order(r, restored, td_emit(r, moved), *order);
}
