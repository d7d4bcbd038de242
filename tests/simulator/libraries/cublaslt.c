// The part of cuBLASLt that the cuda device calls. Matrices are column-major.
#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include <stdlib.h>
#include <string.h>

#include "tests/simulator/libraries/array.h"

#define REQUIRE(condition) SIM_REQUIRE(condition, CUBLAS_STATUS_INVALID_VALUE)

struct cublasLtContext {
  int device;
};

typedef struct layout {
  cudaDataType type;
  uint64_t rows, columns;
  int64_t leading, batch_stride;
  int32_t batch_count;
} layout;

typedef struct description {
  cublasComputeType_t compute;
  cudaDataType scale;
  int32_t transposes[2];
  uint32_t epilogue;
  const void *bias;
} description;

// A chosen algorithm is a copy of this, since it may need all the alignment that the caller has promised.
typedef struct preferences {
  uint64_t workspace_bytes;
  uint32_t reduction_schemes, alignments[4];
} preferences;

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
  static struct cublasLtContext contexts[SIM_MAX_DEVICES];
  SIM_FAIL_IF_ASKED(CUBLAS_STATUS_NOT_SUPPORTED);
  *lightHandle = &contexts[sim_device()];
  (*lightHandle)->device = sim_device();
  return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
  case CUBLAS_STATUS_EXECUTION_FAILED: return "CUBLAS_STATUS_EXECUTION_FAILED";
  case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
  default: return "a status that is not simulated";
  }
}

static void *copy_of(const void *value, size_t bytes) {
  return memcpy(sim_allocate(bytes), value, bytes);
}

