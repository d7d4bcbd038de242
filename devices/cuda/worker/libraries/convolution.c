// Convolutions through cuDNN.
#include <cudnn.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/base/types.h"
#include "devices/cuda/worker/libraries/library.h"

enum { LEAST_RANK = 4, MOST_RANK = 5, ALIGNMENT = 16 };
// For the tensor cores, cuDNN may copy the arrays into another layout, with their features padded to a multiple of 8.
// It gets room for that and for its tables. More would take the room of the program's own arrays.
enum { WORKSPACE_PER_ARRAY_BYTE = 8, WORKSPACE_BYTES_FOR_TABLES = 32 << 20 };

#define FUNCTIONS(X)                         \
  X(cudnnConvolutionForward)                 \
  X(cudnnCreate)                             \
  X(cudnnCreateConvolutionDescriptor)        \
  X(cudnnCreateFilterDescriptor)             \
  X(cudnnCreateTensorDescriptor)             \
  X(cudnnDestroyConvolutionDescriptor)       \
  X(cudnnDestroyFilterDescriptor)            \
  X(cudnnDestroyTensorDescriptor)            \
  X(cudnnGetConvolutionForwardWorkspaceSize) \
  X(cudnnGetErrorString)                     \
  X(cudnnGetLastErrorString)                 \
  X(cudnnSetConvolutionGroupCount)           \
  X(cudnnSetConvolutionMathType)             \
  X(cudnnSetConvolutionNdDescriptor)         \
  X(cudnnSetFilterNdDescriptor)              \
  X(cudnnSetStream)                          \
  X(cudnnSetTensorNdDescriptor)

static struct {
  FUNCTIONS(TD_GPU_FUNCTION_MEMBER)
} dnn;
// A handle is for one thread at a time.
static cudnnHandle_t handle;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static td_status check(const char *function, cudnnStatus_t status) {
  if (!status) return NULL;
  char detail[256] = {0};
  dnn.cudnnGetLastErrorString(detail, sizeof detail - 1);
  return td_error(TD_UNAVAILABLE, "%s gave %s%s%s", function, dnn.cudnnGetErrorString(status), *detail ? ": " : "",
                  detail);
}
#define CALL(function, ...) check(#function, dnn.function(__VA_ARGS__))

static td_status create_handle(void) {
  return CALL(cudnnCreate, &handle);
}

static const char *const names[] = {FUNCTIONS(TD_GPU_FUNCTION_NAME) NULL};
static td_gpu_library library = {"libcudnn.so.9", names, &dnn, create_handle};

typedef struct typing {
  td_type type;
  cudnnDataType_t data, compute;
  cudnnMathType_t math, math_with_tf32;
} typing;

// For f32 the default is TF32.
static const typing typings[] = {
    {TD_F16, CUDNN_DATA_HALF, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH, CUDNN_TENSOR_OP_MATH},
    {TD_BF16, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT, CUDNN_TENSOR_OP_MATH, CUDNN_TENSOR_OP_MATH},
    {TD_F32, CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_FMA_MATH, CUDNN_DEFAULT_MATH},
    {TD_F64, CUDNN_DATA_DOUBLE, CUDNN_DATA_DOUBLE, CUDNN_DEFAULT_MATH, CUDNN_DEFAULT_MATH},
};

// Both are deterministic and sum plain products, where Winograd and FFT would round differently and spread a NaN to
// outputs that do not depend on it. Only the first uses the tensor cores.
#define FAST_ALGORITHM CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM
#define SLOW_ALGORITHM CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM

typedef struct convolution_call {
  td_gpu_call base;
  const Td__LibraryConvolution *source;
  const typing *types;
  cudnnTensorDescriptor_t input, result;
  cudnnFilterDescriptor_t filter;
  cudnnConvolutionDescriptor_t operation;
  cudnnConvolutionFwdAlgo_t algorithm;
} convolution_call;

typedef struct tensor {
  int rank, dimensions[MOST_RANK], strides[MOST_RANK];
} tensor;

