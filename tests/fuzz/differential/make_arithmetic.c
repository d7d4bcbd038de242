// Random elementwise ops and reductions, and the computations that they call.
#include <math.h>

#include "tests/fuzz/differential/builder.h"

static td_opcode elementwise_opcode(scope *s) {
  if (chance(s->d, 55)) {
    return ONE_OF(s->d, td_opcode, TD_OP_ADD, TD_OP_ADD, TD_OP_SUBTRACT, TD_OP_MULTIPLY, TD_OP_MULTIPLY, TD_OP_MAXIMUM,
                  TD_OP_MINIMUM, TD_OP_SELECT, TD_OP_SELECT, TD_OP_CONVERT, TD_OP_CONVERT, TD_OP_NEGATE, TD_OP_DIVIDE);
  }
  for (;;) {
    td_opcode opcode = (td_opcode)between(s->d, 0, TD_OPCODE_COUNT - 1);
    if (td_op_is(opcode, TD_IS_ELEMENTWISE) && (!td_op_is(opcode, TD_IS_TRANSCENDENTAL) || chance(s->d, 40)))
      return opcode;
  }
}

static value comparison(scope *s, value x) {
  td_attributes attributes = {.direction = (td_direction)between(s->d, TD_DIR_EQ, TD_DIR_GE)};
  attributes.total_order = td_type_is(x->shape->type, TD_CLASS_FLOAT) && chance(s->d, 20);
  return emit(s, TD_OP_COMPARE, &attributes, VALUES(x, operand(s, x->shape->type, dims_of(x))));
}

void make_elementwise(scope *s) {
  td_opcode opcode = elementwise_opcode(s);
  value x = subject(s, td_op_of(opcode)->type_classes, 0);
  td_type type = x->shape->type;
  list dims = dims_of(x);
  // Few computed values are fit for a complex function.
  bool starts_afresh =
      td_type_is(type, TD_CLASS_COMPLEX) && (td_op_is(opcode, TD_IS_TRANSCENDENTAL) || opcode == TD_OP_DIVIDE);
  if (starts_afresh) x = fresh(s, type, dims, STYLE_FRACTIONS);
  value operands[3] = {x};
  td_attributes attributes = {0};
  switch (opcode) {
  case TD_OP_CONVERT: emit_converted(s, x, random_type(s, TD_CLASS_ANY)); return;
  case TD_OP_COMPARE: comparison(s, x); return;
  case TD_OP_REDUCE_PRECISION:
    attributes.exponent_bits = between(s->d, 1, 12);
    attributes.mantissa_bits = ONE_OF(s->d, int64_t, 0, 1, 2, 3, 7, 10, 23, 30, 52);
    break;
  case TD_OP_CLAMP:
    for (int i = 0; i < 3; i++) operands[i] = i == 1 ? x : operand(s, type, chance(s->d, 50) ? dims : (list){0});
    break;
  case TD_OP_FMA:
    for (int i = 1; i < 3; i++) operands[i] = operand(s, type, dims);
    break;
  case TD_OP_SELECT:
    operands[0] = chance(s->d, 60) ? comparison(s, x) : operand(s, TD_PRED, chance(s->d, 70) ? dims : (list){0});
    operands[1] = operands[2] = x;
    value other = operand(s, type, dims);
    operands[between(s->d, 1, 2)] = other;
    break;
  default:
    if (td_op_of(opcode)->arity == 1) break;
    operands[1] = x;
    other = starts_afresh ? fresh(s, type, dims, STYLE_FRACTIONS) : operand(s, type, dims);
    operands[chance(s->d, 70)] = other;
  }
  emit(s, opcode, &attributes, (size_t)td_op_of(opcode)->arity, operands);
}

// ---- Computations on elements ----

scope element_scope(scope *s, size_t count, const value *arrays, bool side_by_side) {
  scope inner = open_scope(s->b, s);
  inner.works_on_elements = true;
  for (size_t i = 0; i < 2 * count; i++) {
    emit_parameter(&inner, shape_with(s, arrays[side_by_side ? i / 2 : i % count]->shape->type, (list){0}), NULL);
  }
  return inner;
}

static td_computation *close_with(scope *inner, size_t count, value *results) {
  inner->computation->root = count == 1 ? results[0] : emit(inner, TD_OP_TUPLE, NULL, count, results);
  return inner->computation;
}

