#include "devices/cuda/worker/libraries/dnn.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

// An engine may copy the arrays into a layout of its own, and keep tables and partial sums. More would take the room of
// the program's own arrays.
enum { WORKSPACE_PER_ARRAY_BYTE = 2, WORKSPACE_BYTES_FOR_TABLES = 32 << 20 };
enum { MOST_ENGINES = 64 };

#define FUNCTIONS(X)               \
  X(cudnnBackendCreateDescriptor)  \
  X(cudnnBackendDestroyDescriptor) \
  X(cudnnBackendExecute)           \
  X(cudnnBackendFinalize)          \
  X(cudnnBackendGetAttribute)      \
  X(cudnnBackendSetAttribute)      \
  X(cudnnCreate)                   \
  X(cudnnGetErrorString)           \
  X(cudnnGetLastErrorString)       \
  X(cudnnGetVersion)               \
  X(cudnnSetStream)

static struct {
  FUNCTIONS(TD_GPU_FUNCTION_MEMBER)
} dnn;
// A handle is for one thread at a time. Planning has its own, as it may compile a kernel while other clients launch.
static struct {
  pthread_mutex_t mutex;
  cudnnHandle_t handle;
} planning = {PTHREAD_MUTEX_INITIALIZER}, running = {PTHREAD_MUTEX_INITIALIZER};

static td_status check(const char *function, cudnnStatus_t status) {
  if (!status) return NULL;
  char detail[256] = {0};
  dnn.cudnnGetLastErrorString(detail, sizeof detail - 1);
  return td_error(TD_UNAVAILABLE, "%s gave %s%s%s", function, dnn.cudnnGetErrorString(status), *detail ? ": " : "",
                  detail);
}
#define CALL(function, ...) check(#function, dnn.function(__VA_ARGS__))

static td_status create_handle(void) {
  if (!planning.handle) TD_TRY(CALL(cudnnCreate, &planning.handle));
  return CALL(cudnnCreate, &running.handle);
}

static const char *const names[] = {FUNCTIONS(TD_GPU_FUNCTION_NAME) NULL};
static td_gpu_library library = {"libcudnn.so.9", names, &dnn, create_handle};

td_status td_dnn_find_version(size_t *version) {
  TD_TRY(td_gpu_library_open(&library));
  *version = dnn.cudnnGetVersion();
  return NULL;
}

// ---- Descriptors ----

typedef td_dnn_descriptor descriptor;

// The caller drops `*made`, even after a failure.
static td_status make(descriptor *made, cudnnBackendDescriptorType_t kind, size_t count,
                      const td_dnn_attribute *attributes) {
  TD_TRY(CALL(cudnnBackendCreateDescriptor, kind, made));
  for (const td_dnn_attribute *a = attributes; a < attributes + count; a++)
    TD_TRY(CALL(cudnnBackendSetAttribute, *made, a->name, a->type, (int64_t)a->count, a->values));
  return CALL(cudnnBackendFinalize, *made);
}
#define MAKE(made, kind, ...) make(made, kind, TD_DNN_ATTRIBUTES(__VA_ARGS__))

static void drop(descriptor *made) {
  if (*made) dnn.cudnnBackendDestroyDescriptor(*made);
  *made = NULL;
}

// ---- The graph ----

enum { MOST_PARTS = 64, MOST_OPERATIONS = 16, MOST_INPUTS = 6 };

// A tensor that each launch gives the address of.
typedef struct binding {
  uint32_t slice;
  size_t offset_bytes;
  bool is_number;
  float number;
} binding;

struct td_dnn_graph {
  td_gpu_call base;
  const Td__LibraryCall *source;
  td_status failure;
  descriptor parts[MOST_PARTS];  // Each comes after those that it refers to.
  descriptor operations[MOST_OPERATIONS];
  binding bindings[MOST_INPUTS];
  int64_t bound_ids[MOST_INPUTS];
  size_t part_count, operation_count, binding_count;
  td_type type;
  size_t array_bytes;
  descriptor whole, heuristic, engine_config, plan;
};

descriptor td_dnn_describe(td_dnn_graph *graph, cudnnBackendDescriptorType_t kind, size_t count,
                           const td_dnn_attribute *attributes) {
  if (graph->failure) return NULL;
  assert(graph->part_count < MOST_PARTS);
  descriptor *made = &graph->parts[graph->part_count++];
  graph->failure = make(made, kind, count, attributes);
  return *made;
}

void td_dnn_add_operation(td_dnn_graph *graph, cudnnBackendDescriptorType_t kind, size_t count,
                          const td_dnn_attribute *attributes) {
  assert(graph->operation_count < MOST_OPERATIONS);
  graph->operations[graph->operation_count++] = td_dnn_describe(graph, kind, count, attributes);
}

typedef struct tensor {
  cudnnDataType_t type;
  size_t rank;
  const int64_t *dimensions, *strides;
  int64_t alignment;
} tensor;

