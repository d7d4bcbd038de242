#include "compiler/library/convolution.h"

#include "compiler/rewrite/emit.h"
#include "core/base/message.h"

#define FORWARD TD__LIBRARY_CONVOLUTION__KIND__FORWARD
#define DATA_GRADIENT TD__LIBRARY_CONVOLUTION__KIND__DATA_GRADIENT
#define FILTER_GRADIENT TD__LIBRARY_CONVOLUTION__KIND__FILTER_GRADIENT

enum {
  LEAST_FEATURES = 16,
  MOST_GROWTH = 8,  // Of an input whose padding is written out.
};

// ---- Which convolution it is ----

// Gradients of filters have the images' batch as their feature, and slide one image over another.
static bool is_filter_gradient(const td_instruction *convolution) {
  const td_attributes *a = convolution->attributes;
  if (a->batch_group_count > 1) return true;
  return a->feature_group_count == 1 && a->conv.input_feature == 0 &&
         td_joined_size(convolution->operands[1]->shape, a->conv.kernel_spatial) >=
             td_joined_size(convolution->shape, a->conv.output_spatial);
}

// Gradients of inputs reverse the filter, and undo a stride by spreading the images out.
static bool is_data_gradient(const td_window *window) {
  bool is_spread = false, has_reversed = false, has_straight = false;
  for (size_t s = 0; s < window->size.count; s++) {
    if (window->stride.items[s] > 1) return false;
    is_spread |= window->base_dilation.items[s] > 1;
    if (window->size.items[s] > 1) *(window->reversal.items[s] ? &has_reversed : &has_straight) = true;
  }
  return is_spread || (has_reversed && !has_straight);
}

void td_find_convolution_roles(Td__LibraryConvolution__Kind kind, td_conv_dims *d, int64_t *roles[3][2]) {
  int64_t *forward[3][2] = {{&d->input_batch, &d->input_feature},
                            {&d->kernel_output_feature, &d->kernel_input_feature},
                            {&d->output_batch, &d->output_feature}};
  for (size_t i = 0; i < 3; i++) {
    bool is_swapped = kind == FILTER_GRADIENT || (kind == DATA_GRADIENT && i == 1);
    roles[i][0] = forward[i][is_swapped];
    roles[i][1] = forward[i][!is_swapped];
  }
}

// ---- Its geometry ----

static bool is_in_range(const td_window *w, size_t s) {
  int64_t most_step = TD_MAX(TD_MAX(w->stride.items[s], w->base_dilation.items[s]), w->window_dilation.items[s]);
  return most_step <= INT16_MAX && TD_MIN(w->pad_low.items[s], w->pad_high.items[s]) >= -INT16_MAX &&
         TD_MAX(w->pad_low.items[s], w->pad_high.items[s]) <= INT16_MAX;
}

// Returns how many times larger the input becomes if its extra padding is written out.
static double find_axis(const td_instruction *convolution, size_t s, td_convolution_form *form) {
  const td_attributes *a = convolution->attributes;
  const td_window *w = &a->window;
  int64_t given = convolution->operands[0]->shape->dims[a->conv.input_spatial.items[s]];
  int64_t made = convolution->shape->dims[a->conv.output_spatial.items[s]];
  int64_t input = (given - 1) * w->base_dilation.items[s] + 1, taps = w->size.items[s], output = made;
  int64_t stride = w->stride.items[s], dilation = w->window_dilation.items[s], before = w->pad_low.items[s];
  if (form->kind == FILTER_GRADIENT) {
    taps = made, output = w->size.items[s], stride = dilation, dilation = w->stride.items[s];
  } else if (form->kind == DATA_GRADIENT) {
    input = made, output = given, stride = w->base_dilation.items[s], before = (taps - 1) * dilation - before;
  }
  // A stride leaves a choice of the padding at the end.
  int64_t least = (output - 1) * stride + (taps - 1) * dilation + 1 - input - before;
  int64_t after = TD_MIN(TD_MAX(TD_MAX(before, 0), least), least + stride - 1);
  td_convolution_axis *axis = &form->axes[s];
  *axis = (td_convolution_axis){stride, dilation, TD_MAX(before, 0), TD_MAX(after, 0)};
  // Off the tensor cores, only the library's slowest engine takes padding that differs between the ends.
  if (!form->has_tensor_cores) axis->before = axis->after = TD_MIN(axis->before, axis->after);
  axis->extra_before = before - axis->before;
  axis->extra_after = after - axis->after;
  return (double)(input + axis->extra_before + axis->extra_after) /
         (double)(form->kind == DATA_GRADIENT ? made : given);
}

static bool find_axes(const td_instruction *convolution, td_convolution_form *form) {
  double growth = 1;
  for (size_t s = 0; s < convolution->attributes->window.size.count; s++) {
    if (!is_in_range(&convolution->attributes->window, s) || (growth *= find_axis(convolution, s, form)) <= 0)
      return false;
  }
  return growth <= MOST_GROWTH;
}

