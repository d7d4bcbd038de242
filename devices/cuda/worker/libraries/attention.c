// Attention through cuDNN. It has one kernel for a graph of just these operations, in this order.
#include <math.h>

#include "devices/cuda/worker/libraries/dnn.h"

typedef td_dnn_descriptor tensor;

static const cudnnDataType_t single = CUDNN_DATA_FLOAT;

typedef struct builder {
  td_dnn_graph *graph;
  int64_t scores[4], rows[4];  // The dimensions of the scores, and of what is reduced along their keys.
} builder;

static tensor multiply(const builder *b, tensor left, tensor right, tensor result) {
  td_dnn_descriptor how =
      td_dnn_describe(b->graph, CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                      TD_DNN_ATTRIBUTES({CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &single}));
  td_dnn_add_operation(b->graph, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                       TD_DNN_ATTRIBUTES(TD_DNN_LINK(CUDNN_ATTR_OPERATION_MATMUL_ADESC, left),
                                         TD_DNN_LINK(CUDNN_ATTR_OPERATION_MATMUL_BDESC, right),
                                         TD_DNN_LINK(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result),
                                         TD_DNN_LINK(CUDNN_ATTR_OPERATION_MATMUL_DESC, how)));
  return result;
}

static tensor reduce(const builder *b, cudnnReduceTensorOp_t op, tensor x) {
  tensor result = td_dnn_virtual(b->graph, single, b->rows);
  td_dnn_descriptor how =
      td_dnn_describe(b->graph, CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                      TD_DNN_ATTRIBUTES({CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &op},
                                        {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &single}));
  td_dnn_add_operation(b->graph, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                       TD_DNN_ATTRIBUTES(TD_DNN_LINK(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x),
                                         TD_DNN_LINK(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result),
                                         TD_DNN_LINK(CUDNN_ATTR_OPERATION_REDUCTION_DESC, how)));
  return result;
}

typedef struct pointwise {
  cudnnPointwiseMode_t mode;
  tensor operands[3];    // Up to the first that is NULL.
  cudnnDataType_t type;  // Of the result. The default is f32.
  int64_t axis;          // For an index.
  bool is_by_rows;
} pointwise;

static tensor apply(const builder *b, pointwise op) {
  tensor result = td_dnn_virtual(b->graph, op.type, op.is_by_rows ? b->rows : b->scores);
  const cudnnDataType_t *within = op.type == CUDNN_DATA_BOOLEAN ? &op.type : &single;
  const td_dnn_attribute settings[] = {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &op.mode},
                                       {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, within},
                                       {CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &op.axis}};
  td_dnn_descriptor how = td_dnn_describe(b->graph, CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
                                          op.mode == CUDNN_POINTWISE_GEN_INDEX ? 3 : 2, settings);
  const td_dnn_attribute links[] = {TD_DNN_LINK(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, how),
                                    TD_DNN_LINK(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result),
                                    TD_DNN_LINK(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, op.operands[0]),
                                    TD_DNN_LINK(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, op.operands[1]),
                                    TD_DNN_LINK(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, op.operands[2])};
  td_dnn_add_operation(b->graph, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                       3 + (op.operands[1] != NULL) + (op.operands[2] != NULL), links);
  return result;
}

static tensor hide_later_keys(const builder *b, tensor scores) {
  tensor query = apply(b, (pointwise){CUDNN_POINTWISE_GEN_INDEX, {scores}, CUDNN_DATA_INT32, 2});
  tensor key = apply(b, (pointwise){CUDNN_POINTWISE_GEN_INDEX, {scores}, CUDNN_DATA_INT32, 3});
  tensor is_shown = apply(b, (pointwise){CUDNN_POINTWISE_CMP_GE, {query, key}, CUDNN_DATA_BOOLEAN});
  return apply(b, (pointwise){CUDNN_POINTWISE_BINARY_SELECT, {scores, td_dnn_number(b->graph, -INFINITY), is_shown}});
}

// cuDNN knows a softmax only if it has the logarithm of its sums too, which goes nowhere here.
static tensor softmax(const builder *b, tensor scores, cudnnDataType_t type) {
  tensor largest = reduce(b, CUDNN_REDUCE_TENSOR_MAX, scores);
  tensor shifted = apply(b, (pointwise){CUDNN_POINTWISE_SUB, {scores, largest}});
  tensor powers = apply(b, (pointwise){CUDNN_POINTWISE_EXP, {shifted}});
  tensor total = reduce(b, CUDNN_REDUCE_TENSOR_ADD, powers);
  tensor logarithm = apply(b, (pointwise){CUDNN_POINTWISE_LOG, {total}, .is_by_rows = true});
  apply(b, (pointwise){CUDNN_POINTWISE_ADD, {largest, logarithm}, .is_by_rows = true});
  return apply(b, (pointwise){CUDNN_POINTWISE_DIV, {powers, total}, type});
}

static tensor transposed(td_dnn_graph *graph, Td__LibraryArray array) {
  const int64_t *sizes = array.dimensions, *strides = array.strides;
  array.dimensions = (int64_t[]){sizes[0], sizes[1], sizes[3], sizes[2]};
  array.strides = (int64_t[]){strides[0], strides[1], strides[3], strides[2]};
  return td_dnn_array(graph, &array);
}

static void describe(td_dnn_graph *graph, const Td__LibraryCall *source) {
  const Td__LibraryRoutine *s = source->routine;
  const int64_t *sizes = s->operands[0]->dimensions;
  builder b = {graph, {sizes[0], sizes[1], sizes[2], s->operands[1]->dimensions[2]}, {sizes[0], sizes[1], sizes[2], 1}};
  tensor queries = td_dnn_array(graph, s->operands[0]), keys = transposed(graph, *s->operands[1]);
  tensor values = td_dnn_array(graph, s->operands[2]), output = td_dnn_array(graph, s->results[0]);
  tensor scores = multiply(&b, queries, keys, td_dnn_virtual(graph, single, b.scores));
  scores = apply(&b, (pointwise){CUDNN_POINTWISE_MUL, {scores, td_dnn_number(graph, s->scale)}});
  if (s->is_causal) scores = hide_later_keys(&b, scores);
  multiply(&b, softmax(&b, scores, td_dnn_type(s->operands[0])), values, output);
}

td_status td_gpu_plan_attention(const Td__LibraryCall *source, td_gpu_call **call) {
  size_t version = 0;
  TD_TRY(td_dnn_find_version(&version));
  // NVIDIA's own front end refuses these two without saying which cases go wrong, so a small check may miss them.
  TD_SUPPORT(version != 91000 && version != 91001, "attention is faulty in cuDNN 9.10.0 and 9.10.1");
  return td_dnn_plan(describe, source, call);
}
