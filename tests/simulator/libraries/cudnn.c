// The part of cuDNN that the cuda device calls: forward convolution by its two implicit-GEMM algorithms.
#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/libraries/array.h"

#define REQUIRE(condition) SIM_REQUIRE(condition, CUDNN_STATUS_BAD_PARAM)

enum { MAX_SPATIAL = SIM_MAX_RANK - 2 };

struct cudnnContext {
  int device;
  cudaStream_t stream;
};

struct cudnnTensorStruct {
  sim_array array;
};

struct cudnnFilterStruct {
  sim_array array;
  cudnnTensorFormat_t format;
};

struct cudnnConvolutionStruct {
  int spatial_count, group_count;
  int padding[MAX_SPATIAL], strides[MAX_SPATIAL], dilations[MAX_SPATIAL];
  cudnnDataType_t compute;
  cudnnMathType_t math;
};

typedef struct convolution_job {
  sim_contraction contraction;
  struct cudnnConvolutionStruct window;
} convolution_job;

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  static struct cudnnContext contexts[SIM_MAX_DEVICES];
  SIM_FAIL_IF_ASKED(CUDNN_STATUS_NOT_SUPPORTED);
  *handle = &contexts[sim_device()];
  **handle = (struct cudnnContext){sim_device()};
  return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
  case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
  case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
  case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
  default: return "a status that is not simulated";
  }
}

static _Thread_local const char *last_error = "";

void cudnnGetLastErrorString(char *message, size_t max_size) {
  snprintf(message, max_size, "%s", last_error);
  last_error = "";
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  REQUIRE(handle);
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

#define LIFETIME(Kind, name, ...)                                                  \
  cudnnStatus_t cudnnCreate##Kind##Descriptor(cudnn##Kind##Descriptor_t *(name)) { \
    SIM_FAIL_IF_ASKED(CUDNN_STATUS_NOT_SUPPORTED);                                 \
    *(name) = sim_allocate(sizeof **(name));                                       \
    **(name) = (struct cudnn##Kind##Struct){__VA_ARGS__};                          \
    return CUDNN_STATUS_SUCCESS;                                                   \
  }                                                                                \
  cudnnStatus_t cudnnDestroy##Kind##Descriptor(cudnn##Kind##Descriptor_t name) {   \
    free(name);                                                                    \
    return CUDNN_STATUS_SUCCESS;                                                   \
  }
LIFETIME(Tensor, tensorDesc, .array.rank = 0)
LIFETIME(Filter, filterDesc, .array.rank = 0)
LIFETIME(Convolution, convDesc, .group_count = 1, .math = CUDNN_DEFAULT_MATH)

