#include "compiler/cuda/mend.h"

// An `or disjoint` may be a sum only under the condition that guards it. Strength reduction lifts it out and takes it
// for that sum everywhere, which gives wrong addresses. An `add` is right in both places.
static ll_value restore_addition(LLVMBuilderRef b, ll_value x) {
  return LLVMGetIsDisjoint(x) ? LLVMBuildNSWAdd(b, LLVMGetOperand(x, 0), LLVMGetOperand(x, 1), "") : NULL;
}

// A signed bit is -1, but would be converted to 1.
static ll_value convert_signed_bit(LLVMBuilderRef b, ll_value x) {
  ll_value bit = LLVMGetOperand(x, 0);
  LLVMTypeRef from = LLVMTypeOf(bit), to = LLVMTypeOf(x);
  if (LLVMGetIntTypeWidth(LLVMGetTypeKind(from) == LLVMVectorTypeKind ? LLVMGetElementType(from) : from) > 1)
    return NULL;
  return LLVMBuildSelect(b, bit, LLVMBuildSIToFP(b, LLVMConstAllOnes(from), to, ""), LLVMConstNull(to), "");
}

// The widening of over four lanes would be folded into their load, and then left out.
static ll_value widen_each_lane(LLVMBuilderRef b, ll_value x) {
  if (ll_lanes(x) <= 4) return NULL;
  LLVMTypeRef type = LLVMTypeOf(x), index = LLVMInt32TypeInContext(LLVMGetTypeContext(type));
  ll_value result = LLVMGetPoison(type);
  for (int i = 0; i < ll_lanes(x); i++) {
    ll_value lane = LLVMConstInt(index, (uint64_t)i, false);
    ll_value narrow = LLVMBuildExtractElement(b, LLVMGetOperand(x, 0), lane, "");
    result = LLVMBuildInsertElement(b, result, LLVMBuildFPExt(b, narrow, LLVMGetElementType(type), ""), lane, "");
  }
  return result;
}

// A choice of the smaller or the larger would become a `min` or a `max`, which tells -0 from 0 as no comparison does.
static ll_value hide_comparison(LLVMBuilderRef b, ll_value x) {
  ll_value condition = LLVMGetOperand(x, 0);
  if (!LLVMIsAFCmpInst(condition)) return NULL;
  return LLVMBuildSelect(b, LLVMBuildFreeze(b, condition, ""), LLVMGetOperand(x, 1), LLVMGetOperand(x, 2), "");
}

// NULL if it can stay.
static ll_value replacement(LLVMBuilderRef b, ll_value x) {
  LLVMPositionBuilderBefore(b, x);
  switch (LLVMGetInstructionOpcode(x)) {
  case LLVMOr: return restore_addition(b, x);
  case LLVMSelect: return hide_comparison(b, x);
  case LLVMSIToFP: return convert_signed_bit(b, x);
  case LLVMFPExt: return widen_each_lane(b, x);
  default: return NULL;
  }
}

void gpu_mend(LLVMModuleRef module) {
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));
  for (ll_value function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function)) {
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block; block = LLVMGetNextBasicBlock(block)) {
      for (ll_value x = LLVMGetFirstInstruction(block), next = NULL; x; x = next) {
        next = LLVMGetNextInstruction(x);
        ll_value mended = replacement(builder, x);
        if (!mended) continue;
        LLVMReplaceAllUsesWith(x, mended);
        LLVMInstructionEraseFromParent(x);
      }
    }
  }
  LLVMDisposeBuilder(builder);
}
