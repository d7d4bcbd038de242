// Convolutions and their gradients through cuDNN.
#include "devices/cuda/worker/libraries/dnn.h"

// The library finds the number of groups from the features of the input and of the filter.
static td_dnn_descriptor describe_window(td_dnn_graph *graph, const Td__LibraryConvolution *c, bool is_double) {
  cudnnDataType_t sums = is_double ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  int64_t count = (int64_t)c->n_strides;
  return td_dnn_describe(
      graph, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
      TD_DNN_ATTRIBUTES({CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums},
                        {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode},
                        {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &count},
                        {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, c->n_strides, c->padding_before},
                        {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, c->n_strides, c->padding_after},
                        {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, c->n_strides, c->dilations},
                        {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, c->n_strides, c->strides}));
}

// With a beta of 0 the old result is not read.
static void describe(td_dnn_graph *graph, const Td__LibraryCall *source) {
#define NAMES(kind, input, filter, output)                                                                     \
  CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##input, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##filter,       \
      CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##output, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_CONV_DESC, \
      CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_BETA
  static const struct operation {
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t input, filter, output, window, alpha, beta;
  } operations[] = {
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, NAMES(FORWARD, X, W, Y)},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, NAMES(BWD_DATA, DX, W, DY)},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, NAMES(BWD_FILTER, X, DW, DY)},
  };
#undef NAMES
  static const float single_one = 1;
  static const double double_one = 1, zero = 0;
  const Td__LibraryConvolution *c = source->convolution;
  const struct operation *o = &operations[c->kind];
  bool is_double = td_gpu_array_type(c->input) == TD_F64;
  cudnnBackendAttributeType_t scale = is_double ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  td_dnn_descriptor input = td_dnn_array(graph, c->input), filter = td_dnn_array(graph, c->filter);
  td_dnn_descriptor output = td_dnn_array(graph, c->output), window = describe_window(graph, c, is_double);
  td_dnn_add_operation(graph, o->kind,
                       TD_DNN_ATTRIBUTES(TD_DNN_LINK(o->input, input), TD_DNN_LINK(o->filter, filter),
                                         TD_DNN_LINK(o->output, output), TD_DNN_LINK(o->window, window),
                                         {o->alpha, scale, 1, is_double ? (const void *)&double_one : &single_one},
                                         {o->beta, scale, 1, &zero}));
}

td_status td_gpu_plan_convolution(const Td__LibraryCall *source, td_gpu_call **call) {
  return td_dnn_plan(describe, source, call);
}