td_computation *reducer(scope *s, size_t count, const value *arrays) {
  scope inner = element_scope(s, count, arrays, false);
  value results[2], *parameters = inner.computation->parameters.items;
  for (size_t k = 0; k < count; k++) {
    td_opcode opcode =
        ONE_OF(s->d, td_opcode, TD_OP_ADD, TD_OP_ADD, TD_OP_ADD, TD_OP_MAXIMUM, TD_OP_MINIMUM, TD_OP_MULTIPLY);
    if (td_type_is(arrays[k]->shape->type, TD_CLASS_BITS) && chance(s->d, 30)) {
      opcode = ONE_OF(s->d, td_opcode, TD_OP_AND, TD_OP_OR, TD_OP_XOR);
    }
    size_t first = chance(s->d, 20) * count;
    results[k] = emit(&inner, opcode, NULL, VALUES(parameters[first + k], parameters[count - first + k]));
  }
  return close_with(&inner, count, results);
}

// One that gives its argument, or twice that.
static td_computation *unary_callee(scope *s, value x, bool doubles) {
  scope inner = element_scope(s, 0, NULL, false);
  value parameter = emit_parameter(&inner, x->shape, NULL);
  return close_with(&inner, VALUES(doubles ? emit(&inner, TD_OP_ADD, NULL, VALUES(parameter, parameter)) : parameter));
}

// Ops that are not elementwise, which have to be taken out before a back end sees them.
static value detour(scope *s, value x, value other) {
  switch (between(s->d, 0, 3)) {
  case 0: return emit_shaped(s, TD_OP_RESHAPE, x->shape, NULL, emit_broadcast(s, x, (list){1, {1}}, (list){0}));
  case 1: return emit_element(s, emit(s, TD_OP_TUPLE, NULL, VALUES(other, x)), 1);
  case 2: return emit_calling(s, TD_OP_CALL, NULL, unary_callee(s, x, true), VALUES(x));
  default: {
    value selector = emit_converted(s, other, chance(s->d, 50) ? TD_PRED : TD_S32);
    td_computation *branches[2] = {unary_callee(s, x, true)};
    branches[1] = unary_callee(s, x, false);
    return emit_instruction(
        s, (td_instruction){TD_OP_CONDITIONAL, 0, NULL, NULL, VALUES(selector, x, other), 2, branches});
  }
  }
}

td_computation *combiner(scope *s, size_t count, const value *arrays) {
  scope inner = element_scope(s, count, arrays, false);
  value results[2], *parameters = inner.computation->parameters.items;
  for (size_t k = 0; k < count; k++) {
    td_type type = arrays[k]->shape->type;
    results[k] = parameters[count + k];
    for (int64_t steps = ONE_OF(s->d, int64_t, 0, 1, 1, 1, 2, 3); steps; steps--) {
      value other = chance(s->d, 85) ? parameters[k] : emit_constant(&inner, type, 2);
      td_opcode opcode = ONE_OF(s->d, td_opcode, TD_OP_ADD, TD_OP_ADD, TD_OP_SUBTRACT, TD_OP_MAXIMUM, TD_OP_MULTIPLY);
      if (td_type_is(type, opcode == TD_OP_MULTIPLY  ? TD_CLASS_INEXACT
                           : opcode == TD_OP_MAXIMUM ? TD_CLASS_COMPLEX
                                                     : 0)) {
        opcode = TD_OP_ADD;
      }
      results[k] = emit(&inner, opcode, NULL, VALUES(other, results[k]));
      if (chance(s->d, 20)) results[k] = detour(&inner, results[k], other);
    }
  }
  return close_with(&inner, count, results);
}

// Of a value and its position: the larger value wins, and of equal ones the earlier.
static td_computation *arg_extreme(scope *s, const value *arrays) {
  scope inner = element_scope(s, 2, arrays, false);
  value *p = inner.computation->parameters.items;
  value better = emit_compare(&inner, chance(s->d, 50) ? TD_DIR_GT : TD_DIR_LT, p[0], p[2]);
  value equal = emit_compare(&inner, TD_DIR_EQ, p[0], p[2]), earlier = emit_compare(&inner, TD_DIR_LT, p[1], p[3]);
  value wins = emit(&inner, TD_OP_OR, NULL, VALUES(better, emit(&inner, TD_OP_AND, NULL, VALUES(equal, earlier))));
  value best = emit(&inner, TD_OP_SELECT, NULL, VALUES(wins, p[0], p[2]));
  return close_with(&inner, VALUES(best, emit(&inner, TD_OP_SELECT, NULL, VALUES(wins, p[1], p[3]))));
}