// Without a binding, it is virtual.
static descriptor describe_tensor(td_dnn_graph *graph, tensor t, const binding *bound) {
  int64_t id = (int64_t)graph->part_count + 1;
  bool is_virtual = !bound, is_by_value = bound && bound->is_number;
  if (bound) {
    assert(graph->binding_count < MOST_INPUTS);
    graph->bound_ids[graph->binding_count] = id;
    graph->bindings[graph->binding_count++] = *bound;
  }
  return td_dnn_describe(graph, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                         TD_DNN_ATTRIBUTES({CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &t.type},
                                           {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, t.rank, t.dimensions},
                                           {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, t.rank, t.strides},
                                           {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id},
                                           {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &t.alignment},
                                           {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual},
                                           {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &is_by_value}));
}

cudnnDataType_t td_dnn_type(const Td__LibraryArray *array) {
  switch (td_gpu_array_type(array)) {
  case TD_F16: return CUDNN_DATA_HALF;
  case TD_BF16: return CUDNN_DATA_BFLOAT16;
  case TD_F64: return CUDNN_DATA_DOUBLE;
  default: return CUDNN_DATA_FLOAT;
  }
}

descriptor td_dnn_array(td_dnn_graph *graph, const Td__LibraryArray *array) {
  tensor t = {td_dnn_type(array), array->n_dimensions, array->dimensions, array->strides,
              td_gpu_array_alignment(array)};
  if (!graph->failure && t.type == CUDNN_DATA_FLOAT && td_gpu_array_type(array) != TD_F32)
    graph->failure = td_error(TD_UNIMPLEMENTED, "it does not take this element type");
  if (!graph->type) graph->type = td_gpu_array_type(array);
  graph->array_bytes += td_gpu_array_bytes(array);
  return describe_tensor(graph, t, &(binding){array->slice, td_gpu_array_offset_bytes(array)});
}

descriptor td_dnn_virtual(td_dnn_graph *graph, cudnnDataType_t type, const int64_t *dimensions) {
  int64_t strides[4] = {[3] = 1};
  for (size_t d = 3; d--;) strides[d] = strides[d + 1] * dimensions[d + 1];
  return describe_tensor(graph, (tensor){type, 4, dimensions, strides, 16}, NULL);
}

descriptor td_dnn_number(td_dnn_graph *graph, float number) {
  static const int64_t ones[] = {1, 1, 1, 1};
  return describe_tensor(graph, (tensor){CUDNN_DATA_FLOAT, 4, ones, ones, sizeof number},
                         &(binding){.is_number = true, number});
}

// ---- Choosing an engine ----

// As a set of bits. `*engine` is the caller's to drop.
static td_status read_notes(descriptor config, descriptor *engine, uint64_t *notes) {
  enum { MOST_NOTES = 32 };  // A later library may know more than this header.
  cudnnBackendNumericalNote_t list[MOST_NOTES];
  int64_t count = 0;
  TD_TRY(CALL(cudnnBackendCreateDescriptor, CUDNN_BACKEND_ENGINE_DESCRIPTOR, engine));
  TD_TRY(CALL(cudnnBackendGetAttribute, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
              (void *)engine));
  TD_TRY(CALL(cudnnBackendGetAttribute, *engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
              MOST_NOTES, &count, list));
  for (int64_t i = 0; i < TD_MIN(count, MOST_NOTES); i++) *notes |= UINT64_C(1) << list[i] % 64;
  return NULL;
}

// Winograd and FFT round differently, and spread a NaN to outputs that do not depend on it. On f32, the tensor cores
// mean TF32.
static uint64_t forbidden_notes(const td_dnn_graph *call) {
  bool is_full_f32 = call->type == TD_F32 && !call->source->allows_tf32;
  return 1U << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC | 1U << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS |
         1U << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION | 1U << CUDNN_NUMERICAL_NOTE_WINOGRAD |
         1U << CUDNN_NUMERICAL_NOTE_FFT | (unsigned)is_full_f32 << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
}

static size_t most_workspace_bytes(const td_dnn_graph *call) {
  return WORKSPACE_PER_ARRAY_BYTE * call->array_bytes + WORKSPACE_BYTES_FOR_TABLES;
}

// Only making the plan tells whether the engine takes the case.
static td_status make_plan(td_dnn_graph *call, descriptor config) {
  int64_t bytes = 0, count = 0;
  drop(&call->plan);
  TD_TRY(MAKE(&call->plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
              {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, (const void *)&planning.handle},
              TD_DNN_LINK(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)));
  TD_TRY(CALL(cudnnBackendGetAttribute, call->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
              &count, &bytes));
  call->base.workspace_bytes = (size_t)bytes;
  TD_SUPPORT((size_t)bytes <= most_workspace_bytes(call), "it asks for a workspace of %zu bytes, and may have %zu",
             (size_t)bytes, most_workspace_bytes(call));
  return NULL;
}

