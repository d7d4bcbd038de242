// Reductions, windows and products.
#include <string.h>

#include "client/builder/builder.h"
#include "client/builder/dimensions.h"

td_op *td_op_map(td_ops arrays, td_subroutine *function) {
  td_dimension_list room;
  td_ints all = td_ints_rising(0, arrays.count ? td_op_shape(arrays.items[0]).rank : 0, &room);
  return TD_ADD_OP(MAP, {arrays}, TD_CALLING(function), .attributes.dimensions = all);
}

td_subroutine *td_builder_scalar_op(td_program_builder *builder, td_type type, td_op *op(td_op *, td_op *)) {
  td_program_builder *nested = td_builder_nested(builder, "scalar_op");
  td_op *x = td_op_parameter(nested, 0, TD_SCALAR(type));
  return td_builder_finish(op(x, td_op_parameter(nested, 1, TD_SCALAR(type))));
}

td_op *td_op_reduce(td_ops arrays, td_ops initial, td_subroutine *combine, td_ints dimensions) {
  return TD_ADD_OP(REDUCE, {arrays, initial}, TD_CALLING(combine), .attributes.dimensions = dimensions);
}

td_op *td_op_scan(td_ops inputs, td_ops carries, td_subroutine *step, int64_t dimension, bool is_reverse) {
  return TD_ADD_OP(
      SCAN, {inputs, carries}, TD_CALLING(step),
      .attributes = {
          .dimensions = TD_INTS(dimension), .carry_count = (int64_t)carries.count, .is_reverse = is_reverse});
}

// A window with every list filled in.
typedef struct full_window {
  td_window window;
  td_dimension_list ones, zeros, low, high;
} full_window;

// Returns false for numbers that are out of range, which shape inference then explains.
static bool same_padding(const td_window *window, size_t i, int64_t size, int64_t *total) {
  int64_t stride = window->stride.items[i], base = 0, covered = 0;
  const int64_t factors[] = {stride, window->size.items[i], window->base_dilation.items[i],
                             window->window_dilation.items[i]};
  for (size_t n = 0; n < TD_COUNT(factors); n++) {
    if (factors[n] < 1 || factors[n] > TD_MAX_ARRAY_BYTES) return false;
  }
  if (!size || __builtin_mul_overflow(size - 1, factors[2], &base) ||
      __builtin_mul_overflow(factors[1] - 1, factors[3], &covered)) {
    return false;
  }
  // From the last position, the window reaches `covered` further, and the array `base % stride`.
  *total = TD_MAX(covered - base % stride, 0);
  return true;
}

static td_status fill_window(td_window_options given, td_ints sizes, full_window *full) {
  size_t rank = sizes.count;
  td_window *window = &full->window;
  *window = (td_window){.size = td_ints_or(given.size, rank, 1, &full->ones),
                        .stride = td_ints_or(given.stride, rank, 1, &full->ones),
                        .pad_low = td_ints_or(given.pad_low, rank, 0, &full->low),
                        .pad_high = td_ints_or(given.pad_high, rank, 0, &full->high),
                        .base_dilation = td_ints_or(given.base_dilation, rank, 1, &full->ones),
                        .window_dilation = td_ints_or(given.window_dilation, rank, 1, &full->ones),
                        .reversal = td_ints_or(given.reversal, rank, 0, &full->zeros)};
  if (given.padding == TD_PADDING_VALID) return NULL;
  if (given.pad_low.count || given.pad_high.count) return td_invalid("a window has both `same` and explicit padding");
  bool counts_agree = window->size.count == rank && window->stride.count == rank &&
                      window->base_dilation.count == rank && window->window_dilation.count == rank;
  for (size_t i = 0; i < rank && counts_agree; i++) {
    int64_t total = 0;
    if (!same_padding(window, i, sizes.items[i], &total)) continue;
    full->low.items[i] = total / 2;
    full->high.items[i] = total - total / 2;
  }
  return NULL;
}

// Adds the op with a window over the dimensions of these sizes.
static td_op *add_windowed(td_op_request *request, td_window_options window, td_ints sizes) {
  full_window full;
  td_status status = td_status_prefix(fill_window(window, sizes, &full), "%s", td_op_of(request->opcode)->name);
  if (status) return td_builder_fail(td_builder_of(request->operands[0]), status);
  request->attributes.window = full.window;
  return td_add_op(request);
}

td_op *td_op_reduce_window(td_ops arrays, td_ops initial, td_subroutine *combine, td_window_options window) {
  td_shape shape = td_op_shape(arrays.count ? arrays.items[0] : NULL);
  td_op_request request = {TD_OP_REDUCE_WINDOW, {arrays, initial}, TD_CALLING(combine)};
  return add_windowed(&request, window, td_shape_dims(&shape));
}

td_op *td_op_select_and_scatter(td_op *x, td_op *source, td_op *initial, td_subroutine *select, td_subroutine *combine,
                                td_window_options window) {
  td_shape shape = td_op_shape(x);
  td_op_request request = {TD_OP_SELECT_AND_SCATTER, {TD_OPS(x, source, initial)}, TD_CALLING(select, combine)};
  return add_windowed(&request, window, td_shape_dims(&shape));
}

void td_builder_set_precision(td_program_builder *builder, td_operand_precision precision) {
  if ((unsigned)precision > TD_OPERANDS_HIGHEST) {
    td_builder_fail(builder, td_invalid("%d is no precision", (int)precision));
  } else if (builder) {
    builder->precision[0] = builder->precision[1] = precision;
  }
}

static td_ints precision_for(const td_op *x) {
  return x && x->builder->precision[0] ? (td_ints){2, x->builder->precision} : TD_NO_INTS;
}

