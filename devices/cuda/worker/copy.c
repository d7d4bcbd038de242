#include "devices/cuda/worker/copy.h"

#include "devices/cuda/worker/ptx.h"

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

td_status td_gpu_copy(void *to, const void *from, size_t bytes, cudaStream_t stream) {
  if (to == from) return NULL;
  uint64_t words = ((uintptr_t)to | (uintptr_t)from) % WORD_BYTES ? 0 : bytes / WORD_BYTES;
  uint64_t blocks = (bytes - words * (WORD_BYTES - 1) + COPY_THREADS - 1) / COPY_THREADS;
  void *arguments[] = {(void *)&to, (void *)&from, &words, &bytes};
  return td_gpu_check(td_gpu_launch_kernel(copy_kernel, blocks, COPY_THREADS, 0, arguments, stream),
                      "cannot launch a copy");
}