// False unless the array is dense in this format. One spatial dimension is given a second, of size 1, after it.
static bool lay_out(const Td__LibraryArray *array, cudnnTensorFormat_t format, tensor *laid) {
  int rank = laid->rank = TD_MAX((int)array->n_dimensions, LEAST_RANK), stride = 1;
  for (int place = rank - 1; place >= 0; place--) {
    int i = place;
    if (format == CUDNN_TENSOR_NHWC && place > 0) i = place == rank - 1 ? 1 : place + 1;
    int size = i < (int)array->n_dimensions ? (int)array->dimensions[i] : 1;
    if (size > 1 && array->strides[i] != stride) return false;
    laid->dimensions[i] = size;
    laid->strides[i] = stride;
    stride *= size;
  }
  return true;
}

static td_status describe_tensor(const convolution_call *call, const tensor *laid,
                                 cudnnTensorDescriptor_t *descriptor) {
  TD_TRY(CALL(cudnnCreateTensorDescriptor, descriptor));
  return CALL(cudnnSetTensorNdDescriptor, *descriptor, call->types->data, laid->rank, laid->dimensions, laid->strides);
}

// The library promises most for three arrays of one format.
static td_status describe_arrays(convolution_call *call) {
  static const cudnnTensorFormat_t formats[] = {CUDNN_TENSOR_NCHW, CUDNN_TENSOR_NHWC};
  const Td__LibraryConvolution *source = call->source;
  for (size_t i = 0; i < TD_COUNT(formats); i++) {
    tensor input, filter, result;
    if (!lay_out(source->input, formats[i], &input) || !lay_out(source->filter, formats[i], &filter) ||
        !lay_out(source->result, formats[i], &result)) {
      continue;
    }
    TD_TRY(describe_tensor(call, &input, &call->input));
    TD_TRY(describe_tensor(call, &result, &call->result));
    TD_TRY(CALL(cudnnCreateFilterDescriptor, &call->filter));
    return CALL(cudnnSetFilterNdDescriptor, call->filter, call->types->data, formats[i], filter.rank,
                filter.dimensions);
  }
  return td_error(TD_UNIMPLEMENTED, "the arrays are neither all NCHW nor all NHWC");
}

static td_status describe_operation(convolution_call *call) {
  const Td__LibraryConvolution *source = call->source;
  int padding[MOST_RANK - 2] = {0}, strides[MOST_RANK - 2] = {1, 1}, dilations[MOST_RANK - 2] = {1, 1};
  for (size_t i = 0; i < source->n_strides; i++) {
    TD_SUPPORT(source->padding[i] >= 0 && (source->padding[i] | source->strides[i] | source->dilations[i]) <= INT16_MAX,
               "the window's padding, stride or dilation is out of range");
    padding[i] = (int)source->padding[i];
    strides[i] = (int)source->strides[i];
    dilations[i] = (int)source->dilations[i];
  }
  int count = TD_MAX((int)source->n_strides, LEAST_RANK - 2);
  cudnnMathType_t math = source->allows_tf32 ? call->types->math_with_tf32 : call->types->math;
  TD_TRY(CALL(cudnnCreateConvolutionDescriptor, &call->operation));
  TD_TRY(CALL(cudnnSetConvolutionNdDescriptor, call->operation, count, padding, strides, dilations,
              CUDNN_CROSS_CORRELATION, call->types->compute));
  TD_TRY(CALL(cudnnSetConvolutionGroupCount, call->operation, (int)TD_MAX(source->group_count, 1)));
  return CALL(cudnnSetConvolutionMathType, call->operation, math);
}

static size_t bytes_of(const Td__LibraryArray *array) {
  size_t bytes = td_type_size((td_type)array->element_type);
  for (size_t i = 0; i < array->n_dimensions; i++) bytes *= (size_t)array->dimensions[i];
  return bytes;
}

