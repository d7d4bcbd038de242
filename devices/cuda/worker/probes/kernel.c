#include "devices/cuda/worker/probes/kernel.h"

#include <inttypes.h>

#include "devices/cuda/worker/memory.h"

void td_probe_begin_kernel(td_arena *arena, td_text *ptx, const char *name) {
  td_text_printf(arena, ptx,
                 ".visible .entry %s(.param .u64 data) {\n"
                 "  .reg .b32 %%lane, %%i<%d>, %%o<%d>;\n"
                 "  .reg .b64 %%data, %%offset;\n"
                 "  ld.param.u64 %%data, [data];\n"
                 "  cvta.to.global.u64 %%data, %%data;\n"
                 "  mov.u32 %%lane, %%tid.x;\n"
                 "  mul.wide.u32 %%offset, %%lane, %zu;\n"
                 "  add.s64 %%data, %%data, %%offset;\n",
                 name, TD_PROBE_WORDS, TD_PROBE_WORDS, sizeof(td_probe_data) / TD_PROBE_LANES);
  for (int i = 0; i < TD_PROBE_WORDS; i++)
    td_text_printf(arena, ptx, "  ld.global.u32 %%i%d, [%%data+%d];\n  mov.b32 %%o%d, 0;\n", i, 4 * i, i);
}

void td_probe_end_kernel(td_arena *arena, td_text *ptx) {
  for (int i = 0; i < TD_PROBE_WORDS; i++)
    td_text_printf(arena, ptx, "  st.global.u32 [%%data+%d], %%o%d;\n", 4 * i, i);
  td_text_printf(arena, ptx, "  ret;\n}\n");
}

static td_status launch(cudaKernel_t kernel, void *address, td_probe_data *data, cudaStream_t stream) {
  td_gpu_require(cudaMemcpyAsync(address, data, sizeof *data, cudaMemcpyHostToDevice, stream), "a fault");
  cudaError_t error =
      cudaLaunchKernel(kernel, (dim3){1, 1, 1}, (dim3){TD_PROBE_LANES, 1, 1}, (void *[]){(void *)&address}, 0, stream);
  TD_TRY(td_gpu_check(error, "cannot launch it"));
  td_gpu_require(cudaMemcpyAsync(data, address, sizeof *data, cudaMemcpyDeviceToHost, stream), "a fault");
  return NULL;
}

td_status td_probe_run(td_gpu_module *module, const char *name, td_probe_data *data) {
  cudaKernel_t kernel = NULL;
  TD_TRY(td_gpu_module_get_kernel(module, name, &kernel));
  cudaStream_t stream = NULL;
  TD_TRY(td_gpu_check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cannot create a stream"));
  void *address = NULL;
  td_status status = td_gpu_allocate(sizeof *data, stream, &address);
  if (!status) status = launch(kernel, address, data, stream);
  td_gpu_free(address, sizeof *data, stream);
  td_gpu_require(cudaStreamSynchronize(stream), "a fault");
  td_gpu_require(cudaStreamDestroy(stream), "a fault");
  return status;
}

td_status td_probe_expect(const char *instruction, size_t lane, uint32_t got, uint32_t wanted) {
  if (got == wanted) return NULL;
  return td_error(TD_INTERNAL, "%s gives lane %zu 0x%08" PRIx32 " in place of 0x%08" PRIx32, instruction, lane, got,
                  wanted);
}

int td_probe_number(size_t array, size_t row, size_t column) {
  return (int)((row * 131 + column * 37 + array * 59 + row * column * column) % 251 % 17) - 7;
}
