// Calls through cuDNN's graph API: describing a graph, choosing its engine, and running it.
#pragma once

#include <cudnn.h>

#include "devices/cuda/worker/libraries/library.h"

typedef cudnnBackendDescriptor_t td_dnn_descriptor;
// A graph that is being described. It owns all that is made for it. After its first error, nothing more is.
typedef struct td_dnn_graph td_dnn_graph;

typedef struct td_dnn_attribute {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  size_t count;
  const void *values;
} td_dnn_attribute;
#define TD_DNN_LINK(name, other) {name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&(other)}
#define TD_DNN_ATTRIBUTES(...) TD_COUNT(((td_dnn_attribute[]){__VA_ARGS__})), ((td_dnn_attribute[]){__VA_ARGS__})

td_dnn_descriptor td_dnn_describe(td_dnn_graph *graph, cudnnBackendDescriptorType_t kind, size_t count,
                                  const td_dnn_attribute *attributes);
void td_dnn_add_operation(td_dnn_graph *graph, cudnnBackendDescriptorType_t kind, size_t count,
                          const td_dnn_attribute *attributes);

// Tensors: in memory; within the graph, of rank 4; and a constant of that rank. The first array's type is the graph's.
td_dnn_descriptor td_dnn_array(td_dnn_graph *graph, const Td__LibraryArray *array);
td_dnn_descriptor td_dnn_virtual(td_dnn_graph *graph, cudnnDataType_t type, const int64_t *dimensions);
td_dnn_descriptor td_dnn_number(td_dnn_graph *graph, float number);
cudnnDataType_t td_dnn_type(const Td__LibraryArray *array);

typedef void td_dnn_describer(td_dnn_graph *graph, const Td__LibraryCall *source);
// As td_gpu_planner.
TD_MUST_USE td_status td_dnn_plan(td_dnn_describer *describe, const Td__LibraryCall *source, td_gpu_call **call);
// Of the library that is loaded, which need not be that of the headers. 9.10.2 is 91002.
TD_MUST_USE td_status td_dnn_find_version(size_t *version);