static cublasStatus_t set_field(void *field, size_t field_bytes, const void *value, size_t bytes) {
  REQUIRE(value && bytes == field_bytes);
  memcpy(field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}
#define SET(field) set_field((void *)&(field), sizeof(field), buf, sizeInBytes)

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  SIM_FAIL_IF_ASKED(CUBLAS_STATUS_NOT_SUPPORTED);
  *matLayout = copy_of(&(layout){type, rows, cols, ld, .batch_count = 1}, sizeof(layout));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout, cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
  layout *matrix = (layout *)matLayout;
  if (attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return SET(matrix->batch_count);
  REQUIRE(attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
  return SET(matrix->batch_stride);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  free(matLayout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  SIM_FAIL_IF_ASKED(CUBLAS_STATUS_NOT_SUPPORTED);
  *matmulDesc = copy_of(&(description){computeType, scaleType, {CUBLAS_OP_N, CUBLAS_OP_N}, CUBLASLT_EPILOGUE_DEFAULT},
                        sizeof(description));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes) {
  description *operation = (description *)matmulDesc;
  if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE) return SET(operation->epilogue);
  if (attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return SET(operation->bias);
  REQUIRE(attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB);
  return SET(operation->transposes[attr == CUBLASLT_MATMUL_DESC_TRANSB]);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  free(matmulDesc);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
  SIM_FAIL_IF_ASKED(CUBLAS_STATUS_NOT_SUPPORTED);
  *pref = copy_of(&(preferences){0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}}, sizeof(preferences));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes) {
  preferences *wishes = (preferences *)pref;
  if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return SET(wishes->workspace_bytes);
  if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return SET(wishes->reduction_schemes);
  REQUIRE(attr >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES && attr <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
  return SET(wishes->alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  free(pref);
  return CUBLAS_STATUS_SUCCESS;
}

static td_type type_of(cudaDataType type) {
  switch (type) {
  case CUDA_R_16F: return TD_F16;
  case CUDA_R_16BF: return TD_BF16;
  case CUDA_R_32F: return TD_F32;
  case CUDA_R_64F: return TD_F64;
  case CUDA_R_8F_E4M3: return TD_F8E4M3FN;
  case CUDA_R_8F_E5M2: return TD_F8E5M2;
  case CUDA_R_8I: return TD_S8;
  case CUDA_R_32I: return TD_S32;
  default: return TD_INVALID_TYPE;
  }
}

static bool has_fp8_kernels(const description *operation, td_type a, td_type b, td_type d) {
  return sim_capability() >= 89 && operation->compute == CUBLAS_COMPUTE_32F && operation->scale == CUDA_R_32F &&
         (a == TD_F8E4M3FN ? b == a || b == TD_F8E5M2 : b == TD_F8E4M3FN) &&
         (d == TD_F16 || d == TD_BF16 || d == TD_F32);
}

// The rows of the library's tables of types that accumulate in 32 bits or more.
static bool has_kernels(const description *operation, td_type a, td_type b, td_type d) {
  static const struct {
    cublasComputeType_t compute;
    cudaDataType scale;
    td_type operands, result;
  } rows[] = {
      {CUBLAS_COMPUTE_32I, CUDA_R_32I, TD_S8, TD_S32},
      {CUBLAS_COMPUTE_32F, CUDA_R_32F, TD_F16, TD_F16},
      {CUBLAS_COMPUTE_32F, CUDA_R_32F, TD_F16, TD_F32},
      {CUBLAS_COMPUTE_32F, CUDA_R_32F, TD_BF16, TD_BF16},
      {CUBLAS_COMPUTE_32F, CUDA_R_32F, TD_BF16, TD_F32},
      {CUBLAS_COMPUTE_32F, CUDA_R_32F, TD_F32, TD_F32},
      {CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, TD_F32, TD_F32},
      {CUBLAS_COMPUTE_64F, CUDA_R_64F, TD_F64, TD_F64},
  };
  if (a == TD_F8E4M3FN || a == TD_F8E5M2) return has_fp8_kernels(operation, a, b, d);
  if (a != b || (a == TD_BF16 && sim_capability() < 80)) return false;
  for (size_t i = 0; i < TD_COUNT(rows); i++) {
    if (rows[i].compute == operation->compute && rows[i].scale == operation->scale && rows[i].operands == a &&
        rows[i].result == d) {
      return true;
    }
  }
  return false;
}

// Types of one byte need the form TN. For fp8 all must be in multiples of 16 bytes, and for int8 of 4 elements.
static bool suits_byte_kernels(const description *operation, const cublasLtMatrixLayout_t matrices[4]) {
  bool is_integer = operation->compute == CUBLAS_COMPUTE_32I;
  for (size_t i = 0; i < 4; i++) {
    const layout *matrix = (const layout *)matrices[i];
    int64_t multiple = is_integer ? 4 : 16 / (int64_t)td_type_size(type_of(matrix->type));
    if (((int64_t)matrix->rows | matrix->leading) % multiple) return false;
  }
  return operation->transposes[0] == CUBLAS_OP_T && operation->transposes[1] == CUBLAS_OP_N &&
         !(is_integer && operation->epilogue != CUBLASLT_EPILOGUE_DEFAULT);
}

// As (batch, row, column), after the transposition.
static cublasStatus_t describe(cublasLtMatrixLayout_t opaque, int32_t transposition, sim_array *array) {
  const layout *matrix = (const layout *)opaque;
  REQUIRE(matrix && (transposition == CUBLAS_OP_N || transposition == CUBLAS_OP_T));
  REQUIRE(matrix->rows && matrix->columns && matrix->leading >= (int64_t)matrix->rows);
  REQUIRE(matrix->batch_count > 0 && matrix->batch_stride >= 0);
  if (matrix->columns > INT32_MAX || matrix->leading > INT32_MAX) return CUBLAS_STATUS_NOT_SUPPORTED;
  int row = transposition == CUBLAS_OP_T ? 2 : 1, column = 3 - row;
  *array = (sim_array){NULL, type_of(matrix->type), 3, {matrix->batch_count}, {matrix->batch_stride}};
  array->dimensions[row] = (int64_t)matrix->rows;
  array->strides[row] = 1;
  array->dimensions[column] = (int64_t)matrix->columns;
  array->strides[column] = matrix->leading;
  return CUBLAS_STATUS_SUCCESS;
}

static void multiply(const sim_contraction *job, const double *left, const double *right, double *result) {
  int64_t rows = job->left.dimensions[1], depth = job->left.dimensions[2], columns = job->right.dimensions[2];
  for (int64_t row = 0; row < job->left.dimensions[0] * rows; row++) {
    for (int64_t k = 0; k < depth; k++) {
      double factor = left[row * depth + k];
      const double *terms = right + (row / rows * depth + k) * columns;
#pragma omp simd
      for (int64_t column = 0; column < columns; column++) result[row * columns + column] += factor * terms[column];
    }
  }
}

static cublasStatus_t plan(cublasLtHandle_t handle, cublasLtMatmulDesc_t opaque,
                           const cublasLtMatrixLayout_t matrices[4], sim_contraction *job) {
  const description *operation = (const description *)opaque;
  REQUIRE(handle && operation && handle->device == sim_device());
  *job = (sim_contraction){.contract = multiply, .device = handle->device};
  job->uses_tf32 = operation->compute == CUBLAS_COMPUTE_32F_FAST_TF32 && sim_capability() >= 80;
  sim_array *c = &job->terms[0], *a = &job->left, *b = &job->right, *d = &job->result;
  cublasStatus_t status = describe(matrices[0], operation->transposes[0], a);
  if (!status) status = describe(matrices[1], operation->transposes[1], b);
  if (!status) status = describe(matrices[2], CUBLAS_OP_N, c);
  if (!status) status = describe(matrices[3], CUBLAS_OP_N, d);
  if (status) return status;
  REQUIRE(a->dimensions[0] == d->dimensions[0] && b->dimensions[0] == d->dimensions[0]);
  REQUIRE(a->dimensions[1] == d->dimensions[1] && b->dimensions[2] == d->dimensions[2]);
  REQUIRE(a->dimensions[2] == b->dimensions[1]);
  REQUIRE(c->type == d->type && !memcmp(c->dimensions, d->dimensions, sizeof c->dimensions));
  REQUIRE(operation->epilogue == CUBLASLT_EPILOGUE_DEFAULT || operation->epilogue == CUBLASLT_EPILOGUE_BIAS);
  if (operation->epilogue == CUBLASLT_EPILOGUE_BIAS) {
    // It has an element for each row of D, and the type of D except beside fp8.
    REQUIRE(operation->bias && (uintptr_t)operation->bias % td_type_size(d->type) == 0 && td_type_size(a->type) > 1);
    job->terms[1] = (sim_array){operation->bias, d->type, 3, .strides = {0, 1, 0}};
    memcpy(job->terms[1].dimensions, d->dimensions, sizeof d->dimensions);
  }
  bool is_supported = has_kernels(operation, a->type, b->type, d->type) &&
                      (td_type_size(a->type) > 1 || suits_byte_kernels(operation, matrices));
  return is_supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

static double scale_at(const description *operation, const void *scale) {
  if (operation->scale == CUDA_R_32I) return *(const int32_t *)scale;
  return operation->scale == CUDA_R_64F ? *(const double *)scale : *(const float *)scale;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
  REQUIRE(preference && requestedAlgoCount > 0);
  *returnAlgoCount = 0;
  SIM_FAIL_IF_ASKED(CUBLAS_STATUS_NOT_SUPPORTED);
  sim_contraction job;
  cublasStatus_t status =
      plan(lightHandle, operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &job);
  if (status) return status;
  preferences chosen = *(const preferences *)preference;
  for (int i = 0; i < 4; i++) REQUIRE(chosen.alignments[i] > 0);
  // As for a sum that is split in four parts, if there is room for them.
  const int64_t *sizes = job.result.dimensions;
  uint64_t split_bytes = 4 * (uint64_t)(sizes[0] * sizes[1] * sizes[2]) * TD_MAX(td_type_size(job.result.type), 4);
  chosen.workspace_bytes = split_bytes <= chosen.workspace_bytes ? split_bytes : 0;
  *heuristicResultsArray = (cublasLtMatmulHeuristicResult_t){.workspaceSize = chosen.workspace_bytes, .wavesCount = 1};
  memcpy(&heuristicResultsArray->algo, &chosen, sizeof chosen);
  *returnAlgoCount = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *A, cublasLtMatrixLayout_t Adesc, const void *B, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream) {
  SIM_FAIL_IF_ASKED(CUBLAS_STATUS_NOT_SUPPORTED);
  sim_contraction job;
  cublasStatus_t status = plan(lightHandle, computeDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &job);
  if (status) return status;
  REQUIRE(A && B && C && D && algo && alpha && beta);
  const description *operation = (const description *)computeDesc;
  double kept = scale_at(operation, beta);
  REQUIRE(scale_at(operation, alpha) == 1 && (kept == 0 || kept == 1));  // No others are simulated.
  REQUIRE(C != D || !memcmp(job.terms[0].strides, job.result.strides, sizeof job.result.strides));
  preferences chosen;
  memcpy(&chosen, algo, sizeof chosen);
  const void *pointers[] = {A, B, C, D};
  for (int i = 0; i < 4; i++) REQUIRE(chosen.alignments[i] && (uintptr_t)pointers[i] % chosen.alignments[i] == 0);
  REQUIRE(workspaceSizeInBytes >= chosen.workspace_bytes && (uintptr_t)workspace % 256 == 0);
  job.left.pointer = A;
  job.right.pointer = B;
  job.result.pointer = D;
  job.terms[0].pointer = kept == 1 ? C : NULL;
  job.is_wrong = job.terms[1].pointer && sim_injected_error("wrong-bias", 1);
  job.workspace = workspace;
  job.workspace_bytes = workspaceSizeInBytes;
  return sim_submit_contraction(stream, &job, sizeof job) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
