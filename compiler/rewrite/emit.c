#include "compiler/rewrite/emit.h"

int64_t *td_sequence(td_arena *arena, size_t count) {
  int64_t *items = TD_NEW(arena, int64_t, count);
  for (size_t i = 0; i < count; i++) items[i] = (int64_t)i;
  return items;
}

td_ints td_pick(td_arena *arena, const int64_t *table, td_ints positions) {
  int64_t *picked = TD_NEW(arena, int64_t, positions.count);
  for (size_t i = 0; i < positions.count; i++) picked[i] = table[positions.items[i]];
  return (td_ints){positions.count, picked};
}

bool td_type_holds(td_type wide, td_type narrow) {
  const td_type_info *to = td_type_of(wide), *from = td_type_of(narrow);
  if (wide == narrow) return true;
  if (to->type_class == TD_CLASS_COMPLEX)
    return td_type_holds(to->component, from->component ? from->component : narrow);
  if (to->type_class == TD_CLASS_FLOAT) {
    if (to->encoding != TD_ENCODING_IEEE) return false;
    if (td_type_is(narrow, TD_CLASS_BITS)) return to->bits >= 16 && from->bits <= to->mantissa_bits + 1;
    return from->type_class == TD_CLASS_FLOAT && to->bits >= 32 && from->bits < to->bits;
  }
  if (to->type_class == TD_CLASS_UNSIGNED && from->type_class == TD_CLASS_SIGNED) return false;
  return td_type_is(narrow, TD_CLASS_BITS) && from->bits < to->bits;
}

td_type td_working_type(td_type type) {
  return td_type_is(type, TD_CLASS_FLOAT) && td_type_of(type)->bits < 32 ? TD_F32 : type;
}

static hlo_value emit_array(td_rewriter *r, td_instruction prototype, td_type type, td_ints dims) {
  prototype.shape = td_array_shape(r->arena, type, dims.count, dims.items);
  return td_emit(r, prototype);
}

static const td_attributes *with_dimensions(td_rewriter *r, td_ints dimensions) {
  return TD_ATTRIBUTES(r, .dimensions = td_ints_copy(r->arena, dimensions));
}

hlo_value td_emit_plain(td_rewriter *r, td_opcode opcode, const td_attributes *attributes, size_t count,
                        hlo_value *operands) {
  return td_emit(r, (td_instruction){opcode, .attributes = attributes, .operand_count = count, .operands = operands});
}

hlo_value td_emit_calling(td_rewriter *r, td_opcode opcode, const td_attributes *attributes, td_computation *callee,
                          size_t count, hlo_value *operands) {
  return td_emit(r, (td_instruction){opcode, .attributes = attributes, .operand_count = count, .operands = operands,
                                     .called_count = 1, .called = &callee});
}

hlo_value td_emit_parameter(td_rewriter *r, const td_shape *shape) {
  const td_attributes *number = TD_ATTRIBUTES(r, .index = (int64_t)r->computation->parameters.count);
  return td_emit(r, (td_instruction){TD_OP_PARAMETER, .shape = shape, .attributes = number});
}

hlo_value td_emit_scalar_parameter(td_rewriter *r, td_type type) {
  return td_emit_parameter(r, td_array_shape(r->arena, type, 0, NULL));
}

hlo_value td_emit_tuple(td_rewriter *r, size_t count, hlo_value *elements) {
  return td_emit_plain(r, TD_OP_TUPLE, NULL, count, elements);
}

hlo_value td_emit_element(td_rewriter *r, hlo_value tuple, size_t index) {
  if (tuple->opcode == TD_OP_TUPLE) return tuple->operands[index];
  return td_emit_plain(r, TD_OP_GET_TUPLE_ELEMENT, TD_ATTRIBUTES(r, .index = (int64_t)index), 1, &tuple);
}

hlo_value td_emit_constant(td_rewriter *r, td_type type, td_ints dims, const void *data) {
  const td_shape *shape = td_array_shape(r->arena, type, dims.count, dims.items);
  const td_attributes *literal = TD_ATTRIBUTES(r, .literal = {data, td_shape_bytes(shape)});
  return td_emit(r, (td_instruction){TD_OP_CONSTANT, .shape = shape, .attributes = literal});
}

// Of a complex type, `code` is the real part.
hlo_value td_emit_bits(td_rewriter *r, td_type type, uint64_t code) {
  void *data = td_arena_alloc(r->arena, 1, td_type_size(type));
  td_store_bits(td_type_is(type, TD_CLASS_COMPLEX) ? td_type_of(type)->component : type, data, 0, code);
  return td_emit_constant(r, type, (td_ints){0}, data);
}

