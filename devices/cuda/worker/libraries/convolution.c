// Convolutions and their gradients through cuDNN's graph API.
#include <cudnn.h>
#include <pthread.h>
#include <stdlib.h>

#include "devices/cuda/worker/libraries/library.h"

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
  X(cudnnSetStream)

static struct {
  FUNCTIONS(TD_GPU_FUNCTION_MEMBER)
} dnn;
// A handle is for one thread at a time.
static cudnnHandle_t handle;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static td_status check(const char *function, cudnnStatus_t status) {
  if (!status) return NULL;
  char detail[256] = {0};
  dnn.cudnnGetLastErrorString(detail, sizeof detail - 1);
  return td_error(TD_UNAVAILABLE, "%s gave %s%s%s", function, dnn.cudnnGetErrorString(status), *detail ? ": " : "",
                  detail);
}
#define CALL(function, ...) check(#function, dnn.function(__VA_ARGS__))

static td_status create_handle(void) {
  return CALL(cudnnCreate, &handle);
}

static const char *const names[] = {FUNCTIONS(TD_GPU_FUNCTION_NAME) NULL};
static td_gpu_library library = {"libcudnn.so.9", names, &dnn, create_handle};

// ---- Descriptors ----

typedef cudnnBackendDescriptor_t descriptor;

typedef struct attribute {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  size_t count;
  const void *values;
} attribute;
#define LINK(name, other) {name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&(other)}

// The caller drops `*made`, even after a failure.
static td_status make(descriptor *made, cudnnBackendDescriptorType_t kind, size_t count, const attribute *attributes) {
  TD_TRY(CALL(cudnnBackendCreateDescriptor, kind, made));
  for (const attribute *a = attributes; a < attributes + count; a++)
    TD_TRY(CALL(cudnnBackendSetAttribute, *made, a->name, a->type, (int64_t)a->count, a->values));
  return CALL(cudnnBackendFinalize, *made);
}
#define MAKE(made, kind, ...) make(made, kind, TD_COUNT(((attribute[]){__VA_ARGS__})), (attribute[]){__VA_ARGS__})

static void drop(descriptor *made) {
  if (*made) dnn.cudnnBackendDestroyDescriptor(*made);
  *made = NULL;
}

// ---- The graph ----

// Each comes after those that it refers to. The first three are the tensors.
enum { INPUT, FILTER, OUTPUT, WINDOW, OPERATION, GRAPH, HEURISTIC, ENGINE_CONFIG, PLAN, DESCRIPTOR_COUNT };
static const int64_t tensor_ids[] = {'x', 'w', 'y'};

typedef struct convolution_call {
  td_gpu_call base;
  const Td__LibraryCall *source;
  const Td__LibraryArray *arrays[OUTPUT + 1];
  descriptor made[DESCRIPTOR_COUNT];
} convolution_call;

static td_status describe_tensor(convolution_call *call, size_t tensor) {
  const Td__LibraryArray *array = call->arrays[tensor];
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  switch (td_gpu_array_type(array)) {
  case TD_F16: type = CUDNN_DATA_HALF; break;
  case TD_BF16: type = CUDNN_DATA_BFLOAT16; break;
  case TD_F32: break;
  case TD_F64: type = CUDNN_DATA_DOUBLE; break;
  default: return td_error(TD_UNIMPLEMENTED, "it does not take this element type");
  }
  int64_t alignment = td_gpu_array_alignment(array);
  return MAKE(&call->made[tensor], CUDNN_BACKEND_TENSOR_DESCRIPTOR,
              {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type},
              {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, array->n_dimensions, array->dimensions},
              {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, array->n_strides, array->strides},
              {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &tensor_ids[tensor]},
              {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment});
}

