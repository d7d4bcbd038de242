#include "devices/cuda/worker/libraries/routes.h"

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

// Results are uploaded too, so that a library which reads one or leaves some of it alone is found out. And operands are
// downloaded too.
static td_status run(trial *t, void *const *elements) {
  const td_gpu_sample *s = &t->sample;
  TD_TRY(td_gpu_check(cudaStreamCreateWithFlags(&t->stream, cudaStreamNonBlocking), "cannot create a stream"));
  TD_TRY(td_gpu_allocate(t->call->workspace_bytes, t->stream, &t->workspace));
  for (size_t i = 0; i < s->count; i++) {
    size_t bytes = td_gpu_array_bytes(s->arrays[i]);
    TD_TRY(td_gpu_allocate(bytes, t->stream, &t->slices[i]));
    TD_TRY(td_gpu_check(cudaMemcpyAsync(t->slices[i], elements[i], bytes, cudaMemcpyHostToDevice, t->stream),
                        "cannot copy to the GPU"));
  }
  TD_TRY(t->call->launch(t->call, t->slices, t->workspace, t->stream));
  for (size_t i = 0; i < s->count; i++) {
    size_t bytes = td_gpu_array_bytes(s->arrays[i]);
    TD_TRY(td_gpu_check(cudaMemcpyAsync(elements[i], t->slices[i], bytes, cudaMemcpyDeviceToHost, t->stream),
                        "cannot copy from the GPU"));
  }
  td_gpu_require(cudaStreamSynchronize(t->stream), "a fault in a library's first call");
  return NULL;
}

static td_status try_sample(trial *t, td_status *fault) {
  td_gpu_sample *s = &t->sample;
  td_status objection = t->plan(s->call, &t->call);
  if (!t->call) return objection;
  td_status_free(objection);
  td_gpu_solve_sample(&t->arena, s);
  void *elements[TD_GPU_MOST_SAMPLE_ARRAYS] = {0};
  for (size_t i = 0; i < s->count; i++) {
    elements[i] = td_gpu_encode_sample(&t->arena, s, i);
    if (s->is_written[i]) memset(elements[i], 0xFF, td_gpu_array_bytes(s->arrays[i]));
  }
  TD_TRY(run(t, elements));
  for (size_t i = 0; i < s->count && !*fault; i++) *fault = td_gpu_compare_sample(s, i, elements[i]);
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
    for (size_t i = 0; i < t->sample.count; i++)
      td_gpu_free(t->slices[i], td_gpu_array_bytes(t->sample.arrays[i]), NULL);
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
