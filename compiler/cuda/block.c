#include "compiler/cuda/block.h"

#include <string.h>

ll_value gpu_special_register(ll_function *f, const char *name) {
  ll_value value = ll_intrinsic(f, td_arena_printf(f->arena, "llvm.nvvm.read.ptx.sreg.%s", name), 0, NULL, 0, NULL);
  return LLVMBuildZExt(f->builder, value, ll_type(f, f->index_type, 1), "");
}

void gpu_barrier(ll_function *f) {
  ll_intrinsic(f, "llvm.nvvm.barrier0", 0, NULL, 0, NULL);
}

ll_value gpu_exchange(ll_function *f, td_type type, ll_value value, int distance) {
  LLVMBuilderRef b = f->builder;
  int bits = td_type_of(type)->bits;
  LLVMTypeRef word = ll_type(f, TD_U32, 1), own = LLVMIntTypeInContext(f->context, (unsigned)bits);
  ll_value whole = LLVMBuildBitCast(b, value, own, ""), result = LLVMConstNull(own);
  for (int low = 0; low < bits; low += 32) {
    ll_value shift = ll_integer_like(f, whole, low),
             piece = LLVMBuildIntCast2(b, LLVMBuildLShr(b, whole, shift, ""), word, false, "");
    ll_value arguments[] = {LLVMConstAllOnes(word), piece, ll_integer_like(f, piece, distance),
                            ll_integer_like(f, piece, GPU_WARP - 1)};
    piece = ll_intrinsic(f, "llvm.nvvm.shfl.sync.bfly.i32", 0, NULL, TD_COUNT(arguments), arguments);
    result = LLVMBuildOr(b, result, LLVMBuildShl(b, LLVMBuildIntCast2(b, piece, own, false, ""), shift, ""), "");
  }
  return LLVMBuildBitCast(b, result, LLVMTypeOf(value), "");
}

ll_value gpu_combine_lanes(ll_function *f, const kir_accumulator *accumulator, ll_value value, int stride, int count) {
  td_type type = accumulator->term->type;
  for (int distance = count / 2; distance; distance /= 2)
    value = ll_binary(f, accumulator->combiner, type, value, gpu_exchange(f, type, value, distance * stride));
  return value;
}

ll_value gpu_shared_array(ll_function *f, int64_t bytes) {
  LLVMTypeRef type = LLVMArrayType2(ll_type(f, TD_U8, 1), (uint64_t)bytes);
  ll_value array = LLVMAddGlobalInAddressSpace(f->module, type, "shared", GPU_SHARED_SPACE);
  LLVMSetLinkage(array, LLVMInternalLinkage);
  LLVMSetInitializer(array, LLVMGetUndef(type));
  LLVMSetAlignment(array, 16);
  return array;
}

ll_value gpu_dynamic_shared_array(ll_function *f) {
  ll_value array = LLVMGetNamedGlobal(f->module, "tiles");
  if (array) return array;
  array = LLVMAddGlobalInAddressSpace(f->module, LLVMArrayType2(ll_type(f, TD_U8, 1), 0), "tiles", GPU_SHARED_SPACE);
  LLVMSetAlignment(array, 16);
  return array;
}

static td_type stored_type(td_type type) {
  return type == TD_PRED ? TD_U8 : type;
}

static ll_value aligned(ll_value access, td_type type, int lanes) {
  LLVMSetAlignment(access, (unsigned)TD_MIN(td_type_size(type) * (size_t)lanes, 16));
  return access;
}

ll_value gpu_load_shared(ll_function *f, td_type type, int lanes, ll_value array, ll_value index) {
  ll_value value =
      aligned(ll_load(f, stored_type(type), lanes, ll_address(f, stored_type(type), array, index), NULL), type, lanes);
  return type == TD_PRED ? LLVMBuildTrunc(f->builder, value, ll_type(f, type, lanes), "") : value;
}

void gpu_store_shared(ll_function *f, td_type type, ll_value value, ll_value array, ll_value index) {
  int lanes = ll_lanes(value);
  if (type == TD_PRED) value = LLVMBuildZExt(f->builder, value, ll_type(f, TD_U8, lanes), "");
  aligned(ll_store(f, stored_type(type), value, ll_address(f, stored_type(type), array, index), NULL), type, lanes);
}

ll_value gpu_gather(ll_function *f, const ll_value *parts, int count) {
  if (count == 1) return parts[0];
  ll_value vector = LLVMGetPoison(ll_vector_of(LLVMTypeOf(parts[0]), count));
  for (int i = 0; i < count; i++) vector = LLVMBuildInsertElement(f->builder, vector, parts[i], ll_index(f, i), "");
  return vector;
}

static char register_class(LLVMTypeRef type) {
  if (LLVMGetTypeKind(type) == LLVMFloatTypeKind) return 'f';
  if (LLVMGetTypeKind(type) == LLVMPointerTypeKind) return 'l';
  return LLVMGetIntTypeWidth(type) == 16 ? 'h' : 'r';
}

static void add_call_attribute(ll_function *f, ll_value call, const char *name) {
  LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                           LLVMCreateEnumAttribute(f->context, LLVMGetEnumAttributeKindForName(name, strlen(name)), 0));
}

ll_value gpu_assembly(ll_function *f, gpu_effect effect, LLVMTypeRef result, const char *text, size_t count,
                      ll_value *operands) {
  td_text constraints = {0};
  bool is_structure = LLVMGetTypeKind(result) == LLVMStructTypeKind, uses_memory = effect == GPU_USES_MEMORY;
  unsigned result_count =
      is_structure ? LLVMCountStructElementTypes(result) : LLVMGetTypeKind(result) != LLVMVoidTypeKind;
  for (unsigned i = 0; i < result_count; i++)
    td_text_printf(f->arena, &constraints, ",=%c",
                   register_class(is_structure ? LLVMStructGetTypeAtIndex(result, i) : result));
  LLVMTypeRef *types = TD_NEW(f->arena, LLVMTypeRef, count);
  for (size_t i = 0; i < count; i++)
    td_text_printf(f->arena, &constraints, ",%c", register_class(types[i] = LLVMTypeOf(operands[i])));
  if (uses_memory) td_text_printf(f->arena, &constraints, ",~{memory}");
  LLVMTypeRef signature = LLVMFunctionType(result, types, (unsigned)count, false);
  ll_value code = LLVMGetInlineAsm(signature, text, strlen(text), constraints.items + 1, constraints.count - 1,
                                   uses_memory, false, LLVMInlineAsmDialectATT, false);
  ll_value call = LLVMBuildCall2(f->builder, signature, code, operands, (unsigned)count, "");
  add_call_attribute(f, call, "nounwind");
  add_call_attribute(f, call, "willreturn");
  if (!uses_memory) add_call_attribute(f, call, "memory");  // With 0, it means none.
  if (effect != GPU_PURE) add_call_attribute(f, call, "convergent");
  return call;
}

ll_value gpu_convert_lanes(ll_function *f, td_type to, const char *text, ll_value values) {
  int lanes = ll_lanes(values);
  ll_value *parts = TD_NEW(f->arena, ll_value, (size_t)lanes);
  for (int i = 0; i < lanes; i++) {
    ll_value value = ll_pick_lanes(f, values, 1, i, 1);
    parts[i] = gpu_assembly(f, GPU_PURE, ll_type(f, to, 1), text, 1, &value);
  }
  return gpu_gather(f, parts, lanes);
}