static td_computation *comparator(scope *s, size_t count, const value *arrays, td_direction direction) {
  scope inner = element_scope(s, count, arrays, true);
  td_attributes attributes = {.direction = direction};
  attributes.total_order = td_type_is(arrays[0]->shape->type, TD_CLASS_FLOAT) && chance(s->d, 50);
  return close_with(&inner, VALUES(emit(&inner, TD_OP_COMPARE, &attributes, 2, inner.computation->parameters.items)));
}

void make_map(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 0), y = operand(s, x->shape->type, dims_of(x));
  list all = sequence(x->shape->rank);
  emit_calling(s, TD_OP_MAP, &(td_attributes){.dimensions = INTS(all)}, combiner(s, 1, &x), VALUES(x, y));
}

// ---- Reductions ----

static value initial_value(scope *s, td_type type, const td_instruction *combined) {
  if (chance(s->d, 25)) return operand(s, type, (list){0});
  td_opcode opcode = combined->opcode;
  double bound = opcode == TD_OP_MAXIMUM ? -INFINITY : opcode == TD_OP_MINIMUM ? INFINITY : 0;
  return emit_constant(s, type, opcode == TD_OP_MULTIPLY ? 1 : opcode == TD_OP_AND ? -1 : bound);
}

static value fold(scope *s, td_opcode opcode, const td_attributes *attributes, value x) {
  value operands[4] = {x};
  size_t count = chance(s->d, 15) ? 2 : 1;
  if (count == 2) operands[1] = operand(s, random_type(s, TD_CLASS_ANY), dims_of(x));
  td_computation *callee = reducer(s, count, operands);
  for (size_t k = 0; k < count; k++) {
    operands[count + k] =
        initial_value(s, operands[k]->shape->type, count == 1 ? callee->root : callee->root->operands[k]);
  }
  value result = emit_calling(s, opcode, attributes, callee, 2 * count, operands);
  unpack(s, result);
  return result;
}

static void make_arg_extreme(scope *s) {
  value x = subject(s, TD_CLASS_REAL_NUMBER, 1);
  td_attributes axis = {.dimensions = TD_INTS(between(s->d, 0, (int64_t)x->shape->rank - 1))};
  value operands[4] = {x, emit_shaped(s, TD_OP_IOTA, shape_with(s, TD_S32, dims_of(x)), &axis, NULL)};
  operands[2] = operand(s, x->shape->type, (list){0});
  operands[3] = emit_constant(s, TD_S32, -1);
  unpack(s, emit_calling(s, TD_OP_REDUCE, &axis, arg_extreme(s, operands), 4, operands));
}

void make_reduce(scope *s) {
  if (chance(s->d, 12)) {
    make_arg_extreme(s);
    return;
  }
  value x = subject(s, TD_CLASS_ANY, 1);
  size_t rank = x->shape->rank;
  list reduced = chance(s->d, 40) ? (list){1, {(int64_t)rank - 1}} : shuffled(s->d, some_of(s->d, sequence(rank), 55));
  value result = fold(s, TD_OP_REDUCE, &(td_attributes){.dimensions = INTS(reduced)}, x);
  if (result->shape->tuple_size || chance(s->d, 40)) return;
  // As in softmax and the norms, the result goes back into its rows.
  list kept = {0};
  for (int64_t d = 0; d < (int64_t)rank; d++) {
    if (!td_ints_contain(INTS(reduced), d)) push(&kept, d);
  }
  td_opcode opcode = ONE_OF(s->d, td_opcode, TD_OP_SUBTRACT, TD_OP_ADD, TD_OP_MULTIPLY, TD_OP_DIVIDE);
  emit(s, opcode, NULL, VALUES(x, emit_broadcast(s, result, dims_of(x), kept)));
}