static bool has_sizes_for_library(const td_target *target, const td_instruction *convolution,
                                  const td_convolution_form *form) {
  const td_conv_dims *d = &convolution->attributes->conv;
  const td_shape *lhs = convolution->operands[0]->shape, *rhs = convolution->operands[1]->shape;
  int64_t features = rhs->dims[d->kernel_output_feature], batch = convolution->shape->dims[d->output_batch];
  if (TD_MAX(features, lhs->dims[form->dimensions[0].items[1]]) < LEAST_FEATURES) return false;
  if (form->kind == FILTER_GRADIENT) batch = TD_ROUND_UP(batch, form->feature_multiple);
  td_product_sizes sizes = {form->groups, batch * td_joined_size(convolution->shape, d->output_spatial),
                            td_shape_element_count(rhs) / features, features / form->groups};
  bool is_ours_too = form->has_tensor_cores && target->tensor_core_types && sizes.columns > 1;
  return td_is_work_for_library(sizes, is_ours_too);
}

static bool has_types_for_library(const td_target *target, const td_instruction *convolution) {
  td_type type = convolution->shape->type;
  for (size_t i = 0; i < 3; i++) {
    const td_instruction *x = i < 2 ? convolution->operands[i] : convolution;
    if (x->shape->type != type || !td_count_of(x) || td_count_of(x) >= INT32_MAX) return false;
  }
  return type == TD_F32 || type == TD_F64 ||
         (td_type_size(type) == 2 && td_has_tensor_cores_for(target, convolution, type));
}

bool td_find_convolution_form(td_arena *arena, const td_target *target, const td_instruction *convolution,
                              td_convolution_form *form) {
  if (convolution->opcode != TD_OP_CONVOLUTION || !has_types_for_library(target, convolution)) return false;
  const td_attributes *a = convolution->attributes;
  if (a->window.size.count < 1 || a->window.size.count > TD_MOST_SPATIAL) return false;
  if (a->feature_group_count > 1 && a->batch_group_count > 1) return false;
  td_type type = convolution->shape->type;
  form->kind = is_filter_gradient(convolution) ? FILTER_GRADIENT
               : is_data_gradient(&a->window)  ? DATA_GRADIENT
                                               : FORWARD;
  form->groups = a->feature_group_count * a->batch_group_count;
  form->has_tensor_cores = td_has_tensor_cores_for(target, convolution, type);
  form->feature_multiple =
      form->has_tensor_cores && form->groups == 1 ? (int64_t)(TD_LIBRARY_ALIGNMENT / td_type_size(type)) : 1;
  td_conv_dims dims = a->conv;
  const td_ints spatial[] = {dims.input_spatial, dims.kernel_spatial, dims.output_spatial};
  int64_t *roles[3][2];
  td_find_convolution_roles(form->kind, &dims, roles);
  for (size_t i = 0; i < 3; i++)
    form->dimensions[i] = td_ints_join(arena, TD_INTS(*roles[i][0], *roles[i][1]), spatial[i]);
  return find_axes(convolution, form) && has_sizes_for_library(target, convolution, form);
}

// ---- Describing it ----

// An array in the order of LibraryConvolution.
typedef struct tensor {
  const td_instruction *source;
  td_ints sizes, strides;
} tensor;

static tensor tensor_of(td_arena *arena, const td_instruction *x, td_ints dimensions) {
  return (tensor){x, td_pick(arena, x->shape->dims, dimensions),
                  td_pick(arena, td_dense_view(arena, x).strides.items, dimensions)};
}

// In HLO the groups divide this filter's second dimension, and for the library its first. So the operand has to be a
// view of an array that has the groups outermost. The source is NULL if it is not.
static tensor regrouped_filter(td_arena *arena, const td_instruction *filter, const td_convolution_form *form) {
  const td_instruction *split = filter->opcode == TD_OP_RESHAPE ? filter->operands[0] : NULL;
  if (!split || split->opcode != TD_OP_TRANSPOSE || split->shape->rank != filter->shape->rank + 1) return (tensor){0};
  td_view view = td_transposed_view(arena, split, td_dense_view(arena, split->operands[0]));
  td_ints dimensions = form->dimensions[1];
  int64_t group = dimensions.items[1], first = 0;
  int64_t *sizes = TD_NEW(arena, int64_t, dimensions.count), *strides = TD_NEW(arena, int64_t, dimensions.count);
  for (size_t i = dimensions.count; i--;) {
    first = dimensions.items[i] + (dimensions.items[i] >= group);
    sizes[i] = split->shape->dims[first];
    strides[i] = view.strides.items[first];
    if (sizes[i] * (i == 1 ? form->groups : 1) != filter->shape->dims[dimensions.items[i]]) return (tensor){0};
  }
  sizes[0] *= form->groups;
  strides[0] = td_joined_stride(view, TD_INTS(group, first));
  return (tensor){view.source, {dimensions.count, sizes}, {dimensions.count, strides}};
}

