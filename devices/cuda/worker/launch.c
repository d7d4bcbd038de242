#include "devices/cuda/worker/launch.h"

#include <math.h>

// Of a middling card.
enum { LAUNCH_NS = 2000, BYTES_PER_NS = 500, THREADS_PER_NS = 100, BLOCKS_AT_ONCE = 100, MULTIPLIES_PER_NS = 20000 };

// ---- Estimates ----

int64_t td_gpu_pass_ns(const Td__Kernel *kernel) {
  // A grid too small to fill the card still takes as long as one of its blocks.
  double blocks = (double)kernel->tile_count, waves = fmax(blocks / BLOCKS_AT_ONCE, 1);
  double ns = blocks * kernel->block_threads / THREADS_PER_NS + waves * kernel->tile_cost;
  ns = fmax(ns, td_gpu_call_multiplies(kernel) / MULTIPLIES_PER_NS);
  return LAUNCH_NS + (int64_t)fmin(ns, TD_GPU_BATCH_NS);
}

int64_t td_gpu_copy_ns(size_t bytes) {
  return LAUNCH_NS + (int64_t)(bytes / BYTES_PER_NS);
}

// ---- Copies ----

enum { COPY_THREADS = 256, WORD_BYTES = 16 };

// The first `words` threads copy 16 bytes each, and the others one byte each of the rest. A kernel, unlike a copy by
// the driver, is only addresses to a graph, which thus stays good when the pool hands them out anew.
static const char copy_ptx[] =
    ".version 6.3\n"
    ".target sm_75\n"
    ".address_size 64\n"
    ".visible .entry copy(.param .u64 to, .param .u64 from, .param .u64 words,\n"
    "                     .param .u64 bytes) {\n"
    "  .reg .pred %p<2>;\n"
    "  .reg .b32 %r<7>;\n"
    "  .reg .b64 %rd<7>;\n"
    "  ld.param.u64 %rd0, [to];\n"
    "  ld.param.u64 %rd1, [from];\n"
    "  ld.param.u64 %rd2, [words];\n"
    "  ld.param.u64 %rd3, [bytes];\n"
    "  cvta.to.global.u64 %rd0, %rd0;\n"
    "  cvta.to.global.u64 %rd1, %rd1;\n"
    "  mov.u32 %r0, %ctaid.x;\n"
    "  mov.u32 %r1, %ntid.x;\n"
    "  mov.u32 %r2, %tid.x;\n"
    "  mul.wide.u32 %rd4, %r0, %r1;\n"
    "  cvt.u64.u32 %rd5, %r2;\n"
    "  add.s64 %rd4, %rd4, %rd5;\n"
    "  min.u64 %rd5, %rd4, %rd2;\n"
    "  mad.lo.s64 %rd6, %rd5, 15, %rd4;\n"
    "  setp.ge.u64 %p0, %rd6, %rd3;\n"
    "  @%p0 bra $done;\n"
    "  add.s64 %rd0, %rd0, %rd6;\n"
    "  add.s64 %rd1, %rd1, %rd6;\n"
    "  setp.ge.u64 %p1, %rd4, %rd2;\n"
    "  @%p1 bra $rest;\n"
    "  ld.global.v4.u32 {%r3, %r4, %r5, %r6}, [%rd1];\n"
    "  st.global.v4.u32 [%rd0], {%r3, %r4, %r5, %r6};\n"
    "  ret;\n"
    "$rest:\n"
    "  ld.global.u8 %r3, [%rd1];\n"
    "  st.global.u8 [%rd0], %r3;\n"
    "$done:\n"
    "  ret;\n"
    "}\n";
static cudaKernel_t copy_kernel;

void td_gpu_load_copy_kernel(void) {
  static td_gpu_module module;
  td_status status = td_gpu_module_load(&module, copy_ptx);
  if (!status) status = td_gpu_module_get_kernel(&module, "copy", &copy_kernel);
  if (status) td_gpu_die(status);
}

static cudaError_t launch(cudaKernel_t kernel, uint64_t blocks, unsigned threads, size_t shared_bytes, void **arguments,
                          cudaStream_t stream) {
  if (!blocks) return cudaSuccess;
  return cudaLaunchKernel(kernel, (dim3){(unsigned)blocks, 1, 1}, (dim3){threads, 1, 1}, arguments, shared_bytes,
                          stream);
}

td_status td_gpu_copy(void *to, const void *from, size_t bytes, cudaStream_t stream) {
  if (to == from) return NULL;
  uint64_t words = ((uintptr_t)to | (uintptr_t)from) % WORD_BYTES ? 0 : bytes / WORD_BYTES;
  uint64_t blocks = (bytes - words * (WORD_BYTES - 1) + COPY_THREADS - 1) / COPY_THREADS;
  void *arguments[] = {(void *)&to, (void *)&from, &words, &bytes};
  return td_gpu_check(launch(copy_kernel, blocks, COPY_THREADS, 0, arguments, stream), "cannot launch a copy");
}

// ---- Steps ----

static td_status queue_call(const td_gpu_launcher *launcher, const td_gpu_call *call) {
  td_status status = call->launch(call, launcher->cursor->slices, launcher->workspace, launcher->stream);
  if (status) cudaGetLastError();
  return status;
}

// False if the kernel itself has to run, this time.
static bool call_library(td_gpu_launcher *launcher, td_gpu_library_step *step) {
  td_status failure = NULL;
  if (step->call) {
    // A library loads code on first use. And cuDNN's handle has streams of its own, which a capture draws in until it
    // ends: another client's call would then land in the graph.
    pthread_rwlock_rdlock(&td_gpu_capture_lock);
    failure = queue_call(launcher, step->call);
    pthread_rwlock_unlock(&td_gpu_capture_lock);
  }
  if (failure) {
    td_gpu_count_failed_call(step, failure);
    return false;
  }
  td_gpu_count_call(step);
  launcher->library_calls += step->call != NULL;
  return step->call != NULL;
}

td_status td_gpu_launch(td_gpu_launcher *launcher, const td_plan_step *step, uint32_t *pass, int64_t *ns) {
  void **slices = launcher->cursor->slices;
  if (step->kind == TD__STEP__KIND__COPY) {
    *ns += td_gpu_copy_ns(step->slices[0].bytes);
    return td_gpu_copy(slices[0], slices[1], step->slices[0].bytes, launcher->stream);
  }
  td_gpu_kernel *kernel = &launcher->program->kernels[step->index];
  const Td__Kernel *source = kernel->source;
  *ns += kernel->pass_ns;
  if (!source->pass_count) return NULL;
  td_gpu_library_step *library_step = &kernel->library_step;
  if (launcher->is_capturing) {
    // Our kernel must not take the call's place in a graph: it would stay there, and it rounds differently.
    if (library_step->call) return queue_call(launcher, library_step->call);
  } else if (*pass == 0 && library_step->source && call_library(launcher, library_step)) {
    return NULL;
  }
  for (size_t i = 0; i < step->slice_count; i++) launcher->arguments[i] = (void *)&slices[i];
  launcher->arguments[step->slice_count] = pass;
  cudaError_t error = launch(kernel->function, source->tile_count, source->block_threads, source->shared_bytes,
                             launcher->arguments, launcher->stream);
  *pass = (*pass + 1) % source->pass_count;
  return td_status_prefix(td_gpu_check(error, "cannot launch it"), "kernel %s", source->symbol);
}