hlo_value td_emit_number(td_rewriter *r, td_type type, double value) {
  if (td_type_is(type, TD_CLASS_BITS)) return td_emit_bits(r, type, (uint64_t)(int64_t)value);
  td_type real = td_type_is(type, TD_CLASS_COMPLEX) ? td_type_of(type)->component : type;
  return td_emit_bits(r, type, td_float_encode(real, value));
}

hlo_value td_emit_zeros(td_rewriter *r, td_type type, td_ints dims) {
  return td_emit_splat(r, td_emit_bits(r, type, 0), dims);
}

hlo_value td_emit_iota(td_rewriter *r, td_type type, td_ints dims, int64_t dimension) {
  return emit_array(r, (td_instruction){TD_OP_IOTA, .attributes = with_dimensions(r, TD_INTS(dimension))}, type, dims);
}

// `type` matters only to conversions.
static hlo_value emit_elementwise(td_rewriter *r, td_opcode opcode, const td_attributes *attributes, td_type type,
                                  size_t count, const hlo_value *operands) {
  td_ints dims = {0};
  for (size_t i = 0; i < count; i++) {
    if (operands[i]->shape->rank) dims = td_dims_of(operands[i]);
  }
  hlo_value full[3];
  for (size_t i = 0; i < count; i++) full[i] = td_emit_splat(r, operands[i], dims);
  td_instruction prototype = {opcode, .attributes = attributes, .operand_count = count, .operands = full};
  bool converts = opcode == TD_OP_CONVERT || opcode == TD_OP_BITCAST_CONVERT;
  return converts ? emit_array(r, prototype, type, dims) : td_emit(r, prototype);
}

hlo_value td_emit_like(td_rewriter *r, const td_instruction *model, const hlo_value *operands) {
  return emit_elementwise(r, model->opcode, model->attributes, model->shape->type, model->operand_count, operands);
}

hlo_value td_emit_unary(td_rewriter *r, td_opcode opcode, hlo_value x) {
  return td_emit_plain(r, opcode, NULL, 1, &x);
}

hlo_value td_emit_binary(td_rewriter *r, td_opcode opcode, hlo_value x, hlo_value y) {
  return emit_elementwise(r, opcode, NULL, TD_INVALID_TYPE, TD_VALUES(x, y));
}

hlo_value td_emit_with_number(td_rewriter *r, td_opcode opcode, hlo_value x, double y) {
  return td_emit_binary(r, opcode, x, td_emit_number(r, x->shape->type, y));
}

hlo_value td_emit_compare(td_rewriter *r, td_direction direction, hlo_value x, hlo_value y) {
  return emit_elementwise(r, TD_OP_COMPARE, TD_ATTRIBUTES(r, .direction = direction), TD_PRED, TD_VALUES(x, y));
}

hlo_value td_emit_select(td_rewriter *r, hlo_value predicate, hlo_value on_true, hlo_value on_false) {
  return emit_elementwise(r, TD_OP_SELECT, NULL, TD_INVALID_TYPE, TD_VALUES(predicate, on_true, on_false));
}

hlo_value td_emit_convert(td_rewriter *r, hlo_value x, td_type type) {
  return x->shape->type == type ? x : emit_elementwise(r, TD_OP_CONVERT, NULL, type, 1, &x);
}

hlo_value td_emit_bitcast_convert(td_rewriter *r, hlo_value x, td_type type) {
  return x->shape->type == type ? x : emit_elementwise(r, TD_OP_BITCAST_CONVERT, NULL, type, 1, &x);
}

static bool is_sequence(td_ints list) {
  for (size_t i = 0; i < list.count; i++) {
    if (list.items[i] != (int64_t)i) return false;
  }
  return true;
}

hlo_value td_emit_flip_negatives(td_rewriter *r, hlo_value bits) {
  hlo_value signs = td_emit_with_number(r, TD_OP_SHIFT_RIGHT_ARITHMETIC, bits, td_type_of(bits->shape->type)->bits - 1);
  return td_emit_binary(r, TD_OP_XOR, bits, td_emit_with_number(r, TD_OP_SHIFT_RIGHT_LOGICAL, signs, 1));
}

hlo_value td_emit_broadcast(td_rewriter *r, hlo_value x, td_ints dims, td_ints dimensions) {
  if (td_ints_equal(dims, td_dims_of(x)) && is_sequence(dimensions)) return x;
  const td_attributes *attributes = dimensions.count ? with_dimensions(r, dimensions) : NULL;
  td_instruction prototype = {TD_OP_BROADCAST, .attributes = attributes, .operand_count = 1, .operands = &x};
  return emit_array(r, prototype, x->shape->type, dims);
}

