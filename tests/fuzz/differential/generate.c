// Whole programs: the mix of ops, control flow, feeds and results.
#include "tests/fuzz/differential/builder.h"

enum { MOST_DEPTH = 2, MOST_RESULTS = 6 };

static void grow(scope *s, int64_t steps);

static value emit_tuple(scope *s, size_t count, value *elements) {
  return emit(s, TD_OP_TUPLE, NULL, count, elements);
}

// An array, or a tuple that may nest, repeat a value or be empty.
static value bundle(scope *s, int percent) {
  if (!chance(s->d, percent)) return subject(s, TD_CLASS_ANY, 0);
  value elements[4];
  size_t count = ONE_OF(s->d, size_t, 0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4);
  for (size_t i = 0; i < count; i++) {
    value before = i ? elements[i - 1] : NULL;
    bool is_twin = before && td_shape_is_array(before->shape) && chance(s->d, 40);
    elements[i] = is_twin ? operand(s, before->shape->type, dims_of(before)) : bundle(s, percent / 8);
  }
  return emit_tuple(s, count, elements);
}

// Most likely from arrays that there are already, so that a loop's state is passed on, swapped or updated.
static value of_shape(scope *s, const td_shape *shape) {
  if (shape->type == TD_TUPLE) {
    value *elements = TD_NEW(s->arena, value, shape->tuple_size);
    for (size_t i = 0; i < shape->tuple_size; i++) elements[i] = of_shape(s, &shape->elements[i]);
    return emit_tuple(s, shape->tuple_size, elements);
  }
  for (size_t i = s->arrays.count; i--;) {
    if (td_shape_equal(s->arrays.items[i]->shape, shape) && chance(s->d, 55)) return s->arrays.items[i];
  }
  return operand(s, shape->type, dims_of(&(td_instruction){.shape = shape}));
}

static scope callee_scope(scope *s, size_t count, const value *arguments) {
  if (s->depth == MOST_DEPTH) reject(s);
  scope inner = open_scope(s->b, s);
  for (size_t i = 0; i < count; i++) {
    unpack(&inner, emit_parameter(&inner, arguments[i]->shape, s->values.items[arguments[i]->id]));
  }
  return inner;
}

// With no `result` shape, it has any.
static td_computation *fill_callee(scope *inner, const td_shape *result) {
  grow(inner, between(inner->d, 0, 5));
  inner->computation->root = result ? of_shape(inner, result) : bundle(inner, 50);
  return inner->computation;
}

static void make_call(scope *s) {
  td_opcode opcode = chance(s->d, 50) ? TD_OP_CALL : TD_OP_FUSION;
  value arguments[3];
  size_t count = (size_t)between(s->d, 0, 3);
  for (size_t i = 0; i < count; i++) arguments[i] = bundle(s, 15);
  scope inner = callee_scope(s, count, arguments);
  inner.allows_effects &= opcode == TD_OP_CALL;
  td_computation *callee = fill_callee(&inner, NULL);
  unpack(s, emit_calling(s, opcode, NULL, callee, count, arguments));
  if (chance(s->d, 70)) return;
  for (size_t i = 0; i < count; i++) arguments[i] = of_shape(s, arguments[i]->shape);
  unpack(s, emit_calling(s, opcode, NULL, callee, count, arguments));
}

static void make_conditional(scope *s) {
  bool is_binary = chance(s->d, 50);
  size_t count = is_binary ? 2 : (size_t)between(s->d, 1, 4);
  td_type type = is_binary ? TD_PRED : TD_S32;
  value operands[5] = {chance(s->d, 50) ? fresh(s, type, (list){0}, STYLE_SMALL) : operand(s, type, (list){0})};
  td_computation *branches[4];
  for (size_t i = 0; i < count; i++) {
    operands[1 + i] = i && chance(s->d, 50) ? operands[i] : bundle(s, 50);
    scope inner = callee_scope(s, 1, &operands[1 + i]);
    branches[i] = fill_callee(&inner, i ? branches[0]->root->shape : chance(s->d, 40) ? operands[1]->shape : NULL);
  }
  unpack(s,
         emit_instruction(s, (td_instruction){TD_OP_CONDITIONAL, 0, NULL, NULL, 1 + count, operands, count, branches}));
}