// Asking for the workspace is also how to learn whether an algorithm takes the case.
static td_status try_algorithm(convolution_call *call, cudnnConvolutionFwdAlgo_t algorithm) {
  const Td__LibraryConvolution *source = call->source;
  size_t array_bytes = bytes_of(source->input) + bytes_of(source->filter) + bytes_of(source->result);
  size_t most_bytes = WORKSPACE_PER_ARRAY_BYTE * array_bytes + WORKSPACE_BYTES_FOR_TABLES;
  call->algorithm = algorithm;
  pthread_mutex_lock(&mutex);
  td_status status = CALL(cudnnGetConvolutionForwardWorkspaceSize, handle, call->input, call->filter, call->operation,
                          call->result, algorithm, &call->base.workspace_bytes);
  pthread_mutex_unlock(&mutex);
  TD_TRY(status);
  TD_SUPPORT(call->base.workspace_bytes <= most_bytes, "it asks for a workspace of %zu bytes, and may have %zu",
             call->base.workspace_bytes, most_bytes);
  return NULL;
}

static td_status launch(const td_gpu_call *base, void *const *slices, void *workspace, cudaStream_t stream) {
  // With a beta of 0 the old result is not read.
  static const float single_one = 1;
  static const double double_one = 1, zero = 0;
  const convolution_call *call = (const convolution_call *)base;
  const Td__LibraryConvolution *source = call->source;
  const void *one = call->types->type == TD_F64 ? (const void *)&double_one : &single_one;
  pthread_mutex_lock(&mutex);
  td_status status = CALL(cudnnSetStream, handle, stream);
  if (!status) {
    status = CALL(cudnnConvolutionForward, handle, one, call->input, td_gpu_array_address(source->input, slices),
                  call->filter, td_gpu_array_address(source->filter, slices), call->operation, call->algorithm,
                  workspace, base->workspace_bytes, &zero, call->result, td_gpu_array_address(source->result, slices));
  }
  pthread_mutex_unlock(&mutex);
  return status;
}

static void destroy(td_gpu_call *base) {
  convolution_call *call = (convolution_call *)base;
  if (call->input) dnn.cudnnDestroyTensorDescriptor(call->input);
  if (call->result) dnn.cudnnDestroyTensorDescriptor(call->result);
  if (call->filter) dnn.cudnnDestroyFilterDescriptor(call->filter);
  if (call->operation) dnn.cudnnDestroyConvolutionDescriptor(call->operation);
  free(call);
}

static td_status find_typing(const Td__LibraryConvolution *convolution, const typing **types) {
  size_t count = convolution->n_strides;
  TD_SUPPORT(
      count >= 1 && count <= MOST_RANK - 2 && convolution->n_padding == count && convolution->n_dilations == count,
      "it takes from 1 to %d spatial dimensions", MOST_RANK - 2);
  const Td__LibraryArray *arrays[] = {convolution->input, convolution->filter, convolution->result};
  for (size_t i = 0; i < TD_COUNT(arrays); i++) {
    TD_TRY(td_gpu_array_check(arrays[i], 2 + count));
    TD_SUPPORT(arrays[i]->element_type == arrays[0]->element_type, "the arrays are of different element types");
    TD_SUPPORT(td_gpu_array_offset_bytes(arrays[i]) % ALIGNMENT == 0, "an array is not aligned to %d", ALIGNMENT);
  }
  for (*types = typings; *types < typings + TD_COUNT(typings); ++*types) {
    if (arrays[0]->element_type == (int)(*types)->type) return NULL;
  }
  return td_error(TD_UNIMPLEMENTED, "it does not take this element type");
}

td_status td_gpu_plan_convolution(const Td__LibraryConvolution *convolution, td_gpu_call **call) {
  const typing *types = NULL;
  TD_TRY(find_typing(convolution, &types));
  TD_TRY(td_gpu_library_open(&library));
  convolution_call *planned = td_gpu_new(sizeof *planned);
  *planned = (convolution_call){{launch, destroy}, convolution, types};
  td_status refusal = describe_arrays(planned);
  if (!refusal) refusal = describe_operation(planned);
  td_status slowness = refusal ? NULL : try_algorithm(planned, FAST_ALGORITHM);
  if (slowness) refusal = try_algorithm(planned, SLOW_ALGORITHM);
  *call = refusal ? NULL : &planned->base;
  if (!refusal) return slowness;
  if (slowness) refusal = td_status_prefix(refusal, "%s, and then", td_status_message(slowness));
  td_status_free(slowness);
  destroy(&planned->base);
  return refusal;
}
