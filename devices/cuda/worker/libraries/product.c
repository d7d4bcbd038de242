// Matrix products through cuBLASLt, whose matrices are column-major.
#include <cublasLt.h>
#include <pthread.h>
#include <stdlib.h>

#include "devices/cuda/worker/libraries/library.h"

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

typedef union scalar {
  float f32;
  double f64;
  int32_t s32;
} scalar;

// What the products are summed in.
typedef struct arithmetic {
  cublasComputeType_t compute;
  cudaDataType_t scale;
  scalar one;
} arithmetic;

static arithmetic arithmetic_for(const Td__LibraryCall *source) {
  switch (td_gpu_array_type(source->product->result)) {
  case TD_F64: return (arithmetic){CUBLAS_COMPUTE_64F, CUDA_R_64F, {.f64 = 1}};
  case TD_S32: return (arithmetic){CUBLAS_COMPUTE_32I, CUDA_R_32I, {.s32 = 1}};
  default: break;
  }
  bool uses_tf32 = source->allows_tf32 && td_gpu_array_type(source->product->lhs) == TD_F32;
  return (arithmetic){uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F, {.f32 = 1}};
}

// The library computes D = op(A) op(B) + beta C + bias. A row-major result is the column-major product of the
// transposes, so A is the right factor.
enum { A, B, C, D, MATRIX_COUNT };

typedef struct product_call {
  td_gpu_call base;
  const Td__LibraryArray *arrays[MATRIX_COUNT], *bias;
  cublasLtMatrixLayout_t layouts[MATRIX_COUNT];
  cublasLtMatmulDesc_t operation;
  cublasLtMatmulAlgo_t algorithm;
  scalar alpha, beta;
  pthread_mutex_t mutex;  // For `operation`, which holds the address of the bias.
} product_call;

#define SET_OPERATION(call, name, type, value) \
  CALL(cublasLtMatmulDescSetAttribute, (call)->operation, name, (const void *)&(type){value}, sizeof(type))

static td_status describe_matrix(product_call *call, size_t matrix) {
  const Td__LibraryArray *array = call->arrays[matrix];
  size_t down = array->strides[2] == 1 ? 2 : 1;
  TD_SUPPORT(array->strides[down] == 1 && (down == 2 || matrix < C), "a matrix lies neither by rows nor by columns");
  if (down == 1) {
    TD_TRY(SET_OPERATION(call, matrix == A ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
                         CUBLAS_OP_T));
  }
  cudaDataType_t type = CUDA_R_32F;
  TD_TRY(td_gpu_find_data_type(array, &type));
  cublasLtMatrixLayout_t *layout = &call->layouts[matrix];
  TD_TRY(CALL(cublasLtMatrixLayoutCreate, layout, type, (uint64_t)array->dimensions[down],
              (uint64_t)array->dimensions[3 - down], array->strides[3 - down]));
  int32_t batches = (int32_t)array->dimensions[0];
  if (batches == 1) return NULL;
  TD_TRY(CALL(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, sizeof batches));
  return CALL(cublasLtMatrixLayoutSetAttribute, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
              &array->strides[0], sizeof(int64_t));
}

static td_status state_preference(const product_call *call, cublasLtMatmulPreference_t preference) {
  const struct {
    cublasLtMatmulPreferenceAttributes_t name;
    uint32_t value;
  } wishes[] = {
      // A sum that is split keeps its parts in the compute type, and adds them in a fixed order.
      {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, td_gpu_array_alignment(call->arrays[A])},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, td_gpu_array_alignment(call->arrays[B])},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, td_gpu_array_alignment(call->arrays[C])},
      {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, td_gpu_array_alignment(call->arrays[D])},
  };
  for (size_t i = 0; i < TD_COUNT(wishes); i++) {
    TD_TRY(CALL(cublasLtMatmulPreferenceSetAttribute, preference, wishes[i].name, &wishes[i].value, sizeof(uint32_t)));
  }
  uint64_t bytes = TD_GPU_BLAS_WORKSPACE_BYTES;
  return CALL(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes,
              sizeof bytes);
}

