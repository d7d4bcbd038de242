#include "devices/cuda/worker/libraries/routes.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/map.h"
#include "core/base/message.h"
#include "devices/cuda/worker/libraries/samples.h"
#include "devices/cuda/worker/memory.h"

typedef struct verdict {
  bool is_known;
  td_status fault;  // NULL if the answer was right.
} verdict;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static td_arena verdict_arena;
static td_map verdicts;  // By the bytes of the sample's message.

typedef struct trial {
  const Td__LibraryCall *source;
  td_gpu_planner *plan;
  td_arena arena;
  td_gpu_sample sample;
  td_gpu_call *call;
  cudaStream_t stream;
  void *slices[TD_GPU_MOST_SAMPLE_ARRAYS], *workspace;
} trial;

static size_t bytes_of(const Td__LibraryArray *array) {
  return (size_t)td_gpu_array_count(array) * td_type_size(td_gpu_array_type(array));
}

// `result` is uploaded too, so that a library which reads it or leaves some of it alone is found out.
static td_status run(trial *t, void *const *elements, void *result) {
  const td_gpu_sample *s = &t->sample;
  TD_TRY(td_gpu_check(cudaStreamCreateWithFlags(&t->stream, cudaStreamNonBlocking), "cannot create a stream"));
  TD_TRY(td_gpu_allocate(t->call->workspace_bytes, t->stream, &t->workspace));
  for (size_t i = 0; i < s->count; i++) {
    TD_TRY(td_gpu_allocate(bytes_of(s->arrays[i]), t->stream, &t->slices[i]));
    TD_TRY(td_gpu_check(cudaMemcpyAsync(t->slices[i], i == s->written ? result : elements[i], bytes_of(s->arrays[i]),
                                        cudaMemcpyHostToDevice, t->stream),
                        "cannot copy to the GPU"));
  }
  TD_TRY(t->call->launch(t->call, t->slices, t->workspace, t->stream));
  TD_TRY(td_gpu_check(cudaMemcpyAsync(result, t->slices[s->written], bytes_of(s->arrays[s->written]),
                                      cudaMemcpyDeviceToHost, t->stream),
                      "cannot copy from the GPU"));
  td_gpu_require(cudaStreamSynchronize(t->stream), "a fault in a library's first call");
  return NULL;
}

static double value_at(td_type type, const void *elements, int64_t i) {
  uint64_t code = td_load_bits(type, elements, i);
  return type == TD_S32 ? (double)(int32_t)code : td_float_decode(type, code);
}

static td_status compare(const Td__LibraryArray *array, const void *result, const void *answer) {
  for (int64_t i = 0; i < td_gpu_array_count(array); i++) {
    double got = value_at(td_gpu_array_type(array), result, i), wanted = value_at(td_gpu_array_type(array), answer, i);
    if (got != wanted)
      return td_error(TD_INTERNAL, "the answer is wrong: element %" PRId64 " is %.9g, not %.9g", i, got, wanted);
  }
  return NULL;
}

static td_status try_sample(trial *t, td_status *fault) {
  td_status objection = t->plan(t->sample.call, &t->call);
  if (!t->call) return objection;
  td_status_free(objection);
  void *elements[TD_GPU_MOST_SAMPLE_ARRAYS];
  td_gpu_solve_sample(&t->arena, &t->sample, elements);
  const Td__LibraryArray *written = t->sample.arrays[t->sample.written];
  void *result = memset(td_arena_alloc(&t->arena, 1, bytes_of(written)), 0xFF, bytes_of(written));
  TD_TRY(run(t, elements, result));
  *fault = compare(written, result, elements[t->sample.written]);
  return NULL;
}

typedef struct entry {
  td_bytes key;
  verdict *verdict;
} entry;

static td_status make_entry(void *context) {
  entry *e = context;
  void **slot = td_map_slot(&verdict_arena, &verdicts, e->key.data, e->key.size);
  if (!*slot) *slot = TD_NEW(&verdict_arena, verdict, 1);
  e->verdict = *slot;
  return NULL;
}

static td_status judge(void *context) {
  trial *t = context;
  t->sample = td_gpu_shrink_call(&t->arena, t->source);
  entry e = {td_message_pack(&t->arena, &t->sample.call->base)};
  TD_TRY(td_arena_guard(&verdict_arena, make_entry, &e));
  if (!e.verdict->is_known) TD_TRY(try_sample(t, &e.verdict->fault));
  e.verdict->is_known = true;
  return td_status_clone(e.verdict->fault);
}

static void clean_up(trial *t) {
  if (t->stream) {
    cudaGetLastError();
    td_gpu_require(cudaStreamSynchronize(t->stream), "a fault in a library's first call");
    for (size_t i = 0; i < t->sample.count; i++) td_gpu_free(t->slices[i], bytes_of(t->sample.arrays[i]), NULL);
    td_gpu_free(t->workspace, t->call->workspace_bytes, NULL);
    td_gpu_require(cudaStreamDestroy(t->stream), "cannot destroy a stream");
  }
  if (t->call) t->call->destroy(t->call);
  td_arena_free(&t->arena);
}

td_status td_gpu_check_route(const Td__LibraryCall *call, td_gpu_planner *plan) {
  trial t = {call, plan};
  pthread_mutex_lock(&mutex);
  td_status status = td_arena_guard(&t.arena, judge, &t);
  pthread_mutex_unlock(&mutex);
  clean_up(&t);
  return td_status_prefix(status, "on a small case of its kind");
}