td_window choose_window(scope *s, list dims, bool dilates, window_lists *w) {
  *w = (window_lists){0};
  for (size_t d = 0; d < dims.count; d++) {
    bool slides = chance(s->d, dims.count > 3 ? 50 : 80), scans = slides && dims.items[d] && chance(s->d, 6);
    int64_t size = scans ? dims.items[d] : slides ? ONE_OF(s->d, int64_t, 1, 2, 2, 3, 3, 3, 4, 7) : 1;
    int64_t same = dims.items[d] < size || chance(s->d, 40) ? size - 1 : 0;
    bool is_odd = slides && chance(s->d, 35);
    push(&w->size, size);
    push(&w->stride, slides && !scans ? ONE_OF(s->d, int64_t, 1, 1, 1, 2, 2, 3) : 1);
    push(&w->low, is_odd ? between(s->d, -2, 4) : scans ? size - 1 : same / 2);
    push(&w->high, is_odd ? between(s->d, -2, 4) : scans ? 0 : same - same / 2);
    push(&w->base_dilation, dilates && slides && chance(s->d, 15) ? between(s->d, 2, 3) : 1);
    push(&w->window_dilation, dilates && slides && chance(s->d, 15) ? between(s->d, 2, 3) : 1);
    push(&w->reversal, 0);
  }
  return (td_window){INTS(w->size),          INTS(w->stride),          INTS(w->low),     INTS(w->high),
                     INTS(w->base_dilation), INTS(w->window_dilation), INTS(w->reversal)};
}

void make_reduce_window(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 0);
  window_lists lists;
  fold(s, TD_OP_REDUCE_WINDOW, &(td_attributes){.window = choose_window(s, dims_of(x), true, &lists)}, x);
}

// A cumulative reduction, from either end.
void make_cumulative(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 1);
  list dims = dims_of(x), ones = {0}, zeros = {0};
  size_t longest = 0;
  for (size_t d = 0; d < dims.count; d++) {
    push(&ones, 1);
    push(&zeros, 0);
    if (dims.items[d] > dims.items[longest]) longest = d;
  }
  list size = ones, reach = zeros;
  size.items[longest] = dims.items[longest];
  reach.items[longest] = dims.items[longest] - 1;
  td_window window = {INTS(size), INTS(ones), INTS(zeros), INTS(zeros), INTS(ones), INTS(ones), INTS(zeros)};
  *(chance(s->d, 50) ? &window.pad_low : &window.pad_high) = INTS(reach);
  fold(s, TD_OP_REDUCE_WINDOW, &(td_attributes){.window = window}, x);
}

void make_select_and_scatter(scope *s) {
  value x = subject(s, TD_CLASS_REAL_NUMBER, 1);
  td_type type = x->shape->type;
  window_lists w;
  td_attributes attributes = {.window = choose_window(s, dims_of(x), false, &w)};
  list placements = dims_of(x);
  for (size_t d = 0; d < placements.count; d++) {
    int64_t spare = placements.items[d] + w.low.items[d] + w.high.items[d] - w.size.items[d];
    placements.items[d] = spare < 0 ? 0 : spare / w.stride.items[d] + 1;
  }
  td_computation *called[2] = {comparator(s, 1, &x, (td_direction)between(s->d, TD_DIR_LT, TD_DIR_GE))};
  called[1] = reducer(s, 1, &x);
  value source = operand(s, type, placements), init = initial_value(s, type, called[1]->root);
  emit_instruction(
      s, (td_instruction){TD_OP_SELECT_AND_SCATTER, 0, NULL, &attributes, VALUES(x, source, init), 2, called});
}

void make_sort(scope *s) {
  value operands[3] = {subject(s, TD_CLASS_REAL_NUMBER | TD_CLASS_PRED, 1)};
  size_t count = (size_t)between(s->d, 1, 3);
  for (size_t k = 1; k < count; k++) operands[k] = operand(s, random_type(s, TD_CLASS_ANY), dims_of(operands[0]));
  td_attributes attributes = {.dimensions = TD_INTS(between(s->d, 0, (int64_t)operands[0]->shape->rank - 1))};
  attributes.is_stable = chance(s->d, 50);
  td_computation *callee = comparator(s, count, operands, chance(s->d, 50) ? TD_DIR_LT : TD_DIR_GT);
  unpack(s, emit_calling(s, TD_OP_SORT, &attributes, callee, count, operands));
}

void make_topk(scope *s) {
  value x = subject(s, TD_CLASS_REAL_NUMBER, 1);
  td_attributes attributes = {.k = random_size(s, x->shape->dims[x->shape->rank - 1])};
  attributes.largest = chance(s->d, 70);
  unpack(s, emit(s, TD_OP_TOPK, &attributes, VALUES(x)));
}
