// Attention and its gradient: products, masks and softmax in the arrangement that row fusion joins.
#include <math.h>

#include "tests/fuzz/differential/builder.h"

// Both have the heads first.
static value multiply(scope *s, value x, int64_t x_summed, value y, int64_t y_summed) {
  td_attributes attributes = {.dot = {TD_INTS(x_summed), TD_INTS(y_summed), TD_INTS(0), TD_INTS(0)}};
  const td_shape *typed = shape_with(s, x->shape->type, (list){0});
  return emit_instruction(s, (td_instruction){TD_OP_DOT, 0, typed, &attributes, VALUES(x, y)});
}

static value filled(scope *s, value like, double number) {
  return emit_broadcast(s, emit_constant(s, like->shape->type, number), dims_of(like), (list){0});
}

// Each element becomes the fold of its row.
static value fold_rows(scope *s, value x, td_opcode opcode, double start) {
  scope inner = element_scope(s, 1, &x, false);
  inner.computation->root = emit(&inner, opcode, NULL, 2, inner.computation->parameters.items);
  value folded = emit_calling(s, TD_OP_REDUCE, &(td_attributes){.dimensions = TD_INTS(2)}, inner.computation,
                              VALUES(x, emit_constant(s, x->shape->type, start)));
  return emit_broadcast(s, folded, dims_of(x), sequence(2));
}

static value mask_the_future(scope *s, value scores) {
  value places[2];
  for (int64_t i = 0; i < 2; i++) {
    td_attributes axis = {.dimensions = TD_INTS(1 + i)};
    places[i] = emit_shaped(s, TD_OP_IOTA, shape_with(s, TD_S32, dims_of(scores)), &axis, NULL);
  }
  value is_past = emit_compare(s, TD_DIR_GE, places[0], places[1]);
  return emit(s, TD_OP_SELECT, NULL, VALUES(is_past, scores, filled(s, scores, chance(s->d, 50) ? -INFINITY : -1e4)));
}

static value softmax(scope *s, value x) {
  value shifted = emit(s, TD_OP_SUBTRACT, NULL, VALUES(x, fold_rows(s, x, TD_OP_MAXIMUM, -INFINITY)));
  value powers = emit(s, TD_OP_EXP, NULL, VALUES(shifted));
  return emit(s, TD_OP_DIVIDE, NULL, VALUES(powers, fold_rows(s, powers, TD_OP_ADD, 0)));
}

void make_attention(scope *s) {
  td_type type = ONE_OF(s->d, td_type, TD_F32, TD_F32, TD_F32, TD_F64, TD_BF16, TD_F16);
  int64_t heads = between(s->d, 1, 3), width = random_size(s, 24), room = s->b->most_elements / heads;
  int64_t query_count = random_size(s, (int64_t)sqrt((double)room));
  int64_t key_count = random_size(s, room / TD_MAX(TD_MAX(query_count, width), 1));
  // Small integers make the scores exact, so that little doubt is left for the exponential to spread.
  value queries = fresh(s, type, (list){3, {heads, query_count, width}}, STYLE_SMALL);
  value keys = fresh(s, type, (list){3, {heads, key_count, width}}, STYLE_SMALL);
  value values = fresh(s, type, dims_of(keys), STYLE_POSITIVE);

  value scores = multiply(s, queries, 2, keys, 2);
  scores = emit(s, TD_OP_MULTIPLY, NULL, VALUES(scores, filled(s, scores, 0.0625)));
  value weights = softmax(s, chance(s->d, 50) ? mask_the_future(s, scores) : scores);
  value result = multiply(s, weights, 2, values, 1);
  if (chance(s->d, 60)) return;

  value result_gradient = fresh(s, type, dims_of(result), STYLE_SMALL);
  multiply(s, weights, 1, result_gradient, 1);
  value weighted = emit(s, TD_OP_MULTIPLY, NULL, VALUES(weights, multiply(s, result_gradient, 2, values, 2)));
  value shared = emit(s, TD_OP_MULTIPLY, NULL, VALUES(weights, fold_rows(s, weighted, TD_OP_ADD, 0)));
  value score_gradient = emit(s, TD_OP_SUBTRACT, NULL, VALUES(weighted, shared));
  multiply(s, score_gradient, 2, keys, 1);
  multiply(s, score_gradient, 1, queries, 1);
}
