// Triangular solves through cuBLAS, which overwrites B with X.
#include <cublas_v2.h>
#include <pthread.h>
#include <stdlib.h>

#include "devices/cuda/worker/copy.h"
#include "devices/cuda/worker/libraries/library.h"

#define FUNCTIONS(X)       \
  X(cublasCreate_v2)       \
  X(cublasCtrsm_v2_64)     \
  X(cublasDtrsm_v2_64)     \
  X(cublasGetStatusName)   \
  X(cublasSetStream_v2)    \
  X(cublasSetWorkspace_v2) \
  X(cublasStrsm_v2_64)     \
  X(cublasZtrsm_v2_64)

static struct {
  FUNCTIONS(TD_GPU_FUNCTION_MEMBER)
} blas;
// It holds a stream and a workspace, so it is for one thread at a time.
static cublasHandle_t handle;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static td_status check(const char *function, cublasStatus_t status) {
  return status ? td_error(TD_UNAVAILABLE, "%s gave %s", function, blas.cublasGetStatusName(status)) : NULL;
}
#define CALL(function, ...) check(#function, blas.function(__VA_ARGS__))

static td_status create_handle(void) {
  return CALL(cublasCreate_v2, &handle);
}

static const char *const names[] = {FUNCTIONS(TD_GPU_FUNCTION_NAME) NULL};
static td_gpu_library library = {"libcublas.so.13", names, &blas, create_handle};

typedef struct solve_call {
  td_gpu_call base;
  const Td__LibraryRoutine *source;
} solve_call;

static td_status solve(const Td__LibraryRoutine *s, const void *a, void *x) {
  cublasSideMode_t side = s->left_side ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT;
  cublasFillMode_t fill = s->lower ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
  cublasOperation_t op = s->conjugates ? CUBLAS_OP_C : s->transposes ? CUBLAS_OP_T : CUBLAS_OP_N;
  cublasDiagType_t diagonal = s->unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
  int64_t m = td_gpu_matrix_rows(s->results[0]), n = td_gpu_matrix_columns(s->results[0]);
#define SOLVE(function, scalar) \
  CALL(function, handle, side, fill, op, diagonal, m, n, &(scalar){1}, a, s->left_side ? m : n, x, m)
  switch (td_gpu_array_type(s->results[0])) {
  case TD_F32: return SOLVE(cublasStrsm_v2_64, float);
  case TD_F64: return SOLVE(cublasDtrsm_v2_64, double);
  case TD_C64: return SOLVE(cublasCtrsm_v2_64, cuComplex);
  default: return SOLVE(cublasZtrsm_v2_64, cuDoubleComplex);
  }
#undef SOLVE
}

// Setting the stream takes the workspace away, so that comes second.
static td_status solve_all(const solve_call *call, void *const *slices, void *workspace, cudaStream_t stream) {
  const Td__LibraryRoutine *s = call->source;
  TD_TRY(CALL(cublasSetStream_v2, handle, stream));
  TD_TRY(CALL(cublasSetWorkspace_v2, handle, workspace, call->base.workspace_bytes));
  for (int64_t i = 0; i < s->results[0]->dimensions[0]; i++)
    TD_TRY(solve(s, td_gpu_entry_address(s->operands[0], slices, i), td_gpu_entry_address(s->results[0], slices, i)));
  return NULL;
}

static td_status launch(const td_gpu_call *base, void *const *slices, void *workspace, cudaStream_t stream) {
  const solve_call *call = (const solve_call *)base;
  const Td__LibraryArray *b = call->source->operands[1], *x = call->source->results[0];
  TD_TRY(td_gpu_copy(td_gpu_array_address(x, slices), td_gpu_array_address(b, slices), td_gpu_array_bytes(x), stream));
  pthread_mutex_lock(&mutex);
  td_status status = solve_all(call, slices, workspace, stream);
  pthread_mutex_unlock(&mutex);
  return status;
}

static void destroy(td_gpu_call *call) {
  free(call);
}

td_status td_gpu_plan_triangular_solve(const Td__LibraryCall *source, td_gpu_call **call) {
  TD_TRY(td_gpu_library_open(&library));
  solve_call *planned = td_gpu_new(sizeof *planned);
  *planned = (solve_call){{launch, destroy, TD_GPU_BLAS_WORKSPACE_BYTES}, source->routine};
  *call = &planned->base;
  return NULL;
}
