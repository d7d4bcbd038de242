// Ops that compute or move arrays.
#include <string.h>

#include "compiler/stablehlo/import.h"

static const td_shape *result_shape(const shlo_step *s) {
  return shlo_joined_shape(s, s->op->result_count);
}

// For the converters that look at shapes before the verifier has.
static void expect_arrays(const shlo_step *s, size_t operand_count) {
  bool fits = s->operands.count == operand_count && s->op->result_count == 1 && td_shape_is_array(result_shape(s));
  for (size_t i = 0; fits && i < operand_count; i++) fits = td_shape_is_array(s->operands.items[i]->shape);
  MLIR_REQUIRE(s->file, fits, "it takes %zu arrays and gives one", operand_count);
}

static td_ints filled(const shlo_step *s, size_t count, int64_t first, int64_t step) {
  int64_t *items = TD_NEW(s->file->arena, int64_t, count);
  for (size_t i = 0; i < count; i++) items[i] = first + step * (int64_t)i;
  return (td_ints){count, items};
}

static void convert_regions(shlo_step *s) {
  td_instruction *instruction = &s->draft.instruction;
  instruction->called_count = s->op->region_count;
  instruction->called = TD_NEW(s->file->arena, td_computation *, s->op->region_count);
  for (size_t i = 0; i < s->op->region_count; i++) {
    instruction->called[i] = shlo_closed_region(s->im, &s->op->regions[i], td_op_of(instruction->opcode)->name);
  }
}

static void finish(shlo_step *s) {
  shlo_finish_as(s, s->draft.instruction.opcode);
}

void shlo_direct(shlo_step *s) {
  convert_regions(s);
  finish(s);
}

void shlo_identity(shlo_step *s) {
  MLIR_REQUIRE(s->file, s->operands.count == s->op->result_count, "it needs a result for each operand");
  for (size_t i = 0; i < s->operands.count; i++) shlo_bind(s->im, &s->op->results[i], s->operands.items[i]);
}

// shlo_use makes the instruction, in each computation that needs it.
void shlo_constant(shlo_step *s) {
  expect_arrays(s, 0);
  const mlir_tensor *tensor = mlir_tensor_of(shlo_property_named(s, "value"));
  MLIR_REQUIRE(s->file, td_shape_equal(tensor->shape, result_shape(s)), "it is %s, but its value is %s",
               td_shape_brief(result_shape(s)).text, td_shape_brief(tensor->shape).text);
  s->op->results->constant = tensor;
}

void shlo_dimension_size(shlo_step *s) {
  expect_arrays(s, 1);
  const td_shape *operand = s->operands.items[0]->shape;
  uint64_t dimension = (uint64_t)s->draft.attributes.kept.index;
  MLIR_REQUIRE(s->file, dimension < operand->rank && operand->dims[dimension] <= INT32_MAX,
               "%s has no dimension %" PRIu64 " that s32 can hold", td_shape_brief(operand).text, dimension);
  int32_t *size = TD_COPY(s->file->arena, int32_t, &(int32_t){(int32_t)operand->dims[dimension]}, 1);
  shlo_give(s, shlo_emit(s->im, TD_OP_CONSTANT, shlo_array_shape(s->im, TD_S32, (td_ints){0}),
                         &(td_attributes){.literal = {size, sizeof *size}}, (shlo_values){0}));
}

// The new dimensions come first.
void shlo_broadcast(shlo_step *s) {
  expect_arrays(s, 1);
  td_ints *dimensions = &s->draft.attributes.kept.dimensions;
  *dimensions = filled(s, s->operands.items[0]->shape->rank, (int64_t)dimensions->count, 1);
  finish(s);
}

// HLO's broadcast does not stretch a dimension of size 1, so a reshape drops those first.
void shlo_broadcast_in_dim(shlo_step *s) {
  expect_arrays(s, 1);
  const td_shape *operand = s->operands.items[0]->shape, *result = result_shape(s);
  td_ints *dimensions = &s->draft.attributes.kept.dimensions;
  MLIR_REQUIRE(s->file, dimensions->count == operand->rank, "broadcast_dimensions has %zu entries, but needs %zu",
               dimensions->count, operand->rank);
  int64_t sizes[TD_MAX_RANK], places[TD_MAX_RANK];
  size_t kept = 0;
  for (size_t i = 0; i < operand->rank; i++) {
    uint64_t place = (uint64_t)dimensions->items[i];
    if (operand->dims[i] == 1 && place < result->rank && result->dims[place] != 1) continue;
    sizes[kept] = operand->dims[i];
    places[kept++] = dimensions->items[i];
  }
  if (kept < operand->rank) {
    const td_shape *squeezed = shlo_array_shape(s->im, operand->type, (td_ints){kept, sizes});
    s->operands.items[0] = shlo_emit(s->im, TD_OP_RESHAPE, squeezed, NULL, s->operands);
    *dimensions = td_ints_copy(s->file->arena, (td_ints){kept, places});
  }
  finish(s);
}

