// The part of cuSOLVER that the cuda device calls. The real one waits for the card, so no call can be captured.
#pragma GCC visibility push(default)
#include <cusolverDn.h>
#pragma GCC visibility pop

#include <stdlib.h>
#include <string.h>

#include "tests/simulator/libraries/decompositions.h"

#define REQUIRE(condition) SIM_REQUIRE(condition, CUSOLVER_STATUS_INVALID_VALUE)

enum { HOST_BYTES = 512 };

struct cusolverDnContext {
  int device;
  cudaStream_t stream;
  bool is_deterministic;  // Here it has to be asked for.
};

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle) {
  SIM_FAIL_IF_ASKED(CUSOLVER_STATUS_NOT_SUPPORTED);
  *handle = sim_allocate(sizeof **handle);
  (*handle)->device = sim_device();
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  free(handle);
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t *params) {
  static char defaults;
  SIM_FAIL_IF_ASKED(CUSOLVER_STATUS_NOT_SUPPORTED);
  *params = (cusolverDnParams_t)&defaults;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetDeterministicMode(cusolverDnHandle_t handle, cusolverDeterministicMode_t mode) {
  REQUIRE(handle);
  handle->is_deterministic = mode == CUSOLVER_DETERMINISTIC_RESULTS;
  return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t streamId) {
  REQUIRE(handle);
  handle->stream = streamId;
  return CUSOLVER_STATUS_SUCCESS;
}

// ---- What all routines share ----

static size_t device_bytes_for(sim_array a) {
  return (size_t)(sim_element_count(&a) + 3) * td_type_size(a.type);
}

static bool is_matrix(sim_array a) {
  return a.type && a.dimensions[0] > 0 && a.dimensions[1] > 0 && a.strides[0] >= a.dimensions[1];
}

static cusolverStatus_t measure(cusolverDnHandle_t handle, bool fits, sim_array a, size_t *on_device, size_t *on_host) {
  REQUIRE(handle && fits && is_matrix(a));
  *on_device = device_bytes_for(a);
  *on_host = HOST_BYTES;
  return CUSOLVER_STATUS_SUCCESS;
}

// The job has its computation, its arrays but for `info`, and its workspace.
static cusolverStatus_t submit(cusolverDnHandle_t handle, sim_routine job, const int *info) {
  sim_array a = job.arrays[job.read_only_count];
  REQUIRE(handle && handle->is_deterministic && is_matrix(a) && info);
  REQUIRE(job.workspace_bytes >= device_bytes_for(a) && (uintptr_t)job.workspace % 256 == 0);
  REQUIRE(!sim_is_capturing(handle->stream));
  job.arrays[job.read_only_count + 1] = sim_list(info, TD_S32, 1);
  job.device = handle->device;
  return sim_submit_routine(handle->stream, &job, sizeof job) ? CUSOLVER_STATUS_SUCCESS
                                                              : CUSOLVER_STATUS_EXECUTION_FAILED;
}

// The routines for all types end in the same parameters.
#define SIZES cudaDataType computeType, size_t *workspaceInBytesOnDevice, size_t *workspaceInBytesOnHost
#define BUFFERS                                                                                        \
  cudaDataType computeType, void *bufferOnDevice, size_t workspaceInBytesOnDevice, void *bufferOnHost, \
      size_t workspaceInBytesOnHost, int *info
#define MATRIX(rows) sim_matrix(A, sim_type_of(dataTypeA), rows, n, lda)
#define MEASURE(rows, fits)                                                                                    \
  SIM_FAIL_IF_ASKED(CUSOLVER_STATUS_NOT_SUPPORTED);                                                            \
  return measure(handle, params && computeType == dataTypeA && (fits), MATRIX(rows), workspaceInBytesOnDevice, \
                 workspaceInBytesOnHost)
#define RUN(computation, rows, fits, list)                                                                      \
  SIM_FAIL_IF_ASKED(CUSOLVER_STATUS_NOT_SUPPORTED);                                                             \
  REQUIRE(params &&computeType == dataTypeA && (fits) && workspaceInBytesOnHost >= HOST_BYTES);                 \
  memset(bufferOnHost, SIM_POISON, workspaceInBytesOnHost);                                                     \
  return submit(                                                                                                \
      handle,                                                                                                   \
      (sim_routine){                                                                                            \
          .compute = (computation), {MATRIX(rows), [2] = (list)}, 0, bufferOnDevice, workspaceInBytesOnDevice}, \
      info)

// ---- The routines. Only lower triangles are simulated ----

// NOLINTBEGIN(readability-non-const-parameter): as in the library's header.
cusolverStatus_t cusolverDnXpotrf_bufferSize(cusolverDnHandle_t handle, cusolverDnParams_t params,
                                             cublasFillMode_t uplo, int64_t n, cudaDataType dataTypeA, const void *A,
                                             int64_t lda, SIZES) {
  MEASURE(n, uplo == CUBLAS_FILL_MODE_LOWER);
}

cusolverStatus_t cusolverDnXpotrf(cusolverDnHandle_t handle, cusolverDnParams_t params, cublasFillMode_t uplo,
                                  int64_t n, cudaDataType dataTypeA, void *A, int64_t lda, BUFFERS) {
  RUN(sim_cholesky, n, uplo == CUBLAS_FILL_MODE_LOWER, (sim_array){0});
}

cusolverStatus_t cusolverDnXgetrf_bufferSize(cusolverDnHandle_t handle, cusolverDnParams_t params, int64_t m, int64_t n,
                                             cudaDataType dataTypeA, const void *A, int64_t lda, SIZES) {
  MEASURE(m, true);
}

// Without `ipiv`, the real one would not pivot.
cusolverStatus_t cusolverDnXgetrf(cusolverDnHandle_t handle, cusolverDnParams_t params, int64_t m, int64_t n,
                                  cudaDataType dataTypeA, void *A, int64_t lda, int64_t *ipiv, BUFFERS) {
  RUN(sim_lu, m, ipiv && (uintptr_t)ipiv % sizeof *ipiv == 0, sim_list(ipiv, TD_S64, TD_MIN(m, n)));
}

cusolverStatus_t cusolverDnXgeqrf_bufferSize(cusolverDnHandle_t handle, cusolverDnParams_t params, int64_t m, int64_t n,
                                             cudaDataType dataTypeA, const void *A, int64_t lda,
                                             cudaDataType dataTypeTau, const void *tau, SIZES) {
  (void)tau;
  MEASURE(m, dataTypeTau == dataTypeA);
}

cusolverStatus_t cusolverDnXgeqrf(cusolverDnHandle_t handle, cusolverDnParams_t params, int64_t m, int64_t n,
                                  cudaDataType dataTypeA, void *A, int64_t lda, cudaDataType dataTypeTau, void *tau,
                                  BUFFERS) {
  RUN(sim_qr, m, tau && dataTypeTau == dataTypeA, sim_list(tau, sim_type_of(dataTypeTau), TD_MIN(m, n)));
}

static bool is_eigenproblem(cusolverEigMode_t job, cublasFillMode_t fill, cudaDataType matrix, cudaDataType values) {
  return job == CUSOLVER_EIG_MODE_VECTOR && fill == CUBLAS_FILL_MODE_LOWER &&
         sim_type_of(values) == sim_real_type(sim_type_of(matrix));
}

cusolverStatus_t cusolverDnXsyevd_bufferSize(cusolverDnHandle_t handle, cusolverDnParams_t params,
                                             cusolverEigMode_t jobz, cublasFillMode_t uplo, int64_t n,
                                             cudaDataType dataTypeA, const void *A, int64_t lda, cudaDataType dataTypeW,
                                             const void *W, SIZES) {
  (void)W;
  MEASURE(n, is_eigenproblem(jobz, uplo, dataTypeA, dataTypeW));
}

cusolverStatus_t cusolverDnXsyevd(cusolverDnHandle_t handle, cusolverDnParams_t params, cusolverEigMode_t jobz,
                                  cublasFillMode_t uplo, int64_t n, cudaDataType dataTypeA, void *A, int64_t lda,
                                  cudaDataType dataTypeW, void *W, BUFFERS) {
  RUN(sim_eigh, n, W && is_eigenproblem(jobz, uplo, dataTypeA, dataTypeW), sim_list(W, sim_type_of(dataTypeW), n));
}

// These count their workspace in elements.
// NOLINTBEGIN(bugprone-macro-parentheses): `scalar` is a type.
#define ORGQR(name, scalar, type)                                                                              \
  cusolverStatus_t name##_bufferSize(cusolverDnHandle_t handle, int m, int n, int k, const scalar *A, int lda, \
                                     const scalar *tau, int *lwork) {                                          \
    (void)tau;                                                                                                 \
    REQUIRE(handle &&m >= n && n >= k && k > 0);                                                               \
    *lwork = (int)(device_bytes_for(sim_matrix(A, type, m, n, lda)) / sizeof(scalar));                         \
    return CUSOLVER_STATUS_SUCCESS;                                                                            \
  }                                                                                                            \
  cusolverStatus_t name(cusolverDnHandle_t handle, int m, int n, int k, scalar *A, int lda, const scalar *tau, \
                        scalar *work, int lwork, int *info) {                                                  \
    SIM_FAIL_IF_ASKED(CUSOLVER_STATUS_NOT_SUPPORTED);                                                          \
    REQUIRE(m >= n && n >= k && k > 0 && tau);                                                                 \
    sim_routine job = {.compute = sim_multiply_reflectors,                                                     \
                       {sim_list(tau, type, k), sim_matrix(A, type, m, n, lda)},                               \
                       1,                                                                                      \
                       work,                                                                                   \
                       lwork * sizeof(scalar)};                                                                \
    return submit(handle, job, info);                                                                          \
  }
// NOLINTEND(bugprone-macro-parentheses)
ORGQR(cusolverDnSorgqr, float, TD_F32)
ORGQR(cusolverDnDorgqr, double, TD_F64)
ORGQR(cusolverDnCungqr, cuComplex, TD_C64)
ORGQR(cusolverDnZungqr, cuDoubleComplex, TD_C128)
// NOLINTEND(readability-non-const-parameter)
