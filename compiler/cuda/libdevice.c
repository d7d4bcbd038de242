#include "compiler/cuda/libdevice.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>
#include <string.h>

#include "compiler/cuda/digamma.h"
#include "compiler/cuda/sine.h"

// Built into the program, so that a compile worker needs no toolkit and opens no file.
__asm__(".pushsection .rodata\n.balign 16\ntd_libdevice:\n.incbin \"" TD_LIBDEVICE
        "\"\ntd_libdevice_end:\n.popsection");
extern const char td_libdevice[] __attribute__((visibility("hidden")));
extern const char td_libdevice_end[] __attribute__((visibility("hidden")));

static ll_value apply_to_scalars(ll_function *f, td_opcode opcode, td_type type, ll_value *operands) {
  if (type == TD_F32 && (opcode == TD_OP_SIN || opcode == TD_OP_COS))
    return gpu_sine(f, operands[0], opcode == TD_OP_COS);
  if (type == TD_F32 && (opcode == TD_OP_LGAMMA || opcode == TD_OP_DIGAMMA)) {
    // They cancel near their roots.
    ll_value wide = LLVMBuildFPExt(f->builder, operands[0], ll_type(f, TD_F64, 1), "");
    return LLVMBuildFPTrunc(f->builder, apply_to_scalars(f, opcode, TD_F64, &wide), ll_type(f, TD_F32, 1), "");
  }
  if (opcode == TD_OP_RSQRT)
    return LLVMBuildFDiv(f->builder, ll_real_like(f, operands[0], 1), LL_CALL(f, "llvm.sqrt", operands[0]), "");
  if (opcode == TD_OP_DIGAMMA) return gpu_digamma(f, operands[0]);
  const char *name = td_arena_printf(f->arena, "__nv_%s%s", ll_math_name(opcode), type == TD_F32 ? "f" : "");
  return ll_call_by_name(f, name, (size_t)td_op_of(opcode)->arity, operands);
}

ll_value gpu_math(ll_function *f, td_opcode opcode, td_type type, ll_value *operands) {
  size_t count = (size_t)td_op_of(opcode)->arity;
  int lanes = ll_lanes(operands[0]);
  if (lanes == 1) return apply_to_scalars(f, opcode, type, operands);
  ll_value result = LLVMGetPoison(LLVMTypeOf(operands[0]));
  for (int lane = 0; lane < lanes; lane++) {
    ll_value arguments[2] = {0};
    for (size_t i = 0; i < count; i++) arguments[i] = ll_pick_lanes(f, operands[i], 1, lane, 1);
    result =
        LLVMBuildInsertElement(f->builder, result, apply_to_scalars(f, opcode, type, arguments), ll_index(f, lane), "");
  }
  return result;
}

static bool is_kernel(ll_value function) {
  return LLVMGetFunctionCallConv(function) == LLVMPTXKernelCallConv;
}

static bool calls_libdevice(LLVMModuleRef module) {
  for (ll_value function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function)) {
    if (!is_kernel(function) && !LLVMGetIntrinsicID(function)) return true;
  }
  return false;
}

td_status gpu_link_libdevice(ll_function *f) {
  if (!calls_libdevice(f->module)) return NULL;
  LLVMMemoryBufferRef bitcode = LLVMCreateMemoryBufferWithMemoryRange(
      td_libdevice, (size_t)(td_libdevice_end - td_libdevice), "libdevice", false);
  // Read lazily, and with a linkage that may be dropped, only what is called gets parsed.
  LLVMModuleRef library = NULL;
  if (LLVMGetBitcodeModuleInContext2(f->context, bitcode, &library))
    return td_error(TD_INTERNAL, "libdevice cannot be read");
  LLVMSetTarget(library, LLVMGetTarget(f->module));
  LLVMSetDataLayout(library, LLVMGetDataLayoutStr(f->module));
  for (ll_value function = LLVMGetFirstFunction(library); function; function = LLVMGetNextFunction(function)) {
    if (!LLVMIsDeclaration(function) && LLVMGetLinkage(function) == LLVMExternalLinkage)
      LLVMSetLinkage(function, LLVMLinkOnceODRLinkage);
  }
  if (LLVMLinkModules2(f->module, library)) return td_error(TD_INTERNAL, "libdevice cannot be linked");

  for (ll_value function = LLVMGetFirstFunction(f->module); function; function = LLVMGetNextFunction(function)) {
    if (is_kernel(function) || LLVMIsDeclaration(function)) continue;
    LLVMAttributeIndex whole = (LLVMAttributeIndex)LLVMAttributeFunctionIndex;
    LLVMSetLinkage(function, LLVMInternalLinkage);
    LLVMRemoveEnumAttributeAtIndex(function, whole, LLVMGetEnumAttributeKindForName("noinline", strlen("noinline")));
    ll_add_attribute(f, function, whole, "alwaysinline");
  }
  return NULL;
}