// NULL unless it lies so. A lone spatial dimension gets another, of size 1, before it.
static Td__LibraryArray *describe_tensor(td_arena *arena, tensor t, bool has_features_last) {
  size_t rank = t.sizes.count;
  int64_t *strides = TD_NEW(arena, int64_t, rank), stride = 1;
  for (size_t place = rank; place--;) {
    size_t i = !has_features_last || !place ? place : place == rank - 1 ? 1 : place + 1;
    if (t.sizes.items[i] > 1 && t.strides.items[i] != stride) return NULL;
    strides[i] = stride;
    stride *= t.sizes.items[i];
  }
  td_type type = t.source->shape->type;
  const int64_t *sizes = t.sizes.items;
  if (rank > 3) return td_new_library_array(arena, type, t.sizes, (td_ints){rank, strides});
  return td_new_library_array(arena, type, TD_INTS(sizes[0], sizes[1], 1, sizes[2]),
                              TD_INTS(strides[0], strides[1], strides[2] * sizes[2], strides[2]));
}

static bool describe_tensors(td_arena *arena, const tensor *tensors, bool has_features_last,
                             Td__LibraryArray **arrays) {
  for (size_t i = 0; i < 3; i++) {
    if (!(arrays[i] = describe_tensor(arena, tensors[i], has_features_last))) return false;
  }
  return true;
}

static bool describe_window(td_arena *arena, const td_window *window, const td_convolution_form *form,
                            Td__LibraryConvolution *c) {
  size_t count = TD_MAX(window->size.count, 2), added = count - window->size.count;
  c->n_padding_before = c->n_padding_after = c->n_strides = c->n_dilations = count;
  c->padding_before = TD_NEW(arena, int64_t, 4 * count);
  c->padding_after = c->padding_before + count;
  c->strides = c->padding_after + count;
  c->dilations = c->strides + count;
  c->strides[0] = c->dilations[0] = 1;
  for (size_t s = 0; s < window->size.count; s++) {
    td_convolution_axis axis = form->axes[s];
    bool is_gradient = form->kind == DATA_GRADIENT;
    if (axis.extra_before || axis.extra_after || (!is_gradient && window->base_dilation.items[s] > 1)) return false;
    if (window->size.items[s] > 1 && (window->reversal.items[s] != 0) != is_gradient) return false;
    c->padding_before[added + s] = axis.before;
    c->padding_after[added + s] = axis.after;
    c->strides[added + s] = axis.stride;
    c->dilations[added + s] = axis.dilation;
  }
  return true;
}

td_library_call *td_describe_convolution(td_arena *arena, const td_instruction *convolution,
                                         const td_convolution_form *form) {
  // Which of the operands and the result are the input, the filter and the output.
  static const size_t places[][3] = {[FORWARD] = {0, 1, 2}, [DATA_GRADIENT] = {2, 1, 0}, [FILTER_GRADIENT] = {0, 2, 1}};
  tensor tensors[3];
  for (size_t i = 0; i < 3; i++)
    tensors[i] = tensor_of(arena, i < 2 ? convolution->operands[i] : convolution, form->dimensions[i]);
  if (form->kind == DATA_GRADIENT && form->groups > 1) tensors[1] = regrouped_filter(arena, tensors[1].source, form);
  Td__LibraryArray *arrays[3];
  if (!tensors[1].source) return NULL;
  // The library would take other strides too, but its documents promise only these two layouts.
  if (!describe_tensors(arena, tensors, true, arrays) &&
      (form->has_tensor_cores || !describe_tensors(arena, tensors, false, arrays)))
    return NULL;
  Td__LibraryConvolution *c = td_message_new(arena, &td__library_convolution__descriptor);
  c->kind = form->kind;
  c->input = arrays[places[c->kind][0]];
  c->filter = arrays[places[c->kind][1]];
  c->output = arrays[places[c->kind][2]];
  if ((c->input->dimensions[1] | c->output->dimensions[1]) % form->feature_multiple) return NULL;
  if (!describe_window(arena, &convolution->attributes->window, form, c)) return NULL;
  // Each feature of a depthwise convolution is a sum of its own, and no product of matrices.
  td_library_call *call =
      td_new_library_call(arena, convolution, form->has_tensor_cores && c->filter->dimensions[1] > 1);
  call->message->kind_case = TD__LIBRARY_CALL__KIND_CONVOLUTION;
  call->message->convolution = c;
  for (size_t i = 0; i < 2; i++) TD_PUSH(arena, &call->inputs, (td_library_input){arrays[i], tensors[i].source});
  call->result = arrays[2];
  return call;
}
