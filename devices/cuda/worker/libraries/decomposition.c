// Decompositions through cuSOLVER. It works in place, one matrix at a time, and parts of its work run on the host.
#include <cusolverDn.h>
#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

#include "devices/cuda/worker/copy.h"
#include "devices/cuda/worker/libraries/library.h"

#define KIND(name) TD__LIBRARY_ROUTINE__KIND__##name

#define WITH_SIZE(X, name) X(name) X(name##_bufferSize)
#define FUNCTIONS(X)                \
  X(cusolverDnCreate)               \
  X(cusolverDnCreateParams)         \
  X(cusolverDnDestroy)              \
  X(cusolverDnSetDeterministicMode) \
  X(cusolverDnSetStream)            \
  WITH_SIZE(X, cusolverDnCungqr)    \
  WITH_SIZE(X, cusolverDnDorgqr)    \
  WITH_SIZE(X, cusolverDnSorgqr)    \
  WITH_SIZE(X, cusolverDnXgeqrf)    \
  WITH_SIZE(X, cusolverDnXgetrf)    \
  WITH_SIZE(X, cusolverDnXpotrf)    \
  WITH_SIZE(X, cusolverDnXsyevd)    \
  WITH_SIZE(X, cusolverDnZungqr)

static struct {
  FUNCTIONS(TD_GPU_FUNCTION_MEMBER)
} solver;

static td_status check(const char *function, cusolverStatus_t status) {
  return status ? td_error(TD_UNAVAILABLE, "%s gave the error %d", function, (int)status) : NULL;
}
#define CALL(function, ...) check(#function, solver.function(__VA_ARGS__))

static const char *const names[] = {FUNCTIONS(TD_GPU_FUNCTION_NAME) NULL};
static td_gpu_library library = {"libcusolver.so.12", names, &solver};

// ---- Handles ----

// A call keeps one until the card has done its work. That can take seconds, so each call that runs meanwhile gets
// another.
typedef struct context {
  cusolverDnHandle_t handle;
  cusolverDnParams_t params;
  struct context *next;
} context;

static context *idle_contexts;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static td_status create_context(context **made) {
  context c = {0};
  TD_TRY(CALL(cusolverDnCreate, &c.handle));
  td_status status = CALL(cusolverDnSetDeterministicMode, c.handle, CUSOLVER_DETERMINISTIC_RESULTS);
  if (!status) status = CALL(cusolverDnCreateParams, &c.params);
  if (status) {
    solver.cusolverDnDestroy(c.handle);
    return status;
  }
  *made = td_gpu_new(sizeof c);
  **made = c;
  return NULL;
}

static td_status take_context(context **taken) {
  pthread_mutex_lock(&mutex);
  *taken = idle_contexts;
  if (*taken) idle_contexts = idle_contexts->next;
  pthread_mutex_unlock(&mutex);
  return *taken ? NULL : create_context(taken);
}

static void put_context_back(context *c) {
  pthread_mutex_lock(&mutex);
  LL_PREPEND(idle_contexts, c);
  pthread_mutex_unlock(&mutex);
}

// ---- One matrix ----

// What the library reports, which follows its own part of the workspace.
typedef struct outcome {
  int info;
  int64_t pivots[];  // From 1.
} outcome;

typedef struct solver_call {
  td_gpu_call base;
  const Td__LibraryRoutine *source;
  int64_t m, n, steps;
  cudaDataType type, list_type;
  size_t device_bytes, host_bytes, outcome_bytes;
} solver_call;

// The addresses for one matrix. `list` has its scales or its eigenvalues.
typedef struct places {
  void *a, *list, *device, *host;
  outcome *reported;
} places;