// The library finds the number of groups from the features of the input and of the filter.
static td_status describe_window(convolution_call *call, bool is_double) {
  const Td__LibraryConvolution *c = call->source->convolution;
  cudnnDataType_t sums = is_double ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  int64_t count = (int64_t)c->n_strides;
  return MAKE(&call->made[WINDOW], CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
              {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums},
              {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode},
              {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &count},
              {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, c->n_strides, c->padding_before},
              {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, c->n_strides, c->padding_after},
              {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, c->n_strides, c->dilations},
              {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, c->n_strides, c->strides});
}

// With a beta of 0 the old result is not read.
static td_status describe_operation(convolution_call *call, bool is_double) {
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
  const struct operation *o = &operations[call->source->convolution->kind];
  cudnnBackendAttributeType_t scale = is_double ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  descriptor *made = call->made;
  return MAKE(&made[OPERATION], o->kind, LINK(o->input, made[INPUT]), LINK(o->filter, made[FILTER]),
              LINK(o->output, made[OUTPUT]), LINK(o->window, made[WINDOW]),
              {o->alpha, scale, 1, is_double ? (const void *)&double_one : &single_one}, {o->beta, scale, 1, &zero});
}

static td_status describe_graph(convolution_call *call) {
  bool is_double = td_gpu_array_type(call->arrays[INPUT]) == TD_F64;
  for (size_t tensor = INPUT; tensor <= OUTPUT; tensor++) TD_TRY(describe_tensor(call, tensor));
  TD_TRY(describe_window(call, is_double));
  TD_TRY(describe_operation(call, is_double));
  return MAKE(&call->made[GRAPH], CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
              {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, (const void *)&handle},
              LINK(CUDNN_ATTR_OPERATIONGRAPH_OPS, call->made[OPERATION]));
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
static uint64_t forbidden_notes(const convolution_call *call) {
  bool is_full_f32 = td_gpu_array_type(call->arrays[INPUT]) == TD_F32 && !call->source->allows_tf32;
  return 1U << CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC | 1U << CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS |
         1U << CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION | 1U << CUDNN_NUMERICAL_NOTE_WINOGRAD |
         1U << CUDNN_NUMERICAL_NOTE_FFT | (unsigned)is_full_f32 << CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
}

static size_t most_workspace_bytes(const convolution_call *call) {
  size_t count = 0;
  for (size_t tensor = INPUT; tensor <= OUTPUT; tensor++) count += (size_t)td_gpu_array_count(call->arrays[tensor]);
  return WORKSPACE_PER_ARRAY_BYTE * count * td_type_size(td_gpu_array_type(call->arrays[INPUT])) +
         WORKSPACE_BYTES_FOR_TABLES;
}

// Only making the plan tells whether the engine takes the case.
static td_status make_plan(convolution_call *call, descriptor config) {
  int64_t bytes = 0, count = 0;
  drop(&call->made[PLAN]);
  TD_TRY(MAKE(&call->made[PLAN], CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
              {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, (const void *)&handle},
              LINK(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)));
  TD_TRY(CALL(cudnnBackendGetAttribute, call->made[PLAN], CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
              &count, &bytes));
  call->base.workspace_bytes = (size_t)bytes;
  TD_SUPPORT((size_t)bytes <= most_workspace_bytes(call), "it asks for a workspace of %zu bytes, and may have %zu",
             (size_t)bytes, most_workspace_bytes(call));
  return NULL;
}

// The first that will do, in the heuristic's order and not by timing, so that it is the same every time. Otherwise the
// error is that of the best one that was tried.
static td_status take_first(convolution_call *call, descriptor *configs, int64_t count) {
  td_status refusal = NULL;
  for (int64_t i = 0; i < count; i++) {
    descriptor engine = NULL;
    uint64_t notes = 0;
    td_status status = read_notes(configs[i], &engine, &notes);
    drop(&engine);
    if (!status && (notes & forbidden_notes(call))) continue;
    if (!status) status = make_plan(call, configs[i]);
    if (!status) {
      call->made[ENGINE_CONFIG] = configs[i];
      configs[i] = NULL;
      td_status_free(refusal);
      return NULL;
    }
    td_status_free(refusal ? status : NULL);
    refusal = refusal ? refusal : status;
  }
  drop(&call->made[PLAN]);
  return refusal ? refusal : td_error(TD_UNAVAILABLE, "it offers no engine that is exact and deterministic");
}

static td_status list_engines(convolution_call *call, cudnnBackendHeurMode_t mode, descriptor *configs,
                              int64_t *count) {
  drop(&call->made[HEURISTIC]);
  TD_TRY(MAKE(&call->made[HEURISTIC], CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
              LINK(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, call->made[GRAPH]),
              {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode}));
  for (size_t i = 0; i < MOST_ENGINES; i++)
    TD_TRY(CALL(cudnnBackendCreateDescriptor, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &configs[i]));
  return CALL(cudnnBackendGetAttribute, call->made[HEURISTIC], CUDNN_ATTR_ENGINEHEUR_RESULTS,
              CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_ENGINES, count, (void *)configs);
}

static td_status choose_engine(convolution_call *call, cudnnBackendHeurMode_t mode) {
  descriptor configs[MOST_ENGINES] = {0};
  int64_t count = 0;
  td_status status = list_engines(call, mode, configs, &count);
  if (!status) status = take_first(call, configs, TD_MIN(count, MOST_ENGINES));
  for (size_t i = 0; i < MOST_ENGINES; i++) drop(&configs[i]);
  return status;
}

// As td_gpu_planner, with the engine's configuration in place of `*call`. Where there are tensor cores, the first list
// has little else, so work that must not use them usually takes the second.
static td_status prepare(convolution_call *call) {
  TD_TRY(describe_graph(call));
  td_status slowness = choose_engine(call, CUDNN_HEUR_MODE_A);
  td_status refusal = slowness ? choose_engine(call, CUDNN_HEUR_MODE_FALLBACK) : NULL;
  if (!refusal && call->source->wants_tensor_cores) return slowness;
  if (refusal) refusal = td_status_prefix(refusal, "%s, and then", td_status_message(slowness));
  td_status_free(slowness);
  return refusal;
}

// ---- The call ----

static td_status launch(const td_gpu_call *base, void *const *slices, void *workspace, cudaStream_t stream) {
  const convolution_call *call = (const convolution_call *)base;
  void *addresses[TD_COUNT(tensor_ids)];
  for (size_t i = 0; i < TD_COUNT(addresses); i++) addresses[i] = td_gpu_array_address(call->arrays[i], slices);
  descriptor pack = NULL;
  td_status status =
      MAKE(&pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
           {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, TD_COUNT(tensor_ids), tensor_ids},
           {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, TD_COUNT(addresses), (const void *)addresses},
           {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, (const void *)&workspace});
  pthread_mutex_lock(&mutex);
  if (!status) status = CALL(cudnnSetStream, handle, stream);
  if (!status) status = CALL(cudnnBackendExecute, handle, call->made[PLAN], pack);
  pthread_mutex_unlock(&mutex);
  drop(&pack);
  return status;
}

static void destroy(td_gpu_call *base) {
  convolution_call *call = (convolution_call *)base;
  for (size_t i = DESCRIPTOR_COUNT; i--;) drop(&call->made[i]);
  free(call);
}

td_status td_gpu_plan_convolution(const Td__LibraryCall *source, td_gpu_call **call) {
  TD_TRY(td_gpu_library_open(&library));
  const Td__LibraryConvolution *c = source->convolution;
  convolution_call *planned = td_gpu_new(sizeof *planned);
  *planned = (convolution_call){{launch, destroy}, source, {c->input, c->filter, c->output}};
  pthread_mutex_lock(&mutex);
  // The stream of the last launch may be gone.
  td_status status = CALL(cudnnSetStream, handle, NULL);
  if (!status) status = prepare(planned);
  pthread_mutex_unlock(&mutex);
  *call = planned->made[ENGINE_CONFIG] ? &planned->base : NULL;
  if (!*call) destroy(&planned->base);
  return status;
}
