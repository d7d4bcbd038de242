// Making the instructions, values and computations that ops are converted to.
#include "compiler/stablehlo/import.h"

enum { CONSTANT_BYTES_PER_WORK = 64 };

static void set_place(const shlo_importer *im, td_instruction *instruction) {
  instruction->file = im->place.file;
  instruction->line = im->place.line;
  instruction->column = im->place.column;
}

shlo_value shlo_emit(shlo_importer *im, td_opcode opcode, const td_shape *shape, const td_attributes *attributes,
                     shlo_values operands) {
  td_instruction prototype = {opcode, .shape = shape, .operand_count = operands.count, .operands = operands.items};
  if (attributes) prototype.attributes = TD_COPY(im->file.arena, td_attributes, attributes, 1);
  set_place(im, &prototype);
  return td_computation_append(im->scope->reader.computation, &prototype);
}

shlo_value shlo_emit_draft(shlo_step *s, const td_shape *shape, shlo_values operands) {
  td_instruction *made = &s->draft.instruction;
  made->shape = shape;
  made->operand_count = operands.count;
  made->operands = operands.items;
  set_place(s->im, made);
  mlir_try(s->file, td_append_draft(&s->im->scope->reader, &s->draft, &made));
  return made;
}

shlo_value shlo_tuple(shlo_importer *im, shlo_values elements) {
  const td_shape **shapes = TD_NEW(im->file.arena, const td_shape *, elements.count);
  for (size_t i = 0; i < elements.count; i++) shapes[i] = elements.items[i]->shape;
  return shlo_emit(im, TD_OP_TUPLE, mlir_tuple_shape(&im->file, elements.count, shapes), NULL, elements);
}

shlo_value shlo_join(shlo_importer *im, shlo_values values) {
  if (values.count != 1) return shlo_tuple(im, values);
  mlir_charge_shape(&im->file, values.items[0]->shape);
  return values.items[0];
}

shlo_value shlo_element(shlo_importer *im, shlo_value tuple, size_t index) {
  MLIR_REQUIRE(&im->file, index < tuple->shape->tuple_size, "it needs more values than %s has",
               td_shape_brief(tuple->shape).text);
  return shlo_emit(im, TD_OP_GET_TUPLE_ELEMENT, &tuple->shape->elements[index],
                   &(td_attributes){.index = (int64_t)index}, SHLO_VALUES(tuple));
}

const td_shape *shlo_array_shape(shlo_importer *im, td_type type, td_ints dims) {
  const td_shape *shape = td_array_shape(im->file.arena, type, dims.count, dims.items);
  mlir_try(&im->file, td_shape_check(shape));
  return shape;
}

// ---- Values ----

static shlo_value emit_constant(shlo_importer *im, const mlir_tensor *tensor) {
  const td_attributes literal = {.literal = tensor->data};
  mlir_charge(&im->file, tensor->data.size / CONSTANT_BYTES_PER_WORK);
  if (!tensor->is_splat || !tensor->shape->rank) {
    return shlo_emit(im, TD_OP_CONSTANT, tensor->shape, &literal, (shlo_values){0});
  }
  const td_shape *scalar = shlo_array_shape(im, tensor->shape->type, (td_ints){0});
  shlo_value element = shlo_emit(im, TD_OP_CONSTANT, scalar, &literal, (shlo_values){0});
  return shlo_emit(im, TD_OP_BROADCAST, tensor->shape, NULL, SHLO_VALUES(element));
}

shlo_value shlo_use(shlo_importer *im, mlir_value *value) {
  if (value->scope == im->scope) return value->made;
  void **slot = td_map_slot(im->file.arena, &im->scope->brought_in, (const void *)&value, sizeof value);
  MLIR_SUPPORT(&im->file, *slot || value->constant,
               "only a loop or a branch can use a value from outside that is no constant");
  if (!*slot) *slot = emit_constant(im, value->constant);
  return *slot;
}

void shlo_bind(shlo_importer *im, mlir_value *value, shlo_value made) {
  const td_shape *declared = mlir_shape(value->type);
  MLIR_REQUIRE(&im->file, !declared || td_shape_equal(declared, made->shape), "a value of %s is declared as %s",
               td_shape_brief(made->shape).text, td_shape_brief(declared).text);
  value->scope = im->scope;
  value->made = made;
  int index = shlo_known_index(im, made);
  value->constant = index == SHLO_NO_INDEX ? NULL : shlo_index_tensor(im, made->shape, index);
}

const td_shape *shlo_shape_of(shlo_importer *im, const mlir_value *value) {
  const td_shape *shape = mlir_shape(value->type);
  MLIR_REQUIRE(&im->file, shape, "a value's type is not VHLO's");
  return shape;
}

const td_shape *shlo_tuple_shape(const shlo_step *s, size_t count) {
  const td_shape **shapes = TD_NEW(s->file->arena, const td_shape *, count);
  for (size_t i = 0; i < count; i++) shapes[i] = shlo_shape_of(s->im, &s->op->results[i]);
  return mlir_tuple_shape(s->file, count, shapes);
}

const td_shape *shlo_joined_shape(const shlo_step *s, size_t count) {
  return count == 1 ? shlo_shape_of(s->im, s->op->results) : shlo_tuple_shape(s, count);
}

void shlo_give_elements(shlo_step *s, shlo_value tuple, size_t count) {
  for (size_t i = 0; i < count; i++) shlo_bind(s->im, &s->op->results[i], shlo_element(s->im, tuple, i));
}

void shlo_give(shlo_step *s, shlo_value joined) {
  if (s->op->result_count == 1) {
    shlo_bind(s->im, s->op->results, joined);
  } else {
    shlo_give_elements(s, joined, s->op->result_count);
  }
}

void shlo_finish_as(shlo_step *s, td_opcode opcode) {
  s->draft.instruction.opcode = opcode;
  shlo_give(s, shlo_emit_draft(s, shlo_joined_shape(s, s->op->result_count), s->operands));
}

// ---- Computations ----

shlo_scope *shlo_enter(shlo_importer *im, const char *name) {
  shlo_scope *outer = im->scope;
  im->scope = TD_NEW(im->file.arena, shlo_scope, 1);
  im->scope->reader.computation = td_computation_new(im->module, name);
  return outer;
}

td_computation *shlo_leave(shlo_importer *im, shlo_scope *outer, shlo_value root) {
  td_computation *computation = im->scope->reader.computation;
  computation->root = root;
  im->scope = outer;
  return computation;
}

shlo_value shlo_parameter(shlo_importer *im, const td_shape *shape) {
  int64_t number = (int64_t)im->scope->reader.computation->parameters.count;
  return shlo_emit(im, TD_OP_PARAMETER, shape, &(td_attributes){.index = number}, (shlo_values){0});
}
