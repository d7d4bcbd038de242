// Fourier transforms through cuFFT.
#include <cufftXt.h>
#include <pthread.h>
#include <stdlib.h>

#include "devices/cuda/worker/copy.h"
#include "devices/cuda/worker/libraries/library.h"

#define FUNCTIONS(X)        \
  X(cufftCreate)            \
  X(cufftDestroy)           \
  X(cufftSetAutoAllocation) \
  X(cufftSetStream)         \
  X(cufftSetWorkArea)       \
  X(cufftXtExec)            \
  X(cufftXtMakePlanMany)

static struct {
  FUNCTIONS(TD_GPU_FUNCTION_MEMBER)
} fft;

static td_status check(const char *function, cufftResult status) {
  return status ? td_error(TD_UNAVAILABLE, "%s gave the error %d", function, (int)status) : NULL;
}
#define CALL(function, ...) check(#function, fft.function(__VA_ARGS__))

static const char *const names[] = {FUNCTIONS(TD_GPU_FUNCTION_NAME) NULL};
static td_gpu_library library = {"libcufft.so.12", names, &fft};

typedef struct fft_call {
  td_gpu_call base;
  const Td__LibraryArray *input, *output;
  int direction;
  size_t copy_bytes;  // A transform to real numbers overwrites its input, so it gets a copy at the workspace's start.
  cufftHandle plan;
  pthread_mutex_t mutex;  // The plan holds a stream and a work area.
} fft_call;

static td_status execute(const fft_call *call, void *input, void *output, char *workspace, cudaStream_t stream) {
  TD_TRY(CALL(cufftSetStream, call->plan, stream));
  if (call->base.workspace_bytes > call->copy_bytes)
    TD_TRY(CALL(cufftSetWorkArea, call->plan, workspace + call->copy_bytes));
  return CALL(cufftXtExec, call->plan, input, output, call->direction);
}

static td_status launch(const td_gpu_call *base, void *const *slices, void *workspace, cudaStream_t stream) {
  fft_call *call = (fft_call *)base;
  void *input = td_gpu_array_address(call->input, slices), *output = td_gpu_array_address(call->output, slices);
  if (call->copy_bytes) TD_TRY(td_gpu_copy(workspace, input, td_gpu_array_bytes(call->input), stream));
  pthread_mutex_lock(&call->mutex);
  td_status status = execute(call, call->copy_bytes ? workspace : input, output, workspace, stream);
  pthread_mutex_unlock(&call->mutex);
  return status;
}

static void destroy(td_gpu_call *base) {
  fft_call *call = (fft_call *)base;
  fft.cufftDestroy(call->plan);
  pthread_mutex_destroy(&call->mutex);
  free(call);
}

static bool is_real(const Td__LibraryArray *array) {
  return !td_type_is(td_gpu_array_type(array), TD_CLASS_COMPLEX);
}

// Without the lists that describe padding, both arrays are dense and the strides are ignored.
static td_status make_plan(fft_call *call) {
  const Td__LibraryArray *whole = is_real(call->output) ? call->output : call->input;
  long long lengths[TD_GPU_MOST_FFT_RANK] = {0};
  for (size_t i = 1; i < whole->n_dimensions; i++) lengths[i - 1] = whole->dimensions[i];
  cudaDataType from = CUDA_R_32F, to = CUDA_R_32F;
  TD_TRY(td_gpu_find_data_type(call->input, &from));
  TD_TRY(td_gpu_find_data_type(call->output, &to));
  size_t work_bytes = 0;
  TD_TRY(CALL(cufftSetAutoAllocation, call->plan, 0));
  TD_TRY(CALL(cufftXtMakePlanMany, call->plan, (int)whole->n_dimensions - 1, lengths, NULL, 1, call->input->strides[0],
              from, NULL, 1, call->output->strides[0], to, whole->dimensions[0], &work_bytes,
              is_real(call->input) ? to : from));
  if (is_real(call->output))
    call->copy_bytes = TD_ROUND_UP(td_gpu_array_bytes(call->input), TD_GPU_WORKSPACE_ALIGNMENT);
  call->base.workspace_bytes = call->copy_bytes + work_bytes;
  return NULL;
}

td_status td_gpu_plan_fft(const Td__LibraryCall *source, td_gpu_call **call) {
  TD_TRY(td_gpu_library_open(&library));
  cufftHandle plan = 0;
  TD_TRY(CALL(cufftCreate, &plan));
  const Td__LibraryRoutine *s = source->routine;
  fft_call *planned = td_gpu_new(sizeof *planned);
  *planned = (fft_call){{launch, destroy}, s->operands[0],
                        s->results[0],     s->kind == TD__LIBRARY_ROUTINE__KIND__FFT ? CUFFT_FORWARD : CUFFT_INVERSE,
                        .plan = plan,      .mutex = PTHREAD_MUTEX_INITIALIZER};
  td_status status = make_plan(planned);
  *call = status ? NULL : &planned->base;
  if (status) destroy(&planned->base);
  return status;
}