// By the heuristic and not by timing, so that it is the same every time.
static td_status choose_algorithm(product_call *call, cublasLtMatmulPreference_t preference) {
  cublasLtMatmulHeuristicResult_t best = {0};
  int count = 0;
  TD_TRY(state_preference(call, preference));
  TD_TRY(CALL(cublasLtMatmulAlgoGetHeuristic, handle, call->operation, call->layouts[A], call->layouts[B],
              call->layouts[C], call->layouts[D], preference, 1, &best, &count));
  TD_SUPPORT(count == 1, "cublasLtMatmulAlgoGetHeuristic found no algorithm");
  call->algorithm = best.algo;
  call->base.workspace_bytes = best.workspaceSize;
  return check("the algorithm of cublasLtMatmulAlgoGetHeuristic", best.state);
}

static td_status multiply(const product_call *call, void *const *slices, void *workspace, cudaStream_t stream) {
  void *at[MATRIX_COUNT];
  for (size_t i = 0; i < MATRIX_COUNT; i++) at[i] = td_gpu_array_address(call->arrays[i], slices);
  if (call->bias)
    TD_TRY(SET_OPERATION(call, CUBLASLT_MATMUL_DESC_BIAS_POINTER, void *, td_gpu_array_address(call->bias, slices)));
  return CALL(cublasLtMatmul, handle, call->operation, &call->alpha, at[A], call->layouts[A], at[B], call->layouts[B],
              &call->beta, at[C], call->layouts[C], at[D], call->layouts[D], &call->algorithm, workspace,
              call->base.workspace_bytes, stream);
}

static td_status launch(const td_gpu_call *base, void *const *slices, void *workspace, cudaStream_t stream) {
  product_call *call = (product_call *)base;
  pthread_mutex_lock(&call->mutex);
  td_status status = multiply(call, slices, workspace, stream);
  pthread_mutex_unlock(&call->mutex);
  return status;
}

static void destroy(td_gpu_call *base) {
  product_call *call = (product_call *)base;
  for (size_t i = 0; i < MATRIX_COUNT; i++) {
    if (call->layouts[i]) lt.cublasLtMatrixLayoutDestroy(call->layouts[i]);
  }
  if (call->operation) lt.cublasLtMatmulDescDestroy(call->operation);
  pthread_mutex_destroy(&call->mutex);
  free(call);
}

// Sums of fp8 stay as precise as the library can make them, since CUBLASLT_MATMUL_DESC_FAST_ACCUM is off by default.
static td_status prepare(product_call *call, arithmetic sums) {
  TD_TRY(CALL(cublasLtMatmulDescCreate, &call->operation, sums.compute, sums.scale));
  for (size_t i = 0; i < MATRIX_COUNT; i++) TD_TRY(describe_matrix(call, i));
  if (call->bias) {
    TD_TRY(SET_OPERATION(call, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS));
    // The heuristic takes the alignment of the bias from this address, which it does not read.
    TD_TRY(SET_OPERATION(call, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t, td_gpu_array_alignment(call->bias)));
  }
  cublasLtMatmulPreference_t preference = NULL;
  TD_TRY(CALL(cublasLtMatmulPreferenceCreate, &preference));
  td_status status = choose_algorithm(call, preference);
  lt.cublasLtMatmulPreferenceDestroy(preference);
  return status;
}

td_status td_gpu_plan_product(const Td__LibraryCall *source, td_gpu_call **call) {
  TD_TRY(td_gpu_library_open(&library));
  const Td__LibraryProduct *product = source->product;
  arithmetic sums = arithmetic_for(source);
  product_call *planned = td_gpu_new(sizeof *planned);
  *planned = (product_call){
      .base = {launch, destroy},
      .arrays = {product->rhs, product->lhs, product->addend ? product->addend : product->result, product->result},
      .bias = product->bias,
      .alpha = sums.one,
      .beta = product->addend ? sums.one : (scalar){.f64 = 0},  // With 0, C is not read.
      .mutex = PTHREAD_MUTEX_INITIALIZER,
  };
  td_status status = prepare(planned, sums);
  *call = status ? NULL : &planned->base;
  if (status) destroy(&planned->base);
  return status;
}