static cudnnStatus_t describe(sim_array *array, cudnnDataType_t type, int rank, const int dimensions[]) {
  static const td_type types[] = {[CUDNN_DATA_FLOAT] = TD_F32,
                                  [CUDNN_DATA_DOUBLE] = TD_F64,
                                  [CUDNN_DATA_HALF] = TD_F16,
                                  [CUDNN_DATA_BFLOAT16] = TD_BF16};
  REQUIRE(type < TD_COUNT(types) && types[type] && rank >= 3);
  if (rank > SIM_MAX_RANK) return CUDNN_STATUS_NOT_SUPPORTED;
  *array = (sim_array){NULL, types[type], rank};
  for (int i = 0; i < rank; i++) {
    REQUIRE(dimensions[i] > 0);
    array->dimensions[i] = dimensions[i];
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensorDesc, cudnnDataType_t dataType, int nbDims,
                                         const int dimA[], const int strideA[]) {
  cudnnStatus_t status = describe(&tensorDesc->array, dataType, nbDims, dimA);
  for (int i = 0; !status && i < nbDims; i++) {
    REQUIRE(strideA[i] > 0);
    tensorDesc->array.strides[i] = strideA[i];
  }
  return status;
}

// Dimensions are always listed as N, C, H, W. The format says where C is in memory.
static sim_array packed(sim_array array, cudnnTensorFormat_t format) {
  bool is_last = format == CUDNN_TENSOR_NHWC;
  int64_t stride = is_last ? array.dimensions[1] : 1;
  for (int i = array.rank - 1; i > 1; stride *= array.dimensions[i--]) array.strides[i] = stride;
  array.strides[1] = is_last ? 1 : stride;
  array.strides[0] = is_last ? stride : stride * array.dimensions[1];
  return array;
}

static bool is_packed(const sim_array *array, cudnnTensorFormat_t format) {
  sim_array dense = packed(*array, format);
  for (int i = 0; i < array->rank; i++) {
    if (array->dimensions[i] > 1 && array->strides[i] != dense.strides[i]) return false;
  }
  return true;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filterDesc, cudnnDataType_t dataType,
                                         cudnnTensorFormat_t format, int nbDims, const int filterDimA[]) {
  REQUIRE(format == CUDNN_TENSOR_NCHW || format == CUDNN_TENSOR_NHWC);
  cudnnStatus_t status = describe(&filterDesc->array, dataType, nbDims, filterDimA);
  if (!status) *filterDesc = (struct cudnnFilterStruct){packed(filterDesc->array, format), format};
  return status;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t convDesc, int arrayLength, const int padA[],
                                              const int filterStrideA[], const int dilationA[],
                                              cudnnConvolutionMode_t mode, cudnnDataType_t computeType) {
  REQUIRE(arrayLength > 0 && mode == CUDNN_CROSS_CORRELATION);
  if (arrayLength > MAX_SPATIAL) return CUDNN_STATUS_NOT_SUPPORTED;
  convDesc->spatial_count = arrayLength;
  convDesc->compute = computeType;
  for (int i = 0; i < arrayLength; i++) {
    REQUIRE(padA[i] >= 0 && filterStrideA[i] > 0 && dilationA[i] > 0);
    convDesc->padding[i] = padA[i];
    convDesc->strides[i] = filterStrideA[i];
    convDesc->dilations[i] = dilationA[i];
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convDesc, int groupCount) {
  REQUIRE(groupCount > 0);
  convDesc->group_count = groupCount;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convDesc, cudnnMathType_t mathType) {
  REQUIRE(mathType == CUDNN_DEFAULT_MATH || mathType == CUDNN_TENSOR_OP_MATH || mathType == CUDNN_FMA_MATH);
  convDesc->math = mathType;
  return CUDNN_STATUS_SUCCESS;
}

static int64_t area_of(const sim_array *array) {
  int64_t area = 1;
  for (int i = 2; i < array->rank; i++) area *= array->dimensions[i];
  return area;
}

// The place in an input image that a tap of the filter reads for an output pixel, or -1 for padding.
static int64_t source_of(const convolution_job *job, int64_t pixel, int64_t tap) {
  const int64_t *input = job->contraction.left.dimensions + 2, *filter = job->contraction.right.dimensions + 2,
                *output = job->contraction.result.dimensions + 2;
  int64_t source = 0, stride = 1;
  for (int i = job->window.spatial_count - 1; i >= 0; pixel /= output[i], tap /= filter[i], stride *= input[i--]) {
    int64_t at = pixel % output[i] * job->window.strides[i] + tap % filter[i] * job->window.dilations[i] -
                 job->window.padding[i];
    if (at < 0 || at >= input[i]) return -1;
    source += at * stride;
  }
  return source;
}

static void convolve(const sim_contraction *contraction, const double *input, const double *filter, double sign,
                     double *output) {
  const convolution_job *job = (const convolution_job *)contraction;
  int64_t images = contraction->left.dimensions[0], channels = contraction->left.dimensions[1];
  int64_t features = contraction->right.dimensions[0], depth = contraction->right.dimensions[1];
  int64_t area = area_of(&contraction->left), taps = area_of(&contraction->right);
  int64_t pixels = area_of(&contraction->result), group_features = features / job->window.group_count;
  for (int64_t pair = 0; pair < pixels * taps; pair++) {
    int64_t pixel = pair / taps, tap = pair % taps, source = source_of(job, pixel, tap);
    for (int64_t plane = 0; plane < images * features; plane++) {
      int64_t feature = plane % features, first = plane / features * channels + feature / group_features * depth;
      double sum = 0;
      for (int64_t c = 0; c < depth; c++) {
        sum += (source < 0 ? 0 : input[(first + c) * area + source]) * filter[(feature * depth + c) * taps + tap];
      }
      output[plane * pixels + pixel] += sign * sum;
    }
  }
}

// The tables of supported layouts and types, for each algorithm.
static bool is_supported(const convolution_job *job, cudnnTensorFormat_t format, cudnnConvolutionFwdAlgo_t algorithm) {
  const sim_array *x = &job->contraction.left, *y = &job->contraction.result;
  bool is_precomputed = algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, is_dilated = false;
  for (int i = 0; i < job->window.spatial_count; i++) is_dilated |= job->window.dilations[i] > 1;
  if (x->rank < 4 || (x->type == TD_BF16 && sim_capability() < 80)) return false;
  if (format == CUDNN_TENSOR_NCHW) return !(is_precomputed && is_dilated && x->rank == 4);
  if (!is_packed(x, format) || !is_packed(y, format)) return false;
  return x->rank == 4 || (is_precomputed && x->type != TD_F64);
}

static size_t padded_bytes(const sim_array *array, int64_t first_size) {
  return (size_t)(first_size * TD_ROUND_UP(array->dimensions[1], 8) * area_of(array)) * td_type_size(array->type);
}

// A table of offsets. The tensor cores take only NHWC with features in multiples of 8, so other arrays are copied.
static size_t workspace_of(const convolution_job *job, cudnnTensorFormat_t format) {
  const sim_array *x = &job->contraction.left, *w = &job->contraction.right, *y = &job->contraction.result;
  size_t table_bytes = (size_t)(area_of(y) + w->dimensions[1] * area_of(w)) * sizeof(int32_t);
  bool uses_tensor_cores = job->window.math != CUDNN_FMA_MATH && x->type != TD_F64;
  bool suits_them = format == CUDNN_TENSOR_NHWC && x->dimensions[1] % 8 == 0 && y->dimensions[1] % 8 == 0;
  if (!uses_tensor_cores || suits_them) return table_bytes;
  return table_bytes + padded_bytes(x, x->dimensions[0]) + padded_bytes(w, TD_ROUND_UP(w->dimensions[0], 8)) +
         padded_bytes(y, y->dimensions[0]);
}

static cudnnStatus_t plan(cudnnHandle_t handle, const sim_array *x, const struct cudnnFilterStruct *filter,
                          const struct cudnnConvolutionStruct *window, const sim_array *y,
                          cudnnConvolutionFwdAlgo_t algorithm, convolution_job *job) {
  const sim_array *w = &filter->array;
  REQUIRE(handle && handle->device == sim_device());
  REQUIRE(algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
          algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM);
  REQUIRE(x->rank == window->spatial_count + 2 && w->rank == x->rank && y->rank == x->rank);
  REQUIRE(w->type == x->type && y->type == x->type);
  REQUIRE(window->compute == (x->type == TD_F64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
  REQUIRE(x->dimensions[1] == w->dimensions[1] * window->group_count && w->dimensions[0] % window->group_count == 0);
  REQUIRE(y->dimensions[0] == x->dimensions[0] && y->dimensions[1] == w->dimensions[0]);
  for (int i = 0; i < window->spatial_count; i++) {
    int64_t room =
        x->dimensions[2 + i] + 2 * window->padding[i] - ((w->dimensions[2 + i] - 1) * window->dilations[i] + 1);
    REQUIRE(room >= 0 && y->dimensions[2 + i] == 1 + room / window->strides[i]);
  }
  *job = (convolution_job){{{sim_run_contraction, NULL, sizeof *job}, convolve, *x, *w, *y}, *window};
  job->contraction.device = handle->device;
  job->contraction.uses_tf32 = window->math != CUDNN_FMA_MATH && sim_capability() >= 80;
  job->contraction.workspace_bytes =
      algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ? 0 : workspace_of(job, filter->format);
  if (is_supported(job, filter->format, algorithm)) return CUDNN_STATUS_SUCCESS;
  last_error = "the algorithm does not take this layout, type or dilation";
  return CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t xDesc,
                                                      cudnnFilterDescriptor_t wDesc,
                                                      cudnnConvolutionDescriptor_t convDesc,
                                                      cudnnTensorDescriptor_t yDesc, cudnnConvolutionFwdAlgo_t algo,
                                                      size_t *sizeInBytes) {
  SIM_FAIL_IF_ASKED(CUDNN_STATUS_NOT_SUPPORTED);
  convolution_job job;
  cudnnStatus_t status = plan(handle, &xDesc->array, wDesc, convDesc, &yDesc->array, algo, &job);
  if (!status) *sizeInBytes = job.contraction.workspace_bytes;
  return status;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha, cudnnTensorDescriptor_t xDesc,
                                      const void *x, cudnnFilterDescriptor_t wDesc, const void *w,
                                      cudnnConvolutionDescriptor_t convDesc, cudnnConvolutionFwdAlgo_t algo,
                                      void *workSpace, size_t workSpaceSizeInBytes, const void *beta,
                                      cudnnTensorDescriptor_t yDesc, void *y) {
  SIM_FAIL_IF_ASKED(CUDNN_STATUS_NOT_SUPPORTED);
  convolution_job job;
  cudnnStatus_t status = plan(handle, &xDesc->array, wDesc, convDesc, &yDesc->array, algo, &job);
  if (status) return status;
  sim_contraction *contraction = &job.contraction;
  REQUIRE(x && w && y && alpha && beta && sim_are_plain_scales(contraction->result.type, alpha, beta));
  REQUIRE(workSpaceSizeInBytes >= contraction->workspace_bytes && (uintptr_t)workSpace % 16 == 0);
  contraction->left.pointer = x;
  contraction->right.pointer = w;
  contraction->result.pointer = y;
  contraction->workspace = workSpace;
  contraction->workspace_bytes = workSpaceSizeInBytes;
  return sim_submit_from_library(handle->stream, &contraction->command) ? CUDNN_STATUS_EXECUTION_FAILED
                                                                        : CUDNN_STATUS_SUCCESS;
}
