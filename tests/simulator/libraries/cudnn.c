// The part of cuDNN that the cuda device calls: graphs of one convolution, of one of its gradients, or of attention.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/libraries/convolution.h"
#include "tests/simulator/libraries/fusion.h"

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)

// An engine with one of these gives a wrong answer here, so that a test sees it chosen.
static const uint32_t inexact_notes =
    NOTE(DOWN_CONVERT_INPUTS) | NOTE(REDUCED_PRECISION_REDUCTION) | NOTE(FFT) | NOTE(NONDETERMINISTIC) | NOTE(WINOGRAD);

struct cudnnContext {
  int device;
  cudaStream_t stream;
};

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  static struct cudnnContext contexts[8];
  static size_t count;
  SIM_FAIL_IF_ASKED(CUDNN_STATUS_NOT_SUPPORTED);
  REQUIRE(count < TD_COUNT(contexts));
  *handle = &contexts[count++];
  **handle = (struct cudnnContext){sim_device()};
  return CUDNN_STATUS_SUCCESS;
}

size_t cudnnGetVersion(void) {
  return sim_injected_error("old-cudnn", 1) ? 91001 : CUDNN_VERSION;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
  case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
  case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
  case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
  default: return "a status that is not simulated";
  }
}

static _Thread_local const char *last_error = "";