// The state is a counter, and then the rest.
static void make_while(scope *s) {
  value elements[4] = {chance(s->d, 70) ? emit_constant(s, TD_S32, 0) : fresh(s, TD_S32, (list){0}, STYLE_SMALL)};
  size_t count = (size_t)between(s->d, 2, 4);
  for (size_t i = 1; i < count; i++) elements[i] = bundle(s, 15);
  value state = emit_tuple(s, count, elements);

  scope condition = callee_scope(s, 1, &state);
  value limit = emit_constant(&condition, TD_S32, ONE_OF(s->d, double, 0, 1, 2, 2, 3, 3, 4, 7, 17, 18));
  condition.computation->root = emit_compare(&condition, TD_DIR_LT, condition.arrays.items[0], limit);

  scope body = callee_scope(s, 1, &state);
  body.counter = body.arrays.items[0];
  for (int64_t updates = between(s->d, 0, 2); updates; updates--) {
    attempt(&body, chance(s->d, 55) ? make_elementwise : chance(s->d, 70) ? make_dynamic_update : make_scatter);
  }
  grow(&body, between(s->d, 0, 5));
  for (size_t i = 1; i < count; i++) {
    const td_shape *shape = &state->shape->elements[i];
    bool accumulates = td_shape_is_array(shape) && chance(s->d, 15);
    elements[i] = accumulates ? add_to_a_part(&body, emit_element(&body, body.computation->parameters.items[0], i))
                              : of_shape(&body, shape);
  }
  elements[0] = emit(&body, TD_OP_ADD, NULL, VALUES(body.counter, emit_constant(&body, TD_S32, 1)));
  body.computation->root = emit_tuple(&body, count, elements);

  td_computation *called[] = {condition.computation, body.computation};
  unpack(s, emit_instruction(s, (td_instruction){TD_OP_WHILE, 0, NULL, NULL, VALUES(state), 2, called}));
}

// On integers, since only the whole scan is judged.
static void make_scan(scope *s) {
  value x = subject(s, TD_CLASS_INTEGER, 1);
  int64_t axis = between(s->d, 0, (int64_t)x->shape->rank - 1);
  list slice = {0};
  for (size_t d = 0; d < x->shape->rank; d++) {
    if ((int64_t)d != axis) push(&slice, x->shape->dims[d]);
  }
  value start = operand(s, x->shape->type, slice);
  scope inner = callee_scope(s, VALUES(start, start));
  value term = inner.arrays.items[0], carry = inner.arrays.items[1];
  td_opcode opcode = ONE_OF(s->d, td_opcode, TD_OP_ADD, TD_OP_MULTIPLY, TD_OP_MAXIMUM, TD_OP_MINIMUM, TD_OP_SUBTRACT);
  value next = emit(&inner, opcode, NULL, VALUES(term, carry));
  inner.computation->root = emit_tuple(&inner, VALUES(chance(s->d, 70) ? next : carry, next));
  td_attributes attributes = {.dimensions = TD_INTS(axis), .carry_count = 1, .is_reverse = chance(s->d, 40)};
  if (opcode != TD_OP_SUBTRACT && chance(s->d, 60)) attributes.is_associative = TD_CLAIMED;
  unpack(s, emit_calling(s, TD_OP_SCAN, &attributes, inner.computation, VALUES(x, start)));
}

static void make_feed(scope *s) {
  if (!s->allows_effects) reject(s);
  value data = bundle(s, 25), token = emit(s, TD_OP_AFTER_ALL, NULL, 0, NULL);
  const td_shape *received = td_tuple_shape(s->arena, 1, &data->shape);
  td_attributes channel = {.channel_id = between(s->d, 1, 1000000), .is_host_transfer = true};
  switch (between(s->d, 0, 3)) {
  case 0: unpack(s, emit_shaped(s, TD_OP_INFEED, received, NULL, token)); break;
  case 1: emit(s, TD_OP_OUTFEED, NULL, VALUES(data, token)); break;
  case 2:
    unpack(s, emit(s, TD_OP_RECV_DONE, &channel, VALUES(emit_shaped(s, TD_OP_RECV, received, &channel, token))));
    break;
  default: emit(s, TD_OP_SEND_DONE, &channel, VALUES(emit(s, TD_OP_SEND, &channel, VALUES(data, token))));
  }
}