td_op *td_op_dot_general(td_op *x, td_op *y, td_dot_dims dims, td_type type) {
  return TD_ADD_OP(DOT, {TD_OPS(x, y)}, .shape = type ? &TD_SCALAR(type) : NULL,
                   .attributes = {.dot = dims, .operand_precision = precision_for(x)});
}

td_op *td_op_ragged_dot(td_op *x, td_op *y, td_op *group_sizes, td_dot_dims dims, int64_t ragged, td_ints y_group) {
  return TD_ADD_OP(
      RAGGED_DOT, {TD_OPS(x, y, group_sizes)},
      .attributes = {
          .dot = dims, .lhs_ragged = TD_INTS(ragged), .rhs_group = y_group, .operand_precision = precision_for(x)});
}

td_op *td_op_dot(td_op *x, td_op *y) {
  size_t rank = td_op_shape(x).rank;
  if (rank > 2 || td_op_shape(y).rank > 2) {
    return td_builder_fail(td_builder_of(TD_OPS(x, y)), td_invalid("dot: a rank over 2 needs td_op_dot_general"));
  }
  return td_op_dot_general(x, y, (td_dot_dims){TD_INTS(rank == 2), TD_INTS(0)}, TD_INVALID_TYPE);
}

// Finds the two letters, and then each digit, among `rank` labels that `ending` follows. Without labels they come in
// that order.
static bool read_labels(const char **labels, const char *letters, const char *ending, size_t rank,
                        td_dimension_list *places) {
  td_ints_rising(0, rank, places);
  if (!*labels) return true;
  if (strnlen(*labels, rank) < rank || strncmp(*labels + rank, ending, TD_MAX(strlen(ending), 1)) != 0) return false;
  for (size_t i = 0; i < rank; i++) {
    const char *found = memchr(*labels, i < 2 ? letters[i] : '0' + (int)(i - 2), rank);
    if (!found) return false;
    places->items[i] = found - *labels;
  }
  *labels += rank + strlen(ending);
  return true;
}

td_op *td_op_convolution(td_op *input, td_op *kernel, td_convolution_options options) {
  td_shape input_shape = td_op_shape(input), kernel_shape = td_op_shape(kernel);
  size_t rank = input_shape.rank, spatial_rank = rank - 2;
  td_dimension_list in, weights, out, input_sizes, kernel_sizes;
  const char *labels = options.labels;
  if (rank < 2 || kernel_shape.rank != rank || !read_labels(&labels, "bf", "_", rank, &in) ||
      !read_labels(&labels, "oi", "->", rank, &weights) || !read_labels(&labels, "bf", "", rank, &out)) {
    return td_builder_fail(
        td_builder_of(TD_OPS(input, kernel)),
        td_invalid("convolution: %s and %s do not fit the labels \"%s\"", td_shape_brief(&input_shape).text,
                   td_shape_brief(&kernel_shape).text, options.labels ? options.labels : "bf..._oi...->bf..."));
  }
  for (size_t i = 0; i < spatial_rank; i++) {
    input_sizes.items[i] = input_shape.dims[in.items[2 + i]];
    kernel_sizes.items[i] = kernel_shape.dims[weights.items[2 + i]];
  }
  if (!options.window.size.count) options.window.size = (td_ints){spatial_rank, kernel_sizes.items};
  td_op_request request = {TD_OP_CONVOLUTION,
                           {TD_OPS(input, kernel)},
                           .shape = options.type ? &TD_SCALAR(options.type) : NULL,
                           .attributes = {.conv = {.input_batch = in.items[0],
                                                   .input_feature = in.items[1],
                                                   .input_spatial = {spatial_rank, in.items + 2},
                                                   .kernel_output_feature = weights.items[0],
                                                   .kernel_input_feature = weights.items[1],
                                                   .kernel_spatial = {spatial_rank, weights.items + 2},
                                                   .output_batch = out.items[0],
                                                   .output_feature = out.items[1],
                                                   .output_spatial = {spatial_rank, out.items + 2}},
                                          .operand_precision = precision_for(input),
                                          .feature_group_count = options.feature_groups ? options.feature_groups : 1,
                                          .batch_group_count = options.batch_groups ? options.batch_groups : 1}};
  return add_windowed(&request, options.window, (td_ints){spatial_rank, input_sizes.items});
}

td_op *td_op_fft(td_op *x, td_fft_type type, td_ints lengths) {
  return TD_ADD_OP(FFT, {TD_OPS(x)}, .attributes = {.fft_type = type, .fft_length = lengths});
}

static td_op *batch_norm(td_opcode opcode, td_ops operands, float epsilon, int64_t feature_dimension) {
  return td_add_op(
      &(td_op_request){opcode, {operands}, .attributes = {.epsilon = epsilon, .feature_index = feature_dimension}});
}

td_op *td_op_batch_norm_inference(td_op *x, td_op *scale, td_op *offset, td_op *mean, td_op *variance, float epsilon,
                                  int64_t feature_dimension) {
  return batch_norm(TD_OP_BATCH_NORM_INFERENCE, TD_OPS(x, scale, offset, mean, variance), epsilon, feature_dimension);
}

td_op *td_op_batch_norm_training(td_op *x, td_op *scale, td_op *offset, float epsilon, int64_t feature_dimension) {
  return batch_norm(TD_OP_BATCH_NORM_TRAINING, TD_OPS(x, scale, offset), epsilon, feature_dimension);
}

td_op *td_op_batch_norm_grad(td_op *x, td_op *scale, td_op *mean, td_op *variance, td_op *result_gradient,
                             float epsilon, int64_t feature_dimension) {
  return batch_norm(TD_OP_BATCH_NORM_GRAD, TD_OPS(x, scale, mean, variance, result_gradient), epsilon,
                    feature_dimension);
}
