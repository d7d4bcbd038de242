// Matrix products through cuBLASLt, whose matrices are column-major.
#include <cublasLt.h>
#include <stdlib.h>

#include "devices/cuda/worker/libraries/library.h"

enum {
  SLICE_ALIGNMENT = 16,
  MOST_BATCHES = 65535,             // Kernels lay the batch along a grid's z.
  MOST_WORKSPACE_BYTES = 32 << 20,  // What NVIDIA advises on the largest cards.
};

#define FUNCTIONS(X)                      \
  X(cublasLtCreate)                       \
  X(cublasLtGetStatusName)                \
  X(cublasLtMatmul)                       \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatrixLayoutSetAttribute)

static struct {
  FUNCTIONS(TD_GPU_FUNCTION_MEMBER)
} lt;
// It holds no stream and no workspace, so all threads share it.
static cublasLtHandle_t handle;

static td_status check(const char *function, cublasStatus_t status) {
  return status ? td_error(TD_UNAVAILABLE, "%s gave %s", function, lt.cublasLtGetStatusName(status)) : NULL;
}
#define CALL(function, ...) check(#function, lt.function(__VA_ARGS__))

static td_status create_handle(void) {
  return CALL(cublasLtCreate, &handle);
}

static const char *const names[] = {FUNCTIONS(TD_GPU_FUNCTION_NAME) NULL};
static td_gpu_library library = {"libcublasLt.so.13", names, &lt, create_handle};

typedef struct typing {
  td_type operand, result;
  cudaDataType_t operand_data, result_data, scale;
  cublasComputeType_t compute, compute_with_tf32;
} typing;

static const typing typings[] = {
    {TD_F16, TD_F16, CUDA_R_16F, CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F},
    {TD_F16, TD_F32, CUDA_R_16F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F},
    {TD_BF16, TD_BF16, CUDA_R_16BF, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F},
    {TD_BF16, TD_F32, CUDA_R_16BF, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F},
    {TD_F32, TD_F32, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32},
    {TD_F64, TD_F64, CUDA_R_64F, CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F},
    {TD_C64, TD_C64, CUDA_C_32F, CUDA_C_32F, CUDA_C_32F, CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32},
    {TD_C128, TD_C128, CUDA_C_64F, CUDA_C_64F, CUDA_C_64F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F},
};

static const typing *find_typing(const Td__LibraryProduct *product) {
  for (const typing *row = typings; row < typings + TD_COUNT(typings); row++) {
    if (product->lhs->element_type == (int)row->operand && product->rhs->element_type == (int)row->operand &&
        product->result->element_type == (int)row->result) {
      return row;
    }
  }
  return NULL;
}

// The library computes D = op(A) op(B).
enum { A, B, D, MATRIX_COUNT };

typedef struct product_call {
  td_gpu_call base;
  const Td__LibraryArray *arrays[MATRIX_COUNT];
  cublasLtMatrixLayout_t layouts[MATRIX_COUNT];
  cublasLtMatmulDesc_t operation;
  cublasLtMatmulAlgo_t algorithm;
  bool is_double;
} product_call;

// With the dimension `down`, which is 1 or 2, along a column: the distance between columns, or 0 if it is not so.
static int64_t leading_dimension(const Td__LibraryArray *array, size_t down) {
  int64_t rows = array->dimensions[down], columns = array->dimensions[3 - down];
  int64_t distance = columns == 1 ? rows : array->strides[3 - down];
  return (rows == 1 || array->strides[down] == 1) && distance >= rows ? distance : 0;
}

static td_status describe_matrix(product_call *call, size_t matrix, size_t down, cudaDataType_t type) {
  static const cublasLtMatmulDescAttributes_t transposes[] = {CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB};
  const Td__LibraryArray *array = call->arrays[matrix];
  if (!leading_dimension(array, down)) {
    down = 3 - down;
    TD_SUPPORT(matrix != D && leading_dimension(array, down), "a matrix lies neither by rows nor by columns");
    int32_t transpose = CUBLAS_OP_T;
    TD_TRY(CALL(cublasLtMatmulDescSetAttribute, call->operation, transposes[matrix], &transpose, sizeof transpose));
  }
  cublasLtMatrixLayout_t *layout = &call->layouts[matrix];
  TD_TRY(CALL(cublasLtMatrixLayoutCreate, layout, type, (uint64_t)array->dimensions[down],
              (uint64_t)array->dimensions[3 - down], leading_dimension(array, down)));
  int32_t batches = (int32_t)array->dimensions[0];
  int64_t stride = array->strides[0];
  if (batches == 1) return NULL;
  TD_TRY(CALL(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, sizeof batches));
  return CALL(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
              sizeof stride);
}

static uint32_t alignment_of(const Td__LibraryArray *array) {
  size_t bits = td_gpu_array_offset_bytes(array) | SLICE_ALIGNMENT;
  return (uint32_t)(bits & -bits);
}