// The ops that do nothing on one device.
static void make_annotation(scope *s) {
  td_opcode opcode = ONE_OF(s->d, td_opcode, TD_OP_ADD_DEPENDENCY, TD_OP_COPY, TD_OP_COPY, TD_OP_CUSTOM_CALL,
                            TD_OP_OPT_BARRIER, TD_OP_PARTITION_ID, TD_OP_REPLICA_ID);
  value operands[2] = {bundle(s, 30)};
  if (opcode == TD_OP_ADD_DEPENDENCY) operands[1] = emit(s, TD_OP_AFTER_ALL, NULL, 0, NULL);
  td_attributes attributes = {.custom_call_target = opcode == TD_OP_CUSTOM_CALL ? "Sharding" : NULL};
  unpack(s, emit(s, opcode, &attributes, opcode == TD_OP_CUSTOM_CALL ? 1 : (size_t)td_op_of(opcode)->arity, operands));
}

static void make_ragged_all_to_all(scope *s) {
  value x = subject(s, TD_CLASS_ANY, 1);
  list runs = {0};
  push(&runs, between(s->d, 0, 3));
  value offsets = operand(s, TD_S4, runs), sizes = operand(s, TD_S4, runs);
  value output = operand(s, x->shape->type, dims_of(x));
  emit(s, TD_OP_RAGGED_ALL_TO_ALL, NULL, VALUES(x, output, offsets, sizes, operand(s, TD_S4, runs), sizes));
}

static void make_collective(scope *s) {
  td_opcode opcode = (td_opcode)between(s->d, TD_OP_ALL_GATHER, TD_OP_REDUCE_SCATTER);
  if (opcode == TD_OP_RAGGED_ALL_TO_ALL) {
    make_ragged_all_to_all(s);
    return;
  }
  value x = subject(s, TD_CLASS_ANY, 1);
  bool reduces = opcode == TD_OP_ALL_REDUCE || opcode == TD_OP_REDUCE_SCATTER;
  bool splits = opcode == TD_OP_ALL_GATHER || opcode == TD_OP_REDUCE_SCATTER || opcode == TD_OP_ALL_TO_ALL;
  td_attributes attributes = {.dimensions = splits ? TD_INTS(0) : (td_ints){0}};
  attributes.source_target_pairs =
      opcode == TD_OP_COLLECTIVE_PERMUTE && chance(s->d, 70) ? TD_INTS(0, 0) : (td_ints){0};
  td_computation *callee = reduces ? reducer(s, 1, &x) : NULL;
  unpack(s, emit_calling(s, opcode, &attributes, callee, chance(s->d, 20) ? 2 : 1, (value[]){x, x}));
}

static void make_tuple_parameter(scope *s) {
  if (s->depth) reject(s);
  const td_shape *shape = bundle(s, 100)->shape;
  unpack(s, emit_parameter(s, shape, random_datum(s->arena, s->d, shape, s->b->usual_style)));
}

static const struct {
  maker *make;
  int weight;
} makers[] = {
    {make_elementwise, 130},
    {make_broadcast, 10},
    {make_reshape, 16},
    {make_transpose, 14},
    {make_reverse, 6},
    {make_slice, 12},
    {make_pad, 10},
    {make_concatenate, 10},
    {make_bitcast, 6},
    {make_dynamic_slice, 8},
    {make_dynamic_update, 12},
    {make_gather, 8},
    {make_scatter, 8},
    {make_map, 2},
    {make_reduce, 26},
    {make_reduce_window, 8},
    {make_cumulative, 3},
    {make_sort, 3},
    {make_topk, 2},
    {make_dot, 18},
    {make_attention, 4},
    {make_chain, 3},
    {make_narrow_product, 5},
    {make_one_hot, 2},
    {make_pairs, 6},
    {make_select_and_scatter, 3},
    {make_convolution, 12},
    {make_ragged_dot, 2},
    {make_fft, 2},
    {make_triangular, 2},
    {make_batch_norm, 1},
    {make_random, 2},
    {make_call, 4},
    {make_conditional, 5},
    {make_while, 12},
    {make_scan, 2},
    {make_feed, 2},
    {make_annotation, 3},
    {make_collective, 1},
    {make_tuple_parameter, 1},
};