hlo_value td_emit_splat(td_rewriter *r, hlo_value x, td_ints dims) {
  return x->shape->rank ? x : td_emit_broadcast(r, x, dims, (td_ints){0});
}

hlo_value td_emit_reshape(td_rewriter *r, hlo_value x, td_ints dims) {
  if (td_ints_equal(dims, td_dims_of(x))) return x;
  return emit_array(r, (td_instruction){TD_OP_RESHAPE, .operand_count = 1, .operands = &x}, x->shape->type, dims);
}

hlo_value td_emit_transpose(td_rewriter *r, hlo_value x, td_ints permutation) {
  return is_sequence(permutation) ? x : td_emit_plain(r, TD_OP_TRANSPOSE, with_dimensions(r, permutation), 1, &x);
}

hlo_value td_emit_reverse(td_rewriter *r, hlo_value x, td_ints dimensions) {
  return dimensions.count ? td_emit_plain(r, TD_OP_REVERSE, with_dimensions(r, dimensions), 1, &x) : x;
}

hlo_value td_emit_slice(td_rewriter *r, hlo_value x, const int64_t *starts, td_ints sizes, const int64_t *strides) {
  if (td_ints_equal(sizes, td_dims_of(x))) return x;
  size_t rank = sizes.count;
  int64_t *firsts = TD_NEW(r->arena, int64_t, 3 * rank), *limits = firsts + rank, *steps = limits + rank;
  for (size_t d = 0; d < rank; d++) {
    firsts[d] = starts[d];
    steps[d] = strides ? strides[d] : 1;
    limits[d] = starts[d] + (sizes.items[d] ? (sizes.items[d] - 1) * steps[d] + 1 : 0);
  }
  const td_attributes *bounds =
      TD_ATTRIBUTES(r, .slice_starts = {rank, firsts}, .slice_limits = {rank, limits}, .slice_strides = {rank, steps});
  return td_emit_plain(r, TD_OP_SLICE, bounds, 1, &x);
}

hlo_value td_emit_pad(td_rewriter *r, hlo_value x, hlo_value filler, const int64_t *low, const int64_t *high) {
  size_t rank = x->shape->rank;
  td_ints before = {rank, low}, after = {rank, high}, none = {rank, TD_NEW(r->arena, int64_t, rank)};
  if (td_ints_equal(before, none) && td_ints_equal(after, none)) return x;
  const td_attributes *padding = TD_ATTRIBUTES(r, .pad_low = before, .pad_high = after, .pad_interior = none);
  return td_emit_plain(r, TD_OP_PAD, padding, TD_VALUES(x, filler));
}

hlo_value td_emit_concatenate(td_rewriter *r, int64_t dimension, size_t count, hlo_value *parts) {
  if (count == 1) return parts[0];
  return td_emit_plain(r, TD_OP_CONCATENATE, with_dimensions(r, TD_INTS(dimension)), count, parts);
}

// A list with one entry for each dimension of `x`: `others`, or zeros, but for `value` at `dimension`.
static td_ints list_with(td_rewriter *r, hlo_value x, const int64_t *others, size_t dimension, int64_t value) {
  size_t rank = x->shape->rank;
  int64_t *items = others ? TD_COPY(r->arena, int64_t, others, rank) : TD_NEW(r->arena, int64_t, rank);
  items[dimension] = value;
  return (td_ints){rank, items};
}

hlo_value td_emit_range(td_rewriter *r, hlo_value x, size_t dimension, int64_t start, int64_t size) {
  td_ints starts = list_with(r, x, NULL, dimension, start);
  return td_emit_slice(r, x, starts.items, list_with(r, x, x->shape->dims, dimension, size), NULL);
}

hlo_value td_emit_resize(td_rewriter *r, hlo_value x, size_t dimension, int64_t size) {
  int64_t extra = size - x->shape->dims[dimension];
  if (extra <= 0) return td_emit_range(r, x, dimension, 0, size);
  td_ints low = list_with(r, x, NULL, dimension, 0), high = list_with(r, x, NULL, dimension, extra);
  return td_emit_pad(r, x, td_emit_bits(r, x->shape->type, 0), low.items, high.items);
}

// The operands of a dynamic slice or update: `count` arrays, then the start indices.
static hlo_value *with_starts(td_rewriter *r, size_t count, const hlo_value *arrays, size_t dimension,
                              hlo_value start) {
  size_t total = count + arrays[0]->shape->rank;
  hlo_value *operands = TD_NEW(r->arena, hlo_value, total), zero = td_emit_bits(r, start->shape->type, 0);
  for (size_t i = 0; i < total; i++) operands[i] = i < count ? arrays[i] : zero;
  operands[count + dimension] = start;
  return operands;
}

