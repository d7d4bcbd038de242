#include "compiler/cpu/backend.h"

#include <llvm-c/Target.h>

#include "compiler/cpu/kernel.h"
#include "compiler/cpu/loop_nest.h"
#include "compiler/cpu/masked_load.h"
#include "compiler/cpu/math.h"

// The fences keep LLVM from doing the arithmetic itself in f16, for which the CPU has no instructions.
static ll_value convert_f16(ll_function *f, td_type to, td_type from, ll_value value) {
  LLVMTypeRef halves = ll_vector_of(LLVMHalfTypeInContext(f->context), ll_lanes(value));
  LLVMTypeRef result = ll_type(f, to, ll_lanes(value));
  if (from == TD_F16) {
    value = LLVMBuildFPExt(f->builder, LLVMBuildBitCast(f->builder, value, halves, ""), result, "");
    return LL_CALL(f, "llvm.arithmetic.fence", value);
  }
  value = LLVMBuildFPTrunc(f->builder, LL_CALL(f, "llvm.arithmetic.fence", value), halves, "");
  return LLVMBuildBitCast(f->builder, value, result, "");
}

// The emitters vectorize and block, so LLVM only has to tidy up. In a compiled loop, the ranges of its counters also
// remove the clamping of indices.
static const char *choose_passes(td_steps kernels) {
  for (size_t i = 0; i < kernels.count; i++) {
    if (kernels.items[i]->kind == TD__STEP__KIND__KERNEL) continue;
    return "function(sroa,early-cse,simplifycfg,correlated-propagation,instcombine<no-verify-fixpoint>,"
           "loop-mssa(loop-rotate,licm,simple-loop-unswitch<nontrivial>),simplifycfg,loop-simplify,loop-load-elim,loop-"
           "unroll<O1;no-partial;no-runtime;no-peeling;full-unroll-max=0>,"
           "simplifycfg)";
  }
  return "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))";
}

td_status td_generate_cpu_code(const td_code_request *request) {
  const td_target *target = &request->options->target;
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  char *triple = LLVMGetDefaultTargetTriple();
  ll_machine_name machine = {td_arena_printf(request->arena, "%s", triple), target->processor, target->features};
  LLVMDisposeMessage(triple);
  ll_backend backend = {
      .machine = machine,
      .function = {.target = target,
                   .index_type = TD_S64,
                   .loads_spans = true,
                   .convert_narrow = convert_f16,
                   .math = cpu_math},
      .emit_kernel = cpu_emit_kernel,
      .emit_loop_nest = cpu_emit_loop_nest,
      .passes = choose_passes(request->kernels),
      .file_type = LLVMObjectFile,
      .most_files = target->cores,
  };
  if (target->is_x86) backend.function.extreme = cpu_x86_extreme;
  if (target->vector_bytes == 32) backend.function.masked_load = cpu_avx2_masked_load;
  return ll_generate(&backend, request);
}