static td_status state_preference(const product_call *call, cublasLtMatmulPreference_t preference) {
  const struct {
    cublasLtMatmulPreferenceAttributes_t name;
    uint32_t value;
  } wishes[] = {
      // A sum that is split keeps its parts in the compute type, and adds them in a fixed order.
      {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(call->arrays[A])},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(call->arrays[B])},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(call->arrays[D])},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(call->arrays[D])},
  };
  for (size_t i = 0; i < TD_COUNT(wishes); i++) {
    TD_TRY(CALL(cublasLtMatmulPreferenceSetAttribute, preference, wishes[i].name, &wishes[i].value, sizeof(uint32_t)));
  }
  uint64_t bytes = MOST_WORKSPACE_BYTES;
  return CALL(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes,
              sizeof bytes);
}

// By the heuristic and not by timing, so that it is the same every time.
static td_status choose_algorithm(product_call *call, cublasLtMatmulPreference_t preference) {
  cublasLtMatmulHeuristicResult_t best = {0};
  int count = 0;
  TD_TRY(state_preference(call, preference));
  TD_TRY(CALL(cublasLtMatmulAlgoGetHeuristic, handle, call->operation, call->layouts[A], call->layouts[B],
              call->layouts[D], call->layouts[D], preference, 1, &best, &count));
  TD_SUPPORT(count == 1, "cublasLtMatmulAlgoGetHeuristic found no algorithm");
  call->algorithm = best.algo;
  call->base.workspace_bytes = best.workspaceSize;
  return check("the algorithm of cublasLtMatmulAlgoGetHeuristic", best.state);
}

static td_status launch(const td_gpu_call *base, void *const *slices, void *workspace, cudaStream_t stream) {
  // Complex, and their first parts serve as reals. With a beta of 0 the old result is not read.
  _Alignas(16) static const float single_one[2] = {1};
  _Alignas(16) static const double double_one[2] = {1}, zero[2] = {0};
  const product_call *call = (const product_call *)base;
  void *result = td_gpu_array_address(call->arrays[D], slices);
  return CALL(cublasLtMatmul, handle, call->operation, call->is_double ? (const void *)double_one : single_one,
              td_gpu_array_address(call->arrays[A], slices), call->layouts[A],
              td_gpu_array_address(call->arrays[B], slices), call->layouts[B], zero, result, call->layouts[D], result,
              call->layouts[D], &call->algorithm, workspace, base->workspace_bytes, stream);
}

static void destroy(td_gpu_call *base) {
  product_call *call = (product_call *)base;
  for (size_t i = 0; i < MATRIX_COUNT; i++) {
    if (call->layouts[i]) lt.cublasLtMatrixLayoutDestroy(call->layouts[i]);
  }
  if (call->operation) lt.cublasLtMatmulDescDestroy(call->operation);
  free(call);
}

static td_status prepare(product_call *call, const typing *types, bool allows_tf32, size_t down) {
  cublasComputeType_t compute = allows_tf32 ? types->compute_with_tf32 : types->compute;
  TD_TRY(CALL(cublasLtMatmulDescCreate, &call->operation, compute, types->scale));
  for (size_t i = 0; i < MATRIX_COUNT; i++) {
    TD_TRY(describe_matrix(call, i, down, i == D ? types->result_data : types->operand_data));
  }
  cublasLtMatmulPreference_t preference = NULL;
  TD_TRY(CALL(cublasLtMatmulPreferenceCreate, &preference));
  td_status status = choose_algorithm(call, preference);
  lt.cublasLtMatmulPreferenceDestroy(preference);
  return status;
}

td_status td_gpu_plan_product(const Td__LibraryProduct *product, td_gpu_call **call) {
  TD_TRY(td_gpu_array_check(product->lhs, 3));
  TD_TRY(td_gpu_array_check(product->rhs, 3));
  TD_TRY(td_gpu_array_check(product->result, 3));
  TD_SUPPORT(product->result->dimensions[0] <= MOST_BATCHES, "the batch is larger than %d", MOST_BATCHES);
  const typing *types = find_typing(product);
  TD_SUPPORT(types, "it does not take these element types");
  TD_TRY(td_gpu_library_open(&library));
  // A row-major result is the column-major product of the transposes, in the other order.
  size_t down = leading_dimension(product->result, 2) ? 2 : 1;
  product_call *planned = td_gpu_new(sizeof *planned);
  *planned = (product_call){
      .base = {launch, destroy},
      .arrays = {down == 2 ? product->rhs : product->lhs, down == 2 ? product->lhs : product->rhs, product->result},
      .is_double = types->compute == CUBLAS_COMPUTE_64F,
  };
  td_status status = prepare(planned, types, product->allows_tf32, down);
  *call = status ? NULL : &planned->base;
  if (status) destroy(&planned->base);
  return status;
}
