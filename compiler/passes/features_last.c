#include "compiler/passes/features_last.h"

#include "compiler/lower/lowering.h"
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
  td_ints *lists[] = {&w->size,          &w->stride,          &w->pad_low,      &w->pad_high,
                      &w->base_dilation, &w->window_dilation, &w->reversal,     &a->pad_low,
                      &a->pad_high,      &a->pad_interior,    &a->slice_starts, &a->slice_limits,
                      &a->slice_strides};
  for (size_t i = 0; i < TD_COUNT(lists); i++) {
    if (lists[i]->count) *lists[i] = td_pick(arena, lists[i]->items, order);
  }
  return a;
}

// NULL unless the dimensions that are left keep their order, and the terms may be taken in any.
static hlo_value reduce_as_it_lies(td_rewriter *r, const td_instruction *reduce, td_ints order) {
  if (reduce->operand_count != 2 || !td_folds_in_any_order(reduce->called[0])) return NULL;
  TD_VECTOR(int64_t) reduced = {0};
  for (int64_t d = 0, last_kept = -1; d < (int64_t)order.count; d++) {
    if (td_ints_contain(reduce->attributes->dimensions, order.items[d])) {
      TD_PUSH(r->arena, &reduced, d);
    } else {
      if (order.items[d] < last_kept) return NULL;
      last_kept = order.items[d];
    }
  }
  td_instruction moved = *reduce;
  moved.attributes = TD_ATTRIBUTES(r, .dimensions = {reduced.count, reduced.items});
  moved.operands = (hlo_value[]){td_emit_in_order(r, reduce->operands[0], order), reduce->operands[1]};
  return td_emit(r, moved);
}

hlo_value td_keep_features_last(td_rewriter *r, td_restored *restored, const td_instruction *x) {
  bool keeps_axes = td_is_pointwise(x) || x->opcode == TD_OP_CONCATENATE || x->opcode == TD_OP_REDUCE_WINDOW ||
                    x->opcode == TD_OP_PAD || x->opcode == TD_OP_SLICE || x->opcode == TD_OP_REDUCE;
  const td_ints *order = NULL;
  for (size_t i = 0; keeps_axes && !order && i < x->operand_count; i++)
    order = td_map_get(restored, &x->operands[i], sizeof x);
  if (!order || !td_shape_is_array(x->shape)) return NULL;
  if (x->opcode == TD_OP_REDUCE) return reduce_as_it_lies(r, x, *order);
  td_instruction moved = *x;
  moved.attributes = reorder_attributes(r->arena, x, *order);
  moved.operands = TD_COPY(r->arena, hlo_value, x->operands, x->operand_count);
  for (size_t i = 0; i < x->operand_count; i++) {
    if (x->operands[i]->shape->rank) moved.operands[i] = td_emit_in_order(r, x->operands[i], *order);
  }
  return td_restore_order(r, restored, td_emit(r, moved), *order);
}
