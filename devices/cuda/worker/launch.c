#include "devices/cuda/worker/launch.h"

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
  // A library loads code on first use. And cuDNN's handle has streams of its own, which a capture draws in until it
  // ends: another client's call would then land in the graph.
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  td_status failure = queue_call(launcher, step->call);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  if (failure) {
    td_gpu_count_failed_call(step, failure);
    return false;
  }
  td_gpu_count_call(step);
  launcher->library_calls++;
  return true;
}

static td_status launch_pass(td_gpu_launcher *launcher, const td_plan_step *step, uint32_t pass) {
  const td_gpu_kernel *kernel = &launcher->program->kernels[step->index];
  const Td__Kernel *source = kernel->source;
  for (size_t i = 0; i < step->slice_count; i++) launcher->arguments[i] = (void *)&launcher->cursor->slices[i];
  launcher->arguments[step->slice_count] = &pass;
  cudaError_t error = launch(kernel->function, source->tile_count, source->block_threads, source->shared_bytes,
                             launcher->arguments, launcher->stream);
  return td_status_prefix(td_gpu_check(error, "cannot launch it"), "kernel %s", source->symbol);
}

td_status td_gpu_launch(td_gpu_launcher *launcher, td_launch what) {
  const td_plan_step *step = &launcher->program->plan.steps[what.step];
  td_plan_locate(launcher->cursor, step);
  void **slices = launcher->cursor->slices;
  if (step->kind == TD__STEP__KIND__COPY)
    return td_gpu_copy(slices[0], slices[1], step->slices[0].bytes, launcher->stream);
  td_gpu_kernel *kernel = &launcher->program->kernels[step->index];
  td_gpu_library_step *library_step = &kernel->library_step;
  if (!library_step->call) {
    if (library_step->source && !what.pass && !launcher->is_capturing) td_gpu_count_call(library_step);
    return launch_pass(launcher, step, what.pass);
  }
  // Our kernel must not take the call's place in a graph: it would stay there, and it rounds differently.
  if (launcher->is_capturing) return queue_call(launcher, library_step->call);
  if (call_library(launcher, library_step)) return NULL;
  for (uint32_t pass = 0; pass < kernel->source->pass_count; pass++) TD_TRY(launch_pass(launcher, step, pass));
  return NULL;
}
