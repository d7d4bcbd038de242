#include "compiler/library/calls.h"

#include "compiler/rewrite/match.h"
#include "core/base/message.h"

enum { LEAST_SIDE = 16, LEAST_PRODUCTS = 1 << 22 };
// The cuDNN algorithms that we call do not split a sum, so they would leave most of a GPU idle on a filter's gradient.
enum { FEW_RESULTS = 1 << 17, LONG_SUM = 1 << 11 };

static td_ints batch_dimensions(const td_instruction *dot, size_t number) {
  return number ? dot->attributes->dot.rhs_batch : dot->attributes->dot.lhs_batch;
}

static td_ints contracting_dimensions(const td_instruction *dot, size_t number) {
  return number ? dot->attributes->dot.rhs_contracting : dot->attributes->dot.lhs_contracting;
}

static bool is_free(const td_instruction *dot, size_t number, int64_t dimension) {
  return !td_ints_contain(batch_dimensions(dot, number), dimension) &&
         !td_ints_contain(contracting_dimensions(dot, number), dimension);
}

td_ints td_free_dimensions(td_arena *arena, const td_instruction *dot, size_t number) {
  size_t rank = dot->operands[number]->shape->rank, count = 0;
  int64_t *dimensions = TD_NEW(arena, int64_t, rank);
  for (int64_t d = 0; d < (int64_t)rank; d++) {
    if (is_free(dot, number, d)) dimensions[count++] = d;
  }
  return (td_ints){count, dimensions};
}

static int64_t size_of(const td_shape *shape, td_ints dimensions) {
  int64_t size = 1;
  for (size_t i = 0; i < dimensions.count; i++) size *= shape->dims[dimensions.items[i]];
  return size;
}

static int64_t stride_of(const td_shape *shape, int64_t dimension) {
  int64_t stride = 1;
  for (size_t d = (size_t)dimension + 1; d < shape->rank; d++) stride *= shape->dims[d];
  return stride;
}

bool td_suits_library(const td_instruction *instruction) {
  if (instruction->opcode != TD_OP_DOT && instruction->opcode != TD_OP_CONVOLUTION) return false;
  const td_attributes *a = instruction->attributes;
  const td_shape *rhs = instruction->operands[1]->shape, *result = instruction->shape;
  int64_t count = td_shape_element_count(result);
  if (!td_type_is(rhs->type, TD_CLASS_FLOAT) || td_type_size(rhs->type) < 2 || !count || !td_shape_element_count(rhs))
    return false;
  if (!td_shape_element_count(instruction->operands[0]->shape)) return false;
  int64_t batch = 0, steps = 0, columns = 0;
  if (instruction->opcode == TD_OP_DOT) {
    if (result->type != rhs->type && !(td_type_size(rhs->type) == 2 && result->type == TD_F32)) return false;
    batch = size_of(rhs, a->dot.rhs_batch);
    steps = size_of(rhs, a->dot.rhs_contracting);
    columns = td_shape_element_count(rhs) / batch / steps;
  } else {
    size_t spatial_count = a->window.size.count;
    if (result->type != rhs->type || a->batch_group_count > 1 || spatial_count < 1 || spatial_count > 3) return false;
    batch = a->feature_group_count;
    columns = rhs->dims[a->conv.kernel_output_feature] / batch;
    steps = td_shape_element_count(rhs) / batch / columns;
    if (count < FEW_RESULTS && steps >= LONG_SUM) return false;
  }
  return TD_MIN(TD_MIN(steps, columns), count / batch / columns) >= LEAST_SIDE &&
         (double)count * (double)steps >= LEAST_PRODUCTS;
}

// The stride of these dimensions taken as one, or 0 if they do not lie so.
static int64_t joined_stride(const td_shape *shape, td_ints dimensions) {
  int64_t stride = 0, span = 0;
  for (size_t i = dimensions.count; i--;) {
    int64_t d = dimensions.items[i], own = stride_of(shape, d);
    if (shape->dims[d] == 1) continue;
    if (stride && own != span) return 0;
    stride = stride ? stride : own;
    span = own * shape->dims[d];
  }
  return stride ? stride : td_shape_element_count(shape);
}

static Td__LibraryArray *new_array(td_arena *arena, td_type type, size_t rank) {
  Td__LibraryArray *array = td_message_new(arena, &td__library_array__descriptor);
  array->element_type = (int32_t)type;
  array->n_dimensions = array->n_strides = rank;
  array->dimensions = TD_NEW(arena, int64_t, rank);
  array->strides = TD_NEW(arena, int64_t, rank);
  return array;
}

// Each matrix lies whole in memory, by rows or by columns. Otherwise NULL.
static Td__LibraryArray *describe_matrices(td_arena *arena, const td_instruction *dot, size_t number) {
  const td_shape *shape = dot->operands[number]->shape;
  td_ints groups[3] = {batch_dimensions(dot, number)};
  groups[1 + number] = td_free_dimensions(arena, dot, number);
  groups[2 - number] = contracting_dimensions(dot, number);
  Td__LibraryArray *array = new_array(arena, shape->type, 3);
  for (size_t i = 0; i < 3; i++) {
    array->dimensions[i] = size_of(shape, groups[i]);
    array->strides[i] = joined_stride(shape, groups[i]);
    if (!array->strides[i]) return NULL;
  }
  return array->strides[0] == array->dimensions[1] * array->dimensions[2] ? array : NULL;
}

