#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "tests/simulator/libraries/descriptor.h"

#define FUNCTIONS(X)               \
  X(cudnnBackendCreateDescriptor)  \
  X(cudnnBackendDestroyDescriptor) \
  X(cudnnBackendFinalize)          \
  X(cudnnBackendGetAttribute)      \
  X(cudnnBackendSetAttribute)      \
  X(cudnnGetLastErrorString)

// One question. After its first error, nothing more is asked.
typedef struct inquiry {
#define MEMBER(name) __typeof__(name) *(name);
  FUNCTIONS(MEMBER)
  cudnnStatus_t status;
  void *card, *made[3 * SIM_MAX_ENGINES + 8 * SIM_MAX_VALUES];
  size_t made_count;
  bool has_compiled;  // That takes a second, so no later engine is tried.
} inquiry;
#define ASK(q, function, ...) ((q)->status = (q)->status ? (q)->status : (q)->function(__VA_ARGS__))

// In a namespace of their own, since cuDNN looks cuBLASLt up by the name that its stand-in has.
static void *open_apart(const char *folder) {
  char path[PATH_MAX];
  Lmid_t space = 0;
  snprintf(path, sizeof path, "%s/libcublasLt.so.13", folder);
  void *first = dlmopen(LM_ID_NEWLM, path, RTLD_NOW);
  if (!first || dlinfo(first, RTLD_DI_LMID, &space)) return NULL;
  snprintf(path, sizeof path, "%s/libcudnn_graph.so.9", folder);
  return dlmopen(space, path, RTLD_NOW);
}

// Engines that compile their kernels are only offered beside a driver. The toolkit's stub will do.
static void add_driver(const char *folder, void *library) {
  char path[PATH_MAX];
  Lmid_t space = 0;
  snprintf(path, sizeof path, "%s/stubs/libcuda.so", folder);
  if (!dlinfo(library, RTLD_DI_LMID, &space)) dlmopen(space, path, RTLD_NOW);
}

static bool load(const char *folder, bool needs_compiler, inquiry *q) {
  static void *library;  // Callers take turns with cuDNN's handle.
  void *function = NULL;
  if (!library) library = open_apart(folder);
  if (library && needs_compiler) add_driver(folder, library);
#define LOAD(name)                                                   \
  if (!library || !(function = dlsym(library, #name))) return false; \
  memcpy((void *)&q->name, (const void *)&function, sizeof function);
  FUNCTIONS(LOAD)
  return true;
}

static void *create(inquiry *q, cudnnBackendDescriptorType_t kind) {
  ASK(q, cudnnBackendCreateDescriptor, kind, &q->made[q->made_count]);
  return q->status ? NULL : q->made[q->made_count++];
}

static void link_to(inquiry *q, void *from, cudnnBackendAttributeName_t name, void *to) {
  ASK(q, cudnnBackendSetAttribute, from, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&to);
}

static void describe_card(inquiry *q) {
  int capability = sim_capability();
  int shared_kib = capability == 90 || capability == 100 ? 227 : capability == 80 ? 163 : capability > 80 ? 99 : 64;
  char text[1024];
  snprintf(text, sizeof text,
           "{\"deviceVer\":%d,\"maxSharedMemoryPerBlockOptin\":%d,\"multiProcessorCount\":128,\"warpSize\":32,"
           "\"maxSharedMemoryPerBlock\":49152,\"reservedSharedMemoryPerBlock\":1024,\"maxRegistersPerSM\":65536,"
           "\"maxCtasPerSM\":32,\"maxThreadsPerBlock\":1024,\"maxThreadsPerSM\":2048,\"regsPerBlock\":65536,"
           "\"totalGlobalMem\":42949672960,\"smClockRateKHz\":1800000,\"memClockRateKHz\":2000000,"
           "\"l2CacheSize\":41943040,\"maxBlockSize\":[1024,1024,64],\"maxGridSize\":[2147483647,65535,65535],"
           "\"supportCoopLaunch\":1,\"pciDeviceId\":0,\"isTccDriver\":0,\"cudaDeviceId\":0,\"driverVer\":13000,"
           "\"deviceName\":\"simulated GPU\"}",
           10 * capability, shared_kib << 10);
  q->card = create(q, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  ASK(q, cudnnBackendSetAttribute, q->card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
      (int64_t)strlen(text) + 1, text);
  ASK(q, cudnnBackendFinalize, q->card);
}

// With the card's description in place of a handle.
static void *copy(inquiry *q, const sim_descriptor *original) {
  void *real = create(q, original->kind);
  for (const sim_attribute *a = original->attributes; a < original->attributes + original->attribute_count; a++) {
    if (a->type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      void *others[SIM_MAX_VALUES];
      for (int64_t i = 0; i < a->count; i++) others[i] = copy(q, a->values.pointers[i]);
      ASK(q, cudnnBackendSetAttribute, real, a->name, a->type, a->count, (const void *)others);
    } else if (a->type != CUDNN_TYPE_HANDLE) {
      ASK(q, cudnnBackendSetAttribute, real, a->name, a->type, a->count, &a->values);
    }
  }
  if (original->kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    link_to(q, real, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, q->card);
  ASK(q, cudnnBackendFinalize, real);
  return real;
}

static sim_engine study(inquiry *q, void *config) {
  sim_engine found = {0};
  cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
  int64_t count = 0;
  void *engine = create(q, CUDNN_BACKEND_ENGINE_DESCRIPTOR), *plan = create(q, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  ASK(q, cudnnBackendGetAttribute, config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
      (void *)&engine);
  ASK(q, cudnnBackendGetAttribute, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, TD_COUNT(notes),
      &count, notes);
  for (int64_t i = 0; !q->status && i < count; i++) found.notes |= 1U << notes[i];
  link_to(q, plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  link_to(q, plan, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, q->card);
  cudnnStatus_t outcome = q->status ? q->status : q->cudnnBackendFinalize(plan);
  q->has_compiled = outcome == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;  // The stub cannot load what was compiled.
  if (q->has_compiled)
    ASK(q, cudnnBackendGetAttribute, config, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count,
        &found.workspace_bytes);
  found.is_refused = outcome && !q->has_compiled;
  if (outcome) return found;
  ASK(q, cudnnBackendGetAttribute, plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count,
      &found.workspace_bytes);
  return found;
}

int sim_ask_real_cudnn(const char *folder, const sim_descriptor *heuristic, sim_engine engines[SIM_MAX_ENGINES],
                       const char **why) {
  static _Thread_local char message[256];
  inquiry q = {0};
  *why = "the real cuDNN cannot be loaded";
  const sim_descriptor *graph = sim_follow(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  if (!load(folder, !FIND(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1), &q)) return -1;
  describe_card(&q);
  void *real = copy(&q, heuristic), *configs[SIM_MAX_ENGINES];
  for (size_t i = 0; i < TD_COUNT(configs); i++) configs[i] = create(&q, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  int64_t count = 0;
  ASK(&q, cudnnBackendGetAttribute, real, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
      TD_COUNT(configs), &count, (void *)configs);
  for (int64_t i = 0; i < count; i++) {
    engines[i] = study(&q, configs[i]);
    if (q.has_compiled) count = i + 1;
  }
  q.cudnnGetLastErrorString(message, sizeof message);
  *why = message;
  while (q.made_count) q.cudnnBackendDestroyDescriptor(q.made[--q.made_count]);
  return q.status ? -1 : (int)count;
}
