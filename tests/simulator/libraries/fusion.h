// cuDNN's graphs of several operations, which its stand-in runs one by one.
#pragma once

#include "tests/simulator/libraries/descriptor.h"
#include "tests/simulator/libraries/routine.h"

enum { SIM_MAX_TENSORS = 24 };

typedef struct sim_operation {
  cudnnBackendDescriptorType_t kind;
  int mode;  // Of a pointwise operation or a reduction.
  int64_t axis;
  size_t tensors[4];  // The result, and then the operands. These are numbers in the graph.
  size_t tensor_count;
} sim_operation;

typedef struct sim_fusion {
  sim_routine routine;
  sim_tensor tensors[SIM_MAX_TENSORS];
  float numbers[SIM_MAX_TENSORS];  // For those that are passed by value.
  sim_operation operations[SIM_MAX_VALUES];
  size_t tensor_count, operation_count;
} sim_fusion;

// Takes the list of operations, which must be attention as far as the documented rules go.
cudnnStatus_t sim_read_fusion(const sim_attribute *operations, sim_fusion *job);
// Once each tensor that is not virtual has its pointer. False on failure.
bool sim_submit_fusion(cudaStream_t stream, sim_fusion *job);