bool td_is_matrix_operand(td_arena *arena, const td_instruction *dot, size_t number) {
  return describe_matrices(arena, dot, number) != NULL;
}

static bool describe_product(td_arena *arena, const td_instruction *dot, td_library_call *call) {
  call->message->kind_case = TD__LIBRARY_CALL__KIND_PRODUCT;
  Td__LibraryProduct *product = call->message->product = td_message_new(arena, &td__library_product__descriptor);
  call->arrays[0] = product->lhs = describe_matrices(arena, dot, 0);
  call->arrays[1] = product->rhs = describe_matrices(arena, dot, 1);
  if (!product->lhs || !product->rhs) return false;
  int64_t rows = product->lhs->dimensions[1], columns = product->rhs->dimensions[2];
  call->arrays[2] = product->result = new_array(arena, dot->shape->type, 3);
  product->result->dimensions = TD_COPY(arena, int64_t, TD_INTS(product->lhs->dimensions[0], rows, columns).items, 3);
  product->result->strides = TD_COPY(arena, int64_t, TD_INTS(rows * columns, columns, 1).items, 3);
  product->allows_tf32 = call->allows_tf32;
  return true;
}

static Td__LibraryArray *describe_images(td_arena *arena, const td_shape *shape, int64_t first, int64_t second,
                                         td_ints spatial) {
  Td__LibraryArray *array = new_array(arena, shape->type, shape->rank);
  for (size_t i = 0; i < shape->rank; i++) {
    int64_t d = i == 0 ? first : i == 1 ? second : spatial.items[i - 2];
    array->dimensions[i] = shape->dims[d];
    array->strides[i] = stride_of(shape, d);
  }
  return array;
}

static bool describe_convolution(td_arena *arena, const td_instruction *instruction, td_library_call *call) {
  const td_window *window = &instruction->attributes->window;
  const td_conv_dims *dims = &instruction->attributes->conv;
  size_t count = window->size.count;
  for (size_t s = 0; s < count; s++) {
    int64_t padding = window->pad_low.items[s];
    if (padding < 0 || padding != window->pad_high.items[s] || window->base_dilation.items[s] > 1 ||
        window->reversal.items[s])
      return false;
  }
  call->message->kind_case = TD__LIBRARY_CALL__KIND_CONVOLUTION;
  Td__LibraryConvolution *c = call->message->convolution = td_message_new(arena, &td__library_convolution__descriptor);
  call->arrays[0] = c->input = describe_images(arena, instruction->operands[0]->shape, dims->input_batch,
                                               dims->input_feature, dims->input_spatial);
  call->arrays[1] = c->filter = describe_images(arena, instruction->operands[1]->shape, dims->kernel_output_feature,
                                                dims->kernel_input_feature, dims->kernel_spatial);
  call->arrays[2] = c->result =
      describe_images(arena, instruction->shape, dims->output_batch, dims->output_feature, dims->output_spatial);
  c->allows_tf32 = call->allows_tf32;
  c->n_padding = c->n_strides = c->n_dilations = count;
  c->padding = TD_COPY(arena, int64_t, window->pad_low.items, count);
  c->strides = TD_COPY(arena, int64_t, window->stride.items, count);
  c->dilations = TD_COPY(arena, int64_t, window->window_dilation.items, count);
  c->group_count = instruction->attributes->feature_group_count;
  return true;
}

td_library_call *td_describe_library_call(td_arena *arena, const td_instruction *instruction) {
  if (!td_suits_library(instruction)) return NULL;
  td_library_call *call = TD_NEW(arena, td_library_call, 1);
  call->message = td_message_new(arena, &td__library_call__descriptor);
  call->allows_tf32 = td_allows_tf32(instruction);
  return (instruction->opcode == TD_OP_DOT ? describe_product : describe_convolution)(arena, instruction, call) ? call
                                                                                                                : NULL;
}

const char *td_library_name(const td_library_call *call) {
  return call->message->kind_case == TD__LIBRARY_CALL__KIND_PRODUCT ? "cuBLASLt" : "cuDNN";
}

bool td_library_uses_tensor_cores(const td_library_call *call, const td_target *target) {
  td_type type = (td_type)call->arrays[0]->element_type;
  if (type == TD_F16) return true;
  return target->compute_capability >= 80 && (type == TD_BF16 || (type == TD_F32 && call->allows_tf32));
}

void td_place_for_libraries(const td_computation *computation, td_placement *placements) {
  for (size_t id = 0; id < computation->instructions.count; id++) {
    const td_instruction *x = computation->instructions.items[id];
    if (!td_describe_library_call(computation->module->arena, x)) continue;
    td_placement *lhs = &placements[x->operands[0]->id], *rhs = &placements[x->operands[1]->id];
    if (placements[id] != TD_FUSED && *lhs != TD_FUSED && *rhs != TD_FUSED) placements[id] = *lhs = *rhs = TD_IN_MEMORY;
  }
}
