#include "compiler/cuda/backend.h"

#include "compiler/cuda/halves.h"
#include "compiler/cuda/kernel.h"
#include "compiler/cuda/libdevice.h"
#include "compiler/cuda/mend.h"

td_status td_generate_cuda_code(const td_code_request *request) {
  const td_target *target = &request->options->target;
  if (target->compute_capability < 75) return td_error(TD_UNIMPLEMENTED, "a GPU needs compute capability 7.5 or later");
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  ll_backend backend = {
      .machine = {"nvptx64-nvidia-cuda", target->processor, target->features},
      .function = {.target = target,
                   .buffer_alignment = 16,
                   .convert_narrow = gpu_convert_narrow,
                   .narrow_arithmetic = gpu_narrow_arithmetic,
                   .math = gpu_math},
      .emit_kernel = gpu_emit_kernel,
      .link = gpu_link_libdevice,
      .passes = "globaldce,default<O2>",
      .mend = gpu_mend,
      .runs_minor_passes = true,
      .file_type = LLVMAssemblyFile,
  };
  return ll_generate(&backend, request);
}