static size_t random_maker(dice *d) {
  int64_t total = 0;
  for (size_t i = 0; i < TD_COUNT(makers); i++) total += makers[i].weight;
  size_t i = 0;
  for (int64_t rest = between(d, 0, total - 1); rest >= makers[i].weight; i++) rest -= makers[i].weight;
  return i;
}

static void grow(scope *s, int64_t steps) {
  for (int64_t tries = 3 * steps; steps && tries; tries--) {
    size_t number = chance(s->d, 40) ? s->b->themes[chance(s->d, 50)] : random_maker(s->d);
    steps -= attempt(s, makers[number].make);
  }
}

// The results are the newest arrays that nothing uses, and now and then others.
static void make_results(scope *s) {
  const td_instructions *instructions = &s->computation->instructions;
  bool *is_used = TD_NEW(s->arena, bool, instructions->count);
  for (size_t id = 0; id < instructions->count; id++) {
    const td_instruction *user = instructions->items[id];
    for (size_t i = 0; i < user->operand_count; i++) is_used[user->operands[i]->id] = true;
  }
  value results[MOST_RESULTS + 1];
  size_t count = 0;
  for (size_t i = s->arrays.count; i-- && count < MOST_RESULTS;) {
    value x = s->arrays.items[i];
    if (chance(s->d, is_used[x->id] || !x->operand_count ? 3 : 100)) results[count++] = x;
  }
  if (count && chance(s->d, 5)) results[count++] = results[0];
  if (!count) results[count++] = subject(s, TD_CLASS_ANY, 0);
  s->computation->root = count == 1 && chance(s->d, 70) ? results[0] : emit_tuple(s, count, results);
}

program generate(td_arena *arena, uint64_t seed, td_type usual_type) {
  builder b = {.made = {seed, td_module_new(arena, "fuzz")}, .oracle = {arena, seed}, .choices = {roll(&(dice){seed})}};
  scope entry = open_scope(&b, NULL);
  dice *d = entry.d;
  b.most_elements = chance(d, 4) ? 150000 : ONE_OF(d, int64_t, 24, 24, 200, 200, 1200, 1200, 6000);
  b.usual_type = chance(d, 35) ? TD_F32 : random_type(&entry, TD_CLASS_ANY);
  if (usual_type) b.usual_type = usual_type;
  b.usual_style = chance(d, 55) ? STYLE_SMALL : (style)between(d, STYLE_FRACTIONS, STYLE_BITS);
  for (size_t i = 0; i < TD_COUNT(b.themes); i++) b.themes[i] = random_maker(d);
  b.made.donates = chance(d, 40);
  dice for_passes = {roll(d)};  // So that a new pass does not change the programs.
  for (size_t i = 0, disables = chance(d, 35); disables && optimization_name(i); i++) {
    b.made.disabled |= (uint64_t)chance(&for_passes, 35) << i;
  }
  grow(&entry, between(d, 1, ONE_OF(d, int64_t, 3, 8, 8, 16, 30)));
  // Only a program that has run out of memory has no results. It then gives an empty tuple.
  if (!attempt(&entry, make_results)) {
    td_instruction nothing = {TD_OP_TUPLE, .shape = td_tuple_shape(arena, 0, NULL)};
    entry.computation->root = td_computation_append(entry.computation, &nothing);
  }
  b.made.module->entry = entry.computation;
  td_module_sort(b.made.module);
  return b.made;
}