// The first that will do, in the heuristic's order and not by timing, so that it is the same every time. Otherwise the
// error is that of the best one that was tried.
static td_status take_first(td_dnn_graph *call, descriptor *configs, int64_t count) {
  td_status refusal = NULL;
  for (int64_t i = 0; i < count; i++) {
    descriptor engine = NULL;
    uint64_t notes = 0;
    td_status status = read_notes(configs[i], &engine, &notes);
    drop(&engine);
    if (!status && (notes & forbidden_notes(call))) continue;
    if (!status) status = make_plan(call, configs[i]);
    if (!status) {
      call->engine_config = configs[i];
      configs[i] = NULL;
      td_status_free(refusal);
      return NULL;
    }
    td_status_free(refusal ? status : NULL);
    refusal = refusal ? refusal : status;
  }
  drop(&call->plan);
  return refusal ? refusal : td_error(TD_UNAVAILABLE, "it offers no engine that is exact and deterministic");
}

static td_status list_engines(td_dnn_graph *call, cudnnBackendHeurMode_t mode, descriptor *configs, int64_t *count) {
  drop(&call->heuristic);
  TD_TRY(MAKE(&call->heuristic, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
              TD_DNN_LINK(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, call->whole),
              {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode}));
  for (size_t i = 0; i < MOST_ENGINES; i++)
    TD_TRY(CALL(cudnnBackendCreateDescriptor, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &configs[i]));
  return CALL(cudnnBackendGetAttribute, call->heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
              MOST_ENGINES, count, (void *)configs);
}

static td_status choose_engine(td_dnn_graph *call, cudnnBackendHeurMode_t mode) {
  descriptor configs[MOST_ENGINES] = {0};
  int64_t count = 0;
  td_status status = list_engines(call, mode, configs, &count);
  if (!status) status = take_first(call, configs, TD_MIN(count, MOST_ENGINES));
  for (size_t i = 0; i < MOST_ENGINES; i++) drop(&configs[i]);
  return status;
}

// As td_gpu_planner, with the engine's configuration in place of `*call`. Where there are tensor cores, the first list
// has little else, so work that must not use them usually takes the second.
static td_status prepare(td_dnn_graph *call) {
  call->whole = td_dnn_describe(
      call, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
      TD_DNN_ATTRIBUTES({CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, (const void *)&planning.handle},
                        {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, call->operation_count,
                         (const void *)call->operations}));
  TD_TRY(td_status_clone(call->failure));
  td_status slowness = choose_engine(call, CUDNN_HEUR_MODE_A);
  td_status refusal = slowness ? choose_engine(call, CUDNN_HEUR_MODE_FALLBACK) : NULL;
  if (!refusal && call->source->wants_tensor_cores) return slowness;
  if (refusal) refusal = td_status_prefix(refusal, "%s, and then", td_status_message(slowness));
  td_status_free(slowness);
  return refusal;
}

// ---- The call ----

static td_status launch(const td_gpu_call *base, void *const *slices, void *workspace, cudaStream_t stream) {
  const td_dnn_graph *call = (const td_dnn_graph *)base;
  const void *addresses[MOST_INPUTS];
  for (size_t i = 0; i < call->binding_count; i++) {
    const binding *b = &call->bindings[i];
    addresses[i] = b->is_number ? (const void *)&b->number : (char *)slices[b->slice] + b->offset_bytes;
  }
  descriptor pack = NULL;
  td_status status =
      MAKE(&pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
           {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, call->binding_count, call->bound_ids},
           {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, call->binding_count, (const void *)addresses},
           {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, (const void *)&workspace});
  pthread_mutex_lock(&running.mutex);
  if (!status) status = CALL(cudnnSetStream, running.handle, stream);
  if (!status) status = CALL(cudnnBackendExecute, running.handle, call->plan, pack);
  pthread_mutex_unlock(&running.mutex);
  drop(&pack);
  return status;
}

static void destroy(td_gpu_call *base) {
  td_dnn_graph *call = (td_dnn_graph *)base;
  drop(&call->plan);
  drop(&call->engine_config);
  drop(&call->heuristic);
  while (call->part_count) drop(&call->parts[--call->part_count]);
  td_status_free(call->failure);
  free(call);
}

td_status td_dnn_plan(td_dnn_describer *describe, const Td__LibraryCall *source, td_gpu_call **call) {
  TD_TRY(td_gpu_library_open(&library));
  td_dnn_graph *planned = td_gpu_new(sizeof *planned);
  *planned = (td_dnn_graph){{launch, destroy}, source};
  describe(planned, source);
  pthread_mutex_lock(&planning.mutex);
  td_status status = prepare(planned);
  pthread_mutex_unlock(&planning.mutex);
  *call = planned->engine_config ? &planned->base : NULL;
  if (!*call) destroy(&planned->base);
  return status;
}