void shlo_convolution(shlo_step *s) {
  expect_arrays(s, 2);
  const td_shape *kernel = s->operands.items[1]->shape;
  td_attributes *attributes = &s->draft.attributes.kept;
  td_ints spatial = attributes->conv.kernel_spatial;
  int64_t *sizes = TD_NEW(s->file->arena, int64_t, spatial.count);
  for (size_t i = 0; i < spatial.count; i++) {
    if ((uint64_t)spatial.items[i] < kernel->rank) sizes[i] = kernel->dims[spatial.items[i]];
  }
  attributes->window.size = (td_ints){spatial.count, sizes};
  finish(s);
}

void shlo_dot(shlo_step *s) {
  expect_arrays(s, 2);
  s->draft.attributes.kept.dot =
      (td_dot_dims){filled(s, 1, (int64_t)s->operands.items[0]->shape->rank - 1, 0), filled(s, 1, 0, 0)};
  finish(s);
}

static td_dot_algorithm read_algorithm(const shlo_step *s) {
  const char *sum = mlir_type_name(shlo_property_named(s, "accumulation_type"));
  const char *factor = mlir_type_name(shlo_property_named(s, "lhs_precision_type"));
  if (!sum || !factor) return TD_DOT_UNSTATED;
  if (strcmp(sum, "f64") == 0) return TD_DOT_F64;
  bool is_one_pass = mlir_integer(shlo_property_named(s, "num_primitive_operations")) == 1;
  if (!is_one_pass || strcmp(factor, "f32") == 0 || strcmp(factor, "f64") == 0) return TD_DOT_F32;
  return strcmp(factor, "bf16") == 0 ? TD_DOT_BF16 : TD_DOT_TF32;
}

void shlo_dot_general(shlo_step *s) {
  s->draft.attributes.dot_algorithm = read_algorithm(s);
  shlo_direct(s);
}

// The third operand repeats the result's dimensions.
void shlo_rng(shlo_step *s) {
  expect_arrays(s, 3);
  s->operands.count = 2;
  finish(s);
}

void shlo_sort(shlo_step *s) {
  td_ints *dimension = &s->draft.attributes.kept.dimensions;
  if (s->operands.count && dimension->items[0] < 0) {
    *dimension = filled(s, 1, dimension->items[0] + (int64_t)s->operands.items[0]->shape->rank, 0);
  }
  shlo_direct(s);
}

static void promote(shlo_step *s, shlo_value *operand, td_type type) {
  const td_shape *shape = (*operand)->shape;
  const td_type_info *from = td_type_of(shape->type), *to = td_type_of(type);
  bool is_kin = from->type_class == to->type_class || (from->type_class | to->type_class) == TD_CLASS_INTEGER;
  if (shape->type == type || !from->type_class || !is_kin || from->bits > to->bits) return;
  *operand =
      shlo_emit(s->im, TD_OP_CONVERT, shlo_array_shape(s->im, type, td_shape_dims(shape)), NULL, SHLO_VALUES(*operand));
}

// StableHLO lets the body work in wider types than the operands have.
void shlo_reducing(shlo_step *s) {
  convert_regions(s);
  const td_instruction *instruction = &s->draft.instruction;
  const td_instructions *parameters = instruction->called_count == 1 ? &instruction->called[0]->parameters : NULL;
  size_t count = parameters ? parameters->count / 2 : 0;
  for (size_t i = 0, data = 0; count && i < s->operands.count; i++) {
    bool is_indices = instruction->opcode == TD_OP_SCATTER && i == count;
    if (!is_indices) promote(s, &s->operands.items[i], parameters->items[data++ % count]->shape->type);
  }
  finish(s);
}

void shlo_windowed(shlo_step *s) {
  td_window *window = &s->draft.attributes.kept.window;
  window->reversal = filled(s, window->size.count, 0, 0);
  if (s->draft.instruction.opcode == TD_OP_SELECT_AND_SCATTER) {
    window->base_dilation = window->window_dilation = filled(s, window->size.count, 1, 0);
  }
  shlo_reducing(s);
}