hlo_value td_emit_dynamic_range(td_rewriter *r, hlo_value x, size_t dimension, hlo_value start, int64_t size) {
  const td_attributes *sizes = TD_ATTRIBUTES(r, .slice_sizes = list_with(r, x, x->shape->dims, dimension, size));
  return td_emit_plain(r, TD_OP_DYNAMIC_SLICE, sizes, 1 + x->shape->rank, with_starts(r, 1, &x, dimension, start));
}

hlo_value td_emit_update_range(td_rewriter *r, hlo_value x, size_t dimension, hlo_value start, hlo_value update) {
  hlo_value *operands = with_starts(r, TD_VALUES(x, update), dimension, start);
  return td_emit_plain(r, TD_OP_DYNAMIC_UPDATE_SLICE, NULL, 2 + x->shape->rank, operands);
}

hlo_value td_emit_dot(td_rewriter *r, hlo_value x, hlo_value y, td_dot_dims dims) {
  td_dot_dims kept = {td_ints_copy(r->arena, dims.lhs_contracting), td_ints_copy(r->arena, dims.rhs_contracting),
                      td_ints_copy(r->arena, dims.lhs_batch), td_ints_copy(r->arena, dims.rhs_batch)};
  return td_emit_plain(r, TD_OP_DOT, TD_ATTRIBUTES(r, .dot = kept), TD_VALUES(x, y));
}

td_computation *td_emit_reducer(td_rewriter *r, td_opcode opcode, td_type type) {
  td_rewriter reducer = td_rewrite_callee(r, td_op_of(opcode)->name);
  hlo_value total = td_emit_scalar_parameter(&reducer, type), next = td_emit_scalar_parameter(&reducer, type);
  reducer.computation->root = td_emit_binary(&reducer, opcode, total, next);
  return reducer.computation;
}

hlo_value td_emit_reduce(td_rewriter *r, td_opcode opcode, hlo_value x, hlo_value initial, td_ints dimensions) {
  td_computation *reducer = td_emit_reducer(r, opcode, initial->shape->type);
  return td_emit_calling(r, TD_OP_REDUCE, with_dimensions(r, dimensions), reducer, TD_VALUES(x, initial));
}

static void emit_loop(td_rewriter *r, int64_t limit, int64_t step, bool may_end_early, size_t count, hlo_value *state,
                      td_loop_body body, const void *context) {
  hlo_value *carried = TD_NEW(r->arena, hlo_value, count + 1);
  for (size_t i = 0; i <= count; i++) carried[i] = i ? state[i - 1] : td_emit_bits(r, TD_S64, 0);
  hlo_value initial = td_emit_tuple(r, count + 1, carried);

  td_rewriter test = td_rewrite_callee(r, "condition");
  hlo_value tested = td_emit_parameter(&test, initial->shape), index = td_emit_element(&test, tested, 0);
  hlo_value goes_on = td_emit_compare(&test, TD_DIR_LT, index, td_emit_bits(&test, TD_S64, (uint64_t)limit));
  if (may_end_early) goes_on = td_emit_binary(&test, TD_OP_AND, goes_on, td_emit_element(&test, tested, 1));
  test.computation->root = goes_on;

  td_rewriter turn = td_rewrite_callee(r, "body");
  hlo_value before = td_emit_parameter(&turn, initial->shape);
  for (size_t i = 0; i <= count; i++) carried[i] = td_emit_element(&turn, before, i);
  body(&turn, carried[0], carried + 1, context);
  carried[0] = td_emit_with_number(&turn, TD_OP_ADD, carried[0], (double)step);
  turn.computation->root = td_emit_tuple(&turn, count + 1, carried);

  hlo_value loop = td_emit(r, (td_instruction){TD_OP_WHILE, .operand_count = 1, .operands = &initial, .called_count = 2,
                                               .called = (td_computation *[]){test.computation, turn.computation}});
  for (size_t i = 0; i < count; i++) state[i] = td_emit_element(r, loop, i + 1);
}

void td_emit_loop(td_rewriter *r, int64_t limit, int64_t step, size_t count, hlo_value *state, td_loop_body body,
                  const void *context) {
  emit_loop(r, limit, step, false, count, state, body, context);
}

void td_emit_loop_while(td_rewriter *r, int64_t limit, size_t count, hlo_value *state, td_loop_body body,
                        const void *context) {
  emit_loop(r, limit, 1, true, count, state, body, context);
}
