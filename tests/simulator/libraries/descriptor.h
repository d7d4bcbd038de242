// The descriptors of cuDNN's graph API, as its stand-in keeps them.
#pragma once

#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

#include "tests/simulator/libraries/array.h"

#define REQUIRE(condition) SIM_REQUIRE(condition, CUDNN_STATUS_BAD_PARAM)
#define TRY(expression)                 \
  do {                                  \
    cudnnStatus_t tried = (expression); \
    if (tried) return tried;            \
  } while (0)

enum { SIM_MAX_ATTRIBUTES = 8, SIM_MAX_VALUES = 16, SIM_MAX_ENGINES = 64 };

typedef struct sim_attribute {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  union {
    int64_t integers[SIM_MAX_VALUES];
    void *pointers[SIM_MAX_VALUES];
    bool flag;
    int code;
    float single;
    double real;
  } values;
} sim_attribute;

typedef struct sim_engine {
  uint32_t notes;  // A bit for each numerical note.
  int64_t workspace_bytes;
  bool is_refused;  // No plan can be made with it.
} sim_engine;

typedef struct sim_descriptor {
  cudnnBackendDescriptorType_t kind;
  bool is_final;
  int attribute_count;
  sim_attribute attributes[SIM_MAX_ATTRIBUTES];
  // Of an engine or its configuration.
  sim_engine engine;
  const struct sim_descriptor *graph;
} sim_descriptor;

// NULL unless it was set so. A `count` of 0 stands for any.
const sim_attribute *sim_find(const sim_descriptor *d, cudnnBackendAttributeName_t name,
                              cudnnBackendAttributeType_t type, int64_t count);
#define FIND(d, name, type, count) sim_find(d, CUDNN_ATTR_##name, CUDNN_TYPE_##type, count)
// NULL unless it is there, and is final.
const sim_descriptor *sim_follow(const sim_descriptor *d, cudnnBackendAttributeName_t name);

typedef struct sim_tensor {
  sim_array array;
  int64_t id, alignment;
  bool is_virtual, is_by_value;
} sim_tensor;

cudnnStatus_t sim_read_tensor(const sim_descriptor *d, sim_tensor *tensor);

// Asks the cuDNN in `folder` for the engines of such a heuristic. That needs no card, as it is
// told of one with the simulated compute capability. Returns their number, or -1 and why.
int sim_ask_real_cudnn(const char *folder, const sim_descriptor *heuristic, sim_engine engines[SIM_MAX_ENGINES],
                       const char **why);
