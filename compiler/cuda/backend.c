#include "compiler/cuda/backend.h"

#include <string.h>

#include "compiler/cuda/kernel.h"
#include "compiler/cuda/libdevice.h"

// As assembly, since LLVM would go on to do the arithmetic in f16, and there fuse what must be rounded in between.
static ll_value convert_narrow(ll_function *f, td_type to, td_type from, ll_value value) {
  const char *text =
      td_arena_printf(f->arena, "cvt%s.%s.%s $0, $1;", to == TD_F32 ? "" : ".rn", td_type_name(to), td_type_name(from));
  const char *constraints = to == TD_F32 ? "=f,h" : "=h,f";
  LLVMTypeRef signature = LLVMFunctionType(ll_type(f, to, 1), (LLVMTypeRef[]){ll_type(f, from, 1)}, 1, false);
  ll_value instruction = LLVMGetInlineAsm(signature, text, strlen(text), constraints, strlen(constraints), false, false,
                                          LLVMInlineAsmDialectATT, false);
  LLVMAttributeRef touches_no_memory =
      LLVMCreateEnumAttribute(f->context, LLVMGetEnumAttributeKindForName("memory", strlen("memory")), 0);
  int lanes = ll_lanes(value);
  ll_value result = LLVMGetPoison(ll_type(f, to, lanes));
  for (int i = 0; i < lanes; i++) {
    ll_value lane =
        LLVMBuildCall2(f->builder, signature, instruction, (ll_value[]){ll_pick_lanes(f, value, 1, i, 1)}, 1, "");
    LLVMAddCallSiteAttribute(lane, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, touches_no_memory);
    result = lanes > 1 ? LLVMBuildInsertElement(f->builder, result, lane, ll_index(f, i), "") : lane;
  }
  return result;
}

td_status td_generate_cuda_code(const td_code_request *request) {
  const td_target *target = &request->options->target;
  if (target->compute_capability < 75) return td_error(TD_UNIMPLEMENTED, "a GPU needs compute capability 7.5 or later");
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  ll_backend backend = {
      .machine = {"nvptx64-nvidia-cuda", target->processor, target->features},
      .function = {.target = target, .buffer_alignment = 16, .convert_narrow = convert_narrow, .math = gpu_math},
      .emit_kernel = gpu_emit_kernel,
      .link = gpu_link_libdevice,
      .passes = "globaldce,default<O2>",
      .reduces_strength = true,
      .file_type = LLVMAssemblyFile,
  };
  return ll_generate(&backend, request);
}
