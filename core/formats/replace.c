#include "core/formats/replace.h"

td_ints td_replacer_series(td_replacer r, size_t count, int64_t first, int64_t step) {
  int64_t *items = TD_NEW(td_replacer_arena(r), int64_t, count);
  for (size_t i = 0; i < count; i++) items[i] = first + step * (int64_t)i;
  return (td_ints){count, items};
}

const td_shape *td_replacer_tuple_shape(td_replacer r, size_t count, const td_shape *elements) {
  td_arena *arena = td_replacer_arena(r);
  td_shape tuple = {.type = TD_TUPLE, .tuple_size = count, .elements = TD_COPY(arena, td_shape, elements, count)};
  return TD_COPY(arena, td_shape, &tuple, 1);
}

td_instruction *td_replacer_emit(td_replacer r, td_opcode opcode, const td_shape *shape,
                                 const td_attributes *attributes, size_t count, td_instruction **operands) {
  td_instruction prototype = {opcode,
                              .shape = shape,
                              .operand_count = count,
                              .operands = operands,
                              .file = r.original->file,
                              .line = r.original->line,
                              .column = r.original->column};
  if (attributes) prototype.attributes = TD_COPY(td_replacer_arena(r), td_attributes, attributes, 1);
  return td_computation_append(r.computation, &prototype);
}

td_instruction *td_replacer_tuple(td_replacer r, size_t count, td_instruction **elements) {
  td_shape *shapes = TD_NEW(td_replacer_arena(r), td_shape, count);
  for (size_t i = 0; i < count; i++) shapes[i] = *elements[i]->shape;
  return td_replacer_emit(r, TD_OP_TUPLE, td_replacer_tuple_shape(r, count, shapes), NULL, count, elements);
}

td_instruction *td_replacer_element(td_replacer r, td_instruction *tuple, size_t index) {
  return td_replacer_emit(r, TD_OP_GET_TUPLE_ELEMENT, &tuple->shape->elements[index],
                          &(td_attributes){.index = (int64_t)index}, TD_OPERANDS(tuple));
}

td_instruction *td_replacer_compare(td_replacer r, td_direction direction, td_instruction *x, td_instruction *y) {
  const td_shape *shape = td_array_shape(td_replacer_arena(r), TD_PRED, x->shape->rank, x->shape->dims);
  return td_replacer_emit(r, TD_OP_COMPARE, shape, &(td_attributes){.direction = direction}, TD_OPERANDS(x, y));
}

td_instruction *td_replacer_fill(td_replacer r, const td_shape *shape, double number) {
  td_arena *arena = td_replacer_arena(r);
  td_type type = shape->type, real = td_type_is(type, TD_CLASS_COMPLEX) ? td_type_of(type)->component : type;
  void *element = TD_NEW(arena, char, td_type_size(type));
  td_store_bits(real, element, 0,
                td_type_is(real, TD_CLASS_FLOAT) ? td_float_encode(real, number) : (uint64_t)(int64_t)number);
  td_instruction *scalar = td_replacer_emit(r, TD_OP_CONSTANT, td_array_shape(arena, type, 0, NULL),
                                            &(td_attributes){.literal = {element, td_type_size(type)}}, 0, NULL);
  return shape->rank ? td_replacer_emit(r, TD_OP_BROADCAST, shape, NULL, TD_OPERANDS(scalar)) : scalar;
}

// It trades places with its caller, which a reader of HLO has made last, so that callees still come first.
td_replacer td_replacer_callee(td_replacer r, const char *name) {
  td_computation *caller = r.computation, *callee = td_computation_new(caller->module, name);
  size_t earlier = caller->id;
  caller->id = callee->id;
  callee->id = earlier;
  caller->module->computations.items[caller->id] = caller;
  caller->module->computations.items[callee->id] = callee;
  return (td_replacer){callee, r.original};
}
