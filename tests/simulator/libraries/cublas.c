// The part of cuBLAS that the cuda device calls: triangular solves.
#pragma GCC visibility push(default)
#include <cublas_v2.h>
#pragma GCC visibility pop

#include "tests/simulator/libraries/routine.h"

#define REQUIRE(condition) SIM_REQUIRE(condition, CUBLAS_STATUS_INVALID_VALUE)

struct cublasContext {
  int device;
  cudaStream_t stream;
  void *workspace;
  size_t workspace_bytes;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
  static struct cublasContext contexts[SIM_MAX_DEVICES];
  SIM_FAIL_IF_ASKED(CUBLAS_STATUS_NOT_SUPPORTED);
  *handle = &contexts[sim_device()];
  **handle = (struct cublasContext){sim_device()};
  return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED" : "CUBLAS_STATUS_EXECUTION_FAILED";
}

// This also takes the caller's workspace away.
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t streamId) {
  REQUIRE(handle);
  *handle = (struct cublasContext){handle->device, streamId};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t workspaceSizeInBytes) {
  REQUIRE(handle && (uintptr_t)workspace % 256 == 0);
  handle->workspace = workspace;
  handle->workspace_bytes = workspaceSizeInBytes;
  return CUBLAS_STATUS_SUCCESS;
}

typedef struct solve {
  sim_routine routine;
  cublasSideMode_t side;
  cublasFillMode_t fill;
  cublasOperation_t op;
  cublasDiagType_t diagonal;
} solve;

// X op(A) = B is op(A)^T X^T = B^T, so from the right each row of B is one system.
static const char *substitute(const sim_routine *routine, double complex *const *values) {
  const solve *job = (const solve *)routine;
  int64_t rows = routine->arrays[1].dimensions[1], columns = routine->arrays[1].dimensions[0];
  bool is_left = job->side == CUBLAS_SIDE_LEFT, swaps = (job->op != CUBLAS_OP_N) == is_left;
  bool ascends = (job->fill == CUBLAS_FILL_MODE_LOWER) != swaps;
  int64_t n = is_left ? rows : columns, step = is_left ? 1 : rows;
  for (int64_t system = 0; system < (is_left ? columns : rows); system++) {
    double complex *x = values[1] + system * (is_left ? rows : 1);
    for (int64_t done = 0; done < n; done++) {
      int64_t i = ascends ? done : n - 1 - done;
      for (int64_t known = 0; known <= done; known++) {
        int64_t k = ascends ? known : n - 1 - known;
        double complex a = values[0][swaps ? i * n + k : k * n + i];
        if (job->op == CUBLAS_OP_C) a = conj(a);
        if (k != i) x[i * step] -= a * x[k * step];
        if (k == i && job->diagonal == CUBLAS_DIAG_NON_UNIT) x[i * step] /= a;
      }
    }
  }
  return NULL;
}

static cublasStatus_t submit(cublasHandle_t handle, solve job, bool has_unit_scale, sim_array a, sim_array b) {
  REQUIRE(handle && handle->workspace);  // The library's own would not be counted.
  REQUIRE(has_unit_scale);               // No other is simulated.
  REQUIRE(b.dimensions[0] > 0 && b.dimensions[1] > 0 && b.strides[0] >= b.dimensions[1] &&
          a.strides[0] >= a.dimensions[1]);
  job.routine =
      (sim_routine){.compute = substitute, {a, b}, 1, handle->workspace, handle->workspace_bytes, handle->device};
  return sim_submit_routine(handle->stream, &job.routine, sizeof job) ? CUBLAS_STATUS_SUCCESS
                                                                      : CUBLAS_STATUS_EXECUTION_FAILED;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `scalar` is a type.
#define TRSM(name, scalar, type, is_one)                                                                              \
  cublasStatus_t name(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t uplo, cublasOperation_t trans,   \
                      cublasDiagType_t diag, int64_t m, int64_t n, const scalar *alpha, const scalar *A, int64_t lda, \
                      scalar *B, int64_t ldb) {                                                                       \
    SIM_FAIL_IF_ASKED(CUBLAS_STATUS_NOT_SUPPORTED);                                                                   \
    int64_t order = side == CUBLAS_SIDE_LEFT ? m : n;                                                                 \
    return submit(handle, (solve){.side = side, uplo, trans, diag}, is_one, sim_matrix(A, type, order, order, lda),   \
                  sim_matrix(B, type, m, n, ldb));                                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)
TRSM(cublasStrsm_v2_64, float, TD_F32, *alpha == 1)
TRSM(cublasDtrsm_v2_64, double, TD_F64, *alpha == 1)
TRSM(cublasCtrsm_v2_64, cuComplex, TD_C64, alpha->x == 1 && alpha->y == 0)
TRSM(cublasZtrsm_v2_64, cuDoubleComplex, TD_C128, alpha->x == 1 && alpha->y == 0)