void cudnnGetLastErrorString(char *message, size_t max_size) {
  snprintf(message, max_size, "%s", last_error);
  last_error = "";
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  REQUIRE(handle);
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

// ---- Descriptors ----

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
  SIM_FAIL_IF_ASKED(CUDNN_STATUS_NOT_SUPPORTED);
  sim_descriptor *made = *descriptor = sim_allocate(sizeof *made);
  made->kind = descriptorType;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  free(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements) {
  sim_descriptor *d = descriptor;
  REQUIRE(d && !d->is_final && d->attribute_count < SIM_MAX_ATTRIBUTES);
  REQUIRE(arrayOfElements && elementCount > 0 && elementCount <= SIM_MAX_VALUES);
  bool is_wide = attributeType == CUDNN_TYPE_INT64 || attributeType == CUDNN_TYPE_DOUBLE ||
                 attributeType == CUDNN_TYPE_HANDLE || attributeType == CUDNN_TYPE_VOID_PTR ||
                 attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  sim_attribute *a = &d->attributes[d->attribute_count++];
  *a = (sim_attribute){attributeName, attributeType, elementCount};
  memcpy(&a->values, arrayOfElements,
         (size_t)elementCount * (is_wide                               ? 8
                                 : attributeType == CUDNN_TYPE_BOOLEAN ? 1
                                                                       : 4));
  return CUDNN_STATUS_SUCCESS;
}

static bool has_handle(const sim_descriptor *d, cudnnBackendAttributeName_t name) {
  const sim_attribute *a = sim_find(d, name, CUDNN_TYPE_HANDLE, 1);
  return a && a->values.pointers[0] && ((cudnnHandle_t)a->values.pointers[0])->device == sim_device();
}

// ---- Reading a graph ----

typedef struct graph {
  sim_convolution job;
  sim_tensor tensors[3];  // Of that.
  sim_fusion fusion;      // In its place, if there are several operations.
} graph;

// The strides of dimensions of size 1 count too, since a library may tell the layout by any of them.
static bool is_packed(const sim_array *array, bool has_features_last) {
  int64_t stride = has_features_last ? array->dimensions[1] : 1;
  for (int i = array->rank - 1; i > 1; stride *= array->dimensions[i--]) {
    if (array->strides[i] != stride) return false;
  }
  return array->strides[1] == (has_features_last ? 1 : stride) &&
         array->strides[0] == (has_features_last ? stride : stride * array->dimensions[1]);
}

static bool are_packed(const sim_convolution *job, bool has_features_last) {
  return is_packed(&job->x, has_features_last) && is_packed(&job->w, has_features_last) &&
         is_packed(&job->y, has_features_last);
}

static cudnnStatus_t read_window(const sim_descriptor *d, sim_convolution *job) {
  REQUIRE(d && d->kind == CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  int count = job->x.rank - 2;
  const sim_attribute *sums = FIND(d, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1);
  const sim_attribute *mode = FIND(d, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1);
  const sim_attribute *spatial = FIND(d, CONVOLUTION_SPATIAL_DIMS, INT64, 1);
  REQUIRE(sums && sums->values.code == (job->x.type == TD_F64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
  REQUIRE(mode && mode->values.code == CUDNN_CROSS_CORRELATION && spatial && spatial->values.integers[0] == count);
  const sim_attribute *lists[] = {
      FIND(d, CONVOLUTION_PRE_PADDINGS, INT64, count), FIND(d, CONVOLUTION_POST_PADDINGS, INT64, count),
      FIND(d, CONVOLUTION_FILTER_STRIDES, INT64, count), FIND(d, CONVOLUTION_DILATIONS, INT64, count)};
  int64_t *fields[] = {job->before, job->after, job->strides, job->dilations};
  for (size_t i = 0; i < TD_COUNT(lists); i++) {
    REQUIRE(lists[i]);
    memcpy(fields[i], lists[i]->values.integers, sizeof job->before);
  }
  for (int i = 0; i < count; i++) {
    REQUIRE(job->before[i] >= 0 && job->after[i] >= 0 && job->strides[i] > 0 && job->dilations[i] > 0);
    int64_t window = (job->w.dimensions[2 + i] - 1) * job->dilations[i] + 1;
    int64_t room = job->before[i] + job->x.dimensions[2 + i] + job->after[i] - window;
    REQUIRE(room >= 0 && job->y.dimensions[2 + i] == 1 + room / job->strides[i]);
  }
  return CUDNN_STATUS_SUCCESS;
}

static bool is_scale(const sim_descriptor *operation, cudnnBackendAttributeName_t name, td_type type, double value) {
  const sim_attribute *a = sim_find(operation, name, type == TD_F64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT, 1);
  return a && (type == TD_F64 ? a->values.real : a->values.single) == value;
}

static cudnnStatus_t read_operation(const sim_descriptor *d, graph *g) {
#define NAME(rest) CUDNN_ATTR_OPERATION_CONVOLUTION_##rest
  static const cudnnBackendAttributeName_t all_names[][6] = {
      {NAME(FORWARD_X), NAME(FORWARD_W), NAME(FORWARD_Y), NAME(FORWARD_CONV_DESC), NAME(FORWARD_ALPHA),
       NAME(FORWARD_BETA)},
      {NAME(BWD_DATA_DX), NAME(BWD_DATA_W), NAME(BWD_DATA_DY), NAME(BWD_DATA_CONV_DESC), NAME(BWD_DATA_ALPHA),
       NAME(BWD_DATA_BETA)},
      {NAME(BWD_FILTER_X), NAME(BWD_FILTER_DW), NAME(BWD_FILTER_DY), NAME(BWD_FILTER_CONV_DESC), NAME(BWD_FILTER_ALPHA),
       NAME(BWD_FILTER_BETA)}};
  sim_convolution *job = &g->job;
  REQUIRE(d);
  switch (d->kind) {
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR: job->kind = SIM_DATA_GRADIENT; break;
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR: job->kind = SIM_FILTER_GRADIENT; break;
  default: REQUIRE(d->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  }
  const cudnnBackendAttributeName_t *names = all_names[job->kind];
  sim_array *x = &job->x, *w = &job->w, *y = &job->y, *arrays[] = {x, w, y};
  sim_tensor *t = g->tensors;
  for (size_t i = 0; i < 3; i++) {
    TRY(sim_read_tensor(sim_follow(d, names[i]), &t[i]));
    REQUIRE(!t[i].is_virtual && !t[i].is_by_value);
    *arrays[i] = t[i].array;
  }
  REQUIRE(w->rank == x->rank && y->rank == x->rank && w->type == x->type && y->type == x->type);
  REQUIRE(t[0].id != t[1].id && t[1].id != t[2].id && t[2].id != t[0].id);
  REQUIRE(x->dimensions[1] % w->dimensions[1] == 0 && w->dimensions[0] % (x->dimensions[1] / w->dimensions[1]) == 0);
  REQUIRE(y->dimensions[0] == x->dimensions[0] && y->dimensions[1] == w->dimensions[0]);
  REQUIRE(are_packed(job, true) || are_packed(job, false));
  REQUIRE(is_scale(d, names[4], x->type, 1) && is_scale(d, names[5], x->type, 0));  // No others are simulated.
  return read_window(sim_follow(d, names[3]), job);
}

static cudnnStatus_t read_graph(const sim_descriptor *d, graph *g) {
  *g = (graph){0};
  REQUIRE(d && d->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR && has_handle(d, CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
  const sim_attribute *operations = FIND(d, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 0);
  if (operations && operations->count > 1) return sim_read_fusion(operations, &g->fusion);
  return read_operation(sim_follow(d, CUDNN_ATTR_OPERATIONGRAPH_OPS), g);
}

// ---- Engines ----

// The tensor cores work with the features last and in multiples of 16 bytes, and the other engines with them second.
// Arrays that lie otherwise are copied.
static sim_engine usual_engine(const sim_convolution *job, bool uses_tensor_cores) {
  int64_t size = (int64_t)td_type_size(job->x.type), bytes = 4096;
  bool is_aligned = !uses_tensor_cores || (job->x.dimensions[1] | job->y.dimensions[1]) * size % 16 == 0;
  if (!is_aligned || !are_packed(job, uses_tensor_cores))
    bytes += size * (sim_element_count(&job->x) + sim_element_count(&job->w) + sim_element_count(&job->y));
  return (sim_engine){uses_tensor_cores ? NOTE(TENSOR_CORE) : 0, bytes};
}

// Those that a caller has to pass over come first.
static int invent_engines(const graph *g, bool is_fallback, sim_engine *engines) {
  td_type type = g->job.x.type;
  bool is_fused = g->fusion.operation_count;
  int count = 0;
  if ((type == TD_BF16 || is_fused) && sim_capability() < 80) return 0;
  for (uint32_t notes = inexact_notes; notes; notes &= notes - 1) engines[count++] = (sim_engine){notes & -notes};
  engines[count++] = (sim_engine){.is_refused = true};
  engines[count++] = (sim_engine){.workspace_bytes = INT64_C(1) << 40};
  bool has_tensor_cores = type == TD_F16 || (type != TD_F64 && sim_capability() >= 80);
  if (is_fallback || !sim_injected_error("first-engines", 1))
    engines[count++] =
        is_fused ? (sim_engine){NOTE(TENSOR_CORE), 256} : usual_engine(&g->job, has_tensor_cores && !is_fallback);
  return count;
}

static cudnnStatus_t list_engines(const sim_descriptor *heuristic, int64_t room, int64_t *count,
                                  sim_descriptor **configs) {
  const sim_descriptor *source = sim_follow(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  const sim_attribute *mode = FIND(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1);
  graph g;
  TRY(read_graph(source, &g));
  REQUIRE(mode && (mode->values.code == CUDNN_HEUR_MODE_A || mode->values.code == CUDNN_HEUR_MODE_FALLBACK));
  sim_engine engines[SIM_MAX_ENGINES];
  const char *real = getenv("TENSORD_SIM_CUDNN");
  int found = real && *real ? sim_ask_real_cudnn(real, heuristic, engines, &last_error)
                            : invent_engines(&g, mode->values.code == CUDNN_HEUR_MODE_FALLBACK, engines);
  if (found < 0) return CUDNN_STATUS_NOT_SUPPORTED;
  *count = TD_MIN(found, room);
  for (int64_t i = 0; i < *count; i++) {
    REQUIRE(configs[i] && configs[i]->kind == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    *configs[i] = (sim_descriptor){configs[i]->kind, true, .engine = engines[i], .graph = source};
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  SIM_FAIL_IF_ASKED(CUDNN_STATUS_NOT_SUPPORTED);
  sim_descriptor *d = descriptor;
  REQUIRE(d && !d->is_final);
  if (d->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    const sim_descriptor *config = sim_follow(d, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    REQUIRE(config && config->graph && has_handle(d, CUDNN_ATTR_EXECUTION_PLAN_HANDLE));
    if (config->engine.is_refused) {
      last_error = "the engine does not take this case";
      return CUDNN_STATUS_NOT_SUPPORTED;
    }
    d->engine = config->engine;
    d->graph = config->graph;
  }
  d->is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t requestedElementCount,
                                       int64_t *elementCount, void *arrayOfElements) {
  SIM_FAIL_IF_ASKED(CUDNN_STATUS_NOT_SUPPORTED);
  const sim_descriptor *d = descriptor;
  sim_descriptor **others = (sim_descriptor **)arrayOfElements;
  REQUIRE(d && d->is_final && requestedElementCount > 0 && elementCount && arrayOfElements);
  *elementCount = 1;
  switch (attributeName) {
  case CUDNN_ATTR_ENGINEHEUR_RESULTS:
    REQUIRE(d->kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR && attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR);
    return list_engines(d, requestedElementCount, elementCount, others);
  case CUDNN_ATTR_ENGINECFG_ENGINE:
    REQUIRE(d->kind == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR && attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR);
    REQUIRE(*others && (*others)->kind == CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    **others = (sim_descriptor){CUDNN_BACKEND_ENGINE_DESCRIPTOR, true, .engine = d->engine};
    return CUDNN_STATUS_SUCCESS;
  case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
    REQUIRE(d->kind == CUDNN_BACKEND_ENGINE_DESCRIPTOR && attributeType == CUDNN_TYPE_NUMERICAL_NOTE);
    *elementCount = 0;
    for (uint32_t notes = d->engine.notes; notes && *elementCount < requestedElementCount; notes &= notes - 1)
      ((cudnnBackendNumericalNote_t *)arrayOfElements)[(*elementCount)++] = __builtin_ctz(notes);
    return CUDNN_STATUS_SUCCESS;
  default:
    REQUIRE(attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && attributeType == CUDNN_TYPE_INT64);
    REQUIRE(d->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    *(int64_t *)arrayOfElements = d->engine.workspace_bytes;
    return CUDNN_STATUS_SUCCESS;
  }
}

// ---- Running ----

// Sets the pointers of the tensors that are not virtual.
static cudnnStatus_t read_pack(const sim_descriptor *pack, sim_tensor *tensors, size_t count, void **workspace) {
  REQUIRE(pack && pack->is_final && pack->kind == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  const sim_attribute *ids = FIND(pack, VARIANT_PACK_UNIQUE_IDS, INT64, 0);
  const sim_attribute *addresses = ids ? FIND(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, ids->count) : NULL;
  const sim_attribute *room = FIND(pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1);
  REQUIRE(addresses && room && (uintptr_t)room->values.pointers[0] % 16 == 0);
  for (sim_tensor *t = tensors; t < tensors + count; t++) {
    for (int64_t k = 0; k < ids->count; k++) {
      if (ids->values.integers[k] == t->id) t->array.pointer = addresses->values.pointers[k];
    }
    REQUIRE(!t->array.pointer == t->is_virtual && (uintptr_t)t->array.pointer % (uintptr_t)t->alignment == 0);
  }
  *workspace = room->values.pointers[0];
  return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t run_convolution(cudnnHandle_t handle, sim_engine engine, const sim_descriptor *pack, graph *g) {
  sim_contraction *c = &g->job.contraction;
  TRY(read_pack(pack, g->tensors, TD_COUNT(g->tensors), &c->workspace));
  g->job.x = g->tensors[0].array;
  g->job.w = g->tensors[1].array;
  g->job.y = g->tensors[2].array;
  c->workspace_bytes = (size_t)engine.workspace_bytes;
  c->device = handle->device;
  c->uses_tf32 = engine.notes & NOTE(TENSOR_CORE);
  c->is_wrong = engine.notes & inexact_notes;
  return sim_submit_convolution(handle->stream, &g->job) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

static cudnnStatus_t run_fusion(cudnnHandle_t handle, sim_engine engine, const sim_descriptor *pack, sim_fusion *job) {
  TRY(read_pack(pack, job->tensors, job->tensor_count, &job->routine.workspace));
  job->routine.workspace_bytes = (size_t)engine.workspace_bytes;
  job->routine.device = handle->device;
  job->routine.is_wrong = engine.notes & inexact_notes;
  return sim_submit_fusion(handle->stream, job) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  SIM_FAIL_IF_ASKED(CUDNN_STATUS_NOT_SUPPORTED);
  const sim_descriptor *plan = executionPlan;
  REQUIRE(handle && plan && plan->is_final && plan->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  graph g;
  TRY(read_graph(plan->graph, &g));
  return g.fusion.operation_count ? run_fusion(handle, plan->engine, variantPack, &g.fusion)
                                  : run_convolution(handle, plan->engine, variantPack, &g);
}