// This routine has no form for all types, and counts its workspace in elements. Without places, it only does that.
static td_status multiply_reflectors(const solver_call *call, const context *c, const places *p, int *elements) {
  int m = (int)call->m, n = (int)call->n, k = (int)call->source->operands[1]->dimensions[1];
#define MULTIPLY(function)                                                                           \
  p ? CALL(function, c->handle, m, n, k, p->a, m, p->list, p->device, *elements, &p->reported->info) \
    : CALL(function##_bufferSize, c->handle, m, n, k, NULL, m, NULL, elements)
  switch (call->type) {
  case CUDA_R_32F: return MULTIPLY(cusolverDnSorgqr);
  case CUDA_R_64F: return MULTIPLY(cusolverDnDorgqr);
  case CUDA_C_32F: return MULTIPLY(cusolverDnCungqr);
  default: return MULTIPLY(cusolverDnZungqr);
  }
#undef MULTIPLY
}

static size_t element_bytes(const solver_call *call) {
  return td_type_size(td_gpu_array_type(call->source->operands[0]));
}

static td_status measure(solver_call *call, const context *c) {
  int64_t m = call->m, n = call->n;
  cudaDataType type = call->type;
#define MEASURE(function, ...) \
  CALL(function##_bufferSize, c->handle, c->params, __VA_ARGS__, type, &call->device_bytes, &call->host_bytes)
  switch (call->source->kind) {
  case KIND(CHOLESKY): return MEASURE(cusolverDnXpotrf, CUBLAS_FILL_MODE_LOWER, n, type, NULL, m);
  case KIND(LU): return MEASURE(cusolverDnXgetrf, m, n, type, NULL, m);
  case KIND(QR): return MEASURE(cusolverDnXgeqrf, m, n, type, NULL, m, type, NULL);
  case KIND(EIGH):
    return MEASURE(cusolverDnXsyevd, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, n, type, NULL, m,
                   call->list_type, NULL);
  default: break;
  }
#undef MEASURE
  int elements = 0;
  TD_TRY(multiply_reflectors(call, c, NULL, &elements));
  TD_SUPPORT(elements >= 0, "the size of its workspace overflows");
  call->device_bytes = (size_t)elements * element_bytes(call);
  return NULL;
}

static td_status decompose(const solver_call *call, const context *c, const places *p) {
  int64_t m = call->m, n = call->n;
  cudaDataType type = call->type;
#define RUN(function, ...)                                                                                          \
  CALL(function, c->handle, c->params, __VA_ARGS__, type, p->device, call->device_bytes, p->host, call->host_bytes, \
       &p->reported->info)
  switch (call->source->kind) {
  case KIND(CHOLESKY): return RUN(cusolverDnXpotrf, CUBLAS_FILL_MODE_LOWER, n, type, p->a, m);
  case KIND(LU): return RUN(cusolverDnXgetrf, m, n, type, p->a, m, p->reported->pivots);
  case KIND(QR): return RUN(cusolverDnXgeqrf, m, n, type, p->a, m, type, p->list);
  case KIND(EIGH):
    return RUN(cusolverDnXsyevd, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, n, type, p->a, m, call->list_type,
               p->list);
  default: return multiply_reflectors(call, c, p, &(int){(int)(call->device_bytes / element_bytes(call))});
  }
#undef RUN
}

// ---- A run ----

typedef struct job {
  const solver_call *call;
  void *const *slices;
  char *workspace;
  cudaStream_t stream;
  context *context;
  // On the host.
  void *scratch;
  outcome *reported;
  int32_t *swaps, *order;
} job;

// The copy has read `list` by the time that it returns, as that is not pinned.
static td_status upload_list(const job *j, size_t result, int64_t matrix, const int32_t *list) {
  const Td__LibraryArray *array = j->call->source->results[result];
  return td_gpu_check(cudaMemcpyAsync(td_gpu_entry_address(array, j->slices, matrix), list,
                                      (size_t)array->dimensions[1] * sizeof *list, cudaMemcpyHostToDevice, j->stream),
                      "cannot copy to the GPU");
}

// The swaps come one after another, which is slow work for a GPU.
static td_status give_pivots(const job *j, int64_t matrix) {
  for (int32_t row = 0; row < j->call->m; row++) j->order[row] = row;
  for (int64_t step = 0; step < j->call->steps; step++) {
    int64_t row = j->reported->pivots[step] - 1;
    TD_SUPPORT(row >= step && row < j->call->m, "it gave a pivot that is out of range");
    int32_t displaced = j->order[step];
    j->order[step] = j->order[row];
    j->order[row] = displaced;
    j->swaps[step] = (int32_t)row;
  }
  TD_TRY(upload_list(j, 1, matrix, j->swaps));
  return upload_list(j, 2, matrix, j->order);
}

// A positive `info` is no failure where it tells of a matrix that is not positive definite. It is for a singular one:
// unlike LAPACK, the library may divide by the zero pivot, and the factors and the determinant would be NaN.
static td_status finish_matrix(const job *j, int64_t matrix, void *a) {
  int info = j->reported->info;
  if (j->call->source->kind == KIND(LU) && info >= 0)
    return info ? td_error(TD_UNAVAILABLE, "a matrix is singular") : give_pivots(j, matrix);
  if (j->call->source->kind == KIND(CHOLESKY) && info > 0)
    return td_gpu_check(cudaMemsetAsync(a, 0xFF, element_bytes(j->call), j->stream), "cannot write a NaN");
  return info ? td_error(TD_UNAVAILABLE, "its info is %d", info) : NULL;
}

static td_status run_matrix(const job *j, int64_t matrix) {
  const solver_call *call = j->call;
  const Td__LibraryRoutine *s = call->source;
  const Td__LibraryArray *list = s->n_operands > 1 ? s->operands[1] : s->results[s->n_results - 1];
  places p = {td_gpu_entry_address(s->results[0], j->slices, matrix), td_gpu_entry_address(list, j->slices, matrix),
              j->workspace, j->scratch, (outcome *)(j->workspace + call->base.workspace_bytes - call->outcome_bytes)};
  TD_TRY(td_gpu_check(cudaMemsetAsync(p.reported, 0, call->outcome_bytes, j->stream), "cannot clear its report"));
  TD_TRY(decompose(call, j->context, &p));
  TD_TRY(td_gpu_check(cudaMemcpyAsync(j->reported, p.reported, call->outcome_bytes, cudaMemcpyDeviceToHost, j->stream),
                      "cannot copy from the GPU"));
  td_gpu_require(cudaStreamSynchronize(j->stream), "a fault");
  return finish_matrix(j, matrix, p.a);
}

static td_status run_matrices(const job *j) {
  const Td__LibraryArray *given = j->call->source->operands[0], *result = j->call->source->results[0];
  TD_TRY(td_gpu_copy(td_gpu_array_address(result, j->slices), td_gpu_array_address(given, j->slices),
                     td_gpu_array_bytes(given), j->stream));
  TD_TRY(CALL(cusolverDnSetStream, j->context->handle, j->stream));
  for (int64_t matrix = 0; matrix < given->dimensions[0]; matrix++) TD_TRY(run_matrix(j, matrix));
  return NULL;
}

static td_status launch(const td_gpu_call *base, void *const *slices, void *workspace, cudaStream_t stream) {
  const solver_call *call = (const solver_call *)base;
  job j = {call, slices, workspace, stream};
  TD_TRY(take_context(&j.context));
  j.scratch = malloc(call->host_bytes + 1);
  j.reported = malloc(call->outcome_bytes);
  j.swaps = malloc((size_t)call->steps * sizeof *j.swaps);
  j.order = malloc((call->source->kind == KIND(LU) ? (size_t)call->m : 1) * sizeof *j.order);
  td_status status = j.scratch && j.reported && j.swaps && j.order ? run_matrices(&j) : td_out_of_memory();
  // Work that was queued before a failure may still use the handle and the host's memory.
  if (status) td_gpu_require(cudaStreamSynchronize(stream), "a fault");
  free(j.scratch);
  free(j.reported);
  free(j.swaps);
  free(j.order);
  put_context_back(j.context);
  return status;
}

static void destroy(td_gpu_call *call) {
  free(call);
}

td_status td_gpu_plan_decomposition(const Td__LibraryCall *source, td_gpu_call **call) {
  TD_TRY(td_gpu_library_open(&library));
  const Td__LibraryRoutine *s = source->routine;
  int64_t m = td_gpu_matrix_rows(s->operands[0]), n = td_gpu_matrix_columns(s->operands[0]);
  solver_call planned = {{launch, destroy}, s, m, n, TD_MIN(m, n)};
  TD_TRY(td_gpu_find_data_type(s->operands[0], &planned.type));
  TD_TRY(td_gpu_find_data_type(s->results[s->n_results - 1], &planned.list_type));
  context *c = NULL;
  TD_TRY(take_context(&c));
  // The stream of the last launch may be gone.
  td_status status = CALL(cusolverDnSetStream, c->handle, NULL);
  if (!status) status = measure(&planned, c);
  put_context_back(c);
  TD_TRY(status);
  planned.outcome_bytes = sizeof(outcome) + (s->kind == KIND(LU) ? (size_t)planned.steps * sizeof(int64_t) : 0);
  planned.base.workspace_bytes = TD_ROUND_UP(planned.device_bytes, TD_GPU_WORKSPACE_ALIGNMENT) + planned.outcome_bytes;
  solver_call *kept = td_gpu_new(sizeof *kept);
  *kept = planned;
  *call = &kept->base;
  return NULL;
}
