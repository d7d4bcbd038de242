#include "compiler/llvm/builder.h"

#include <stdlib.h>
#include <string.h>

void ll_set_kernel(ll_function *f, const kir_kernel *kernel) {
  kir_kernel *legal = TD_COPY(f->arena, kir_kernel, kernel, 1);
  legal->stages.items = TD_NEW(f->arena, kir_stage *, kernel->stages.count);
  for (size_t i = 0; i < kernel->stages.count; i++)
    legal->stages.items[i] = kir_legalize(kernel->stages.items[i], f->target);
  f->kernel = legal;
}

LLVMTypeRef ll_vector_of(LLVMTypeRef element, int lanes) {
  return lanes > 1 ? LLVMVectorType(element, (unsigned)lanes) : element;
}

LLVMTypeRef ll_type(ll_function *f, td_type type, int lanes) {
  if (type == TD_F32) return ll_vector_of(LLVMFloatTypeInContext(f->context), lanes);
  if (type == TD_F64) return ll_vector_of(LLVMDoubleTypeInContext(f->context), lanes);
  unsigned bits = td_type_is_packed(type) ? 8 : (unsigned)td_type_of(type)->bits;
  return ll_vector_of(LLVMIntTypeInContext(f->context, bits), lanes);
}

int ll_lanes(ll_value value) {
  LLVMTypeRef type = LLVMTypeOf(value);
  return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? (int)LLVMGetVectorSize(type) : 1;
}

static LLVMTypeRef element_type(ll_value value) {
  return ll_lanes(value) > 1 ? LLVMGetElementType(LLVMTypeOf(value)) : LLVMTypeOf(value);
}

ll_value ll_splat(ll_function *f, ll_value value, int lanes) {
  if (ll_lanes(value) == lanes) return value;
  ll_value poison = LLVMGetPoison(ll_vector_of(LLVMTypeOf(value), lanes));
  ll_value first = LLVMBuildInsertElement(f->builder, poison, value, ll_index(f, 0), "");
  return LLVMBuildShuffleVector(f->builder, first, poison, LLVMConstNull(ll_type(f, TD_S32, lanes)), "");
}

ll_value ll_index(ll_function *f, int64_t value) {
  return LLVMConstInt(ll_type(f, f->index_type, 1), (uint64_t)value, true);
}

ll_value ll_integer_like(ll_function *f, ll_value like, int64_t value) {
  return ll_splat(f, LLVMConstInt(element_type(like), (uint64_t)value, true), ll_lanes(like));
}

ll_value ll_real_like(ll_function *f, ll_value like, double value) {
  return ll_splat(f, LLVMConstReal(element_type(like), value), ll_lanes(like));
}

ll_value ll_ramp(ll_function *f, td_type type, int lanes, int64_t step) {
  ll_value *steps = TD_NEW(f->arena, ll_value, (size_t)lanes);
  for (int i = 0; i < lanes; i++) steps[i] = LLVMConstInt(ll_type(f, type, 1), (uint64_t)i * (uint64_t)step, true);
  return LLVMConstVector(steps, (unsigned)lanes);
}

ll_value ll_lanes_below(ll_function *f, int lanes, ll_value count) {
  ll_value limit = ll_splat(f, LLVMBuildTrunc(f->builder, count, ll_type(f, TD_S32, 1), ""), lanes);
  return ll_less(f, ll_ramp(f, TD_S32, lanes, 1), limit);
}

ll_value ll_shuffle(ll_function *f, ll_value a, ll_value b, int lanes, const int *picks) {
  ll_value *numbers = TD_NEW(f->arena, ll_value, (size_t)lanes);
  for (int i = 0; i < lanes; i++) numbers[i] = LLVMConstInt(ll_type(f, TD_S32, 1), (uint64_t)picks[i], false);
  if (lanes == 1) return LLVMBuildExtractElement(f->builder, a, numbers[0], "");
  return LLVMBuildShuffleVector(f->builder, a, b, LLVMConstVector(numbers, (unsigned)lanes), "");
}

ll_value ll_pick_lanes(ll_function *f, ll_value a, int lanes, int first, int step) {
  if (lanes == ll_lanes(a) && first == 0 && step == 1) return a;
  int *picks = TD_NEW(f->arena, int, (size_t)lanes);
  for (int i = 0; i < lanes; i++) picks[i] = first + i * step;
  return ll_shuffle(f, a, LLVMGetPoison(LLVMTypeOf(a)), lanes, picks);
}

ll_value ll_join_lanes(ll_function *f, ll_value a, ll_value b, int lanes) {
  int *picks = TD_NEW(f->arena, int, (size_t)lanes);
  for (int i = 0; i < lanes; i++) picks[i] = TD_MIN(i, 2 * ll_lanes(a) - 1);
  return ll_shuffle(f, a, b, lanes, picks);
}

// Each round interleaves the first half of the rows with the second, which rotates the bits of (row, lane) by one.
// The rounds are a loop, since LLVM is very slow on shuffles of shuffles.
void ll_transpose(ll_function *f, ll_value *rows) {
  int lanes = ll_lanes(rows[0]), half = lanes / 2;
  int *picks = TD_NEW(f->arena, int, 2 * (size_t)lanes);
  for (int i = 0; i < 2 * lanes; i++) picks[i] = i / 2 + i % 2 * lanes;
  ll_region rounds = ll_begin_loop(f, ll_index(f, 0), rows, (size_t)lanes);
  for (int i = 0; i < lanes; i++)
    rows[i] = ll_shuffle(f, rounds.kept[i / 2], rounds.kept[i / 2 + half], lanes, picks + i % 2 * lanes);
  ll_end_loop(f, &rounds, 1, ll_index(f, __builtin_ctz((unsigned)lanes)));
}

ll_value ll_intrinsic(ll_function *f, const char *name, size_t overload_count, LLVMTypeRef *overloads, size_t count,
                      ll_value *arguments) {
  unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
  if (!id) abort();  // A misspelt name would become a call to a function that does not exist.
  ll_value callee = LLVMGetIntrinsicDeclaration(f->module, id, overloads, overload_count);
  return LLVMBuildCall2(f->builder, LLVMGlobalGetValueType(callee), callee, arguments, (unsigned)count, "");
}

ll_value ll_call_on(ll_function *f, const char *name, size_t count, ll_value *arguments) {
  return ll_intrinsic(f, name, 1, (LLVMTypeRef[]){LLVMTypeOf(arguments[0])}, count, arguments);
}

ll_value ll_call_by_name(ll_function *f, const char *name, size_t count, ll_value *arguments) {
  LLVMTypeRef type = LLVMTypeOf(arguments[0]),
              signature = LLVMFunctionType(type, (LLVMTypeRef[]){type, type}, (unsigned)count, false);
  ll_value callee = LLVMGetNamedFunction(f->module, name);
  return LLVMBuildCall2(f->builder, signature, callee ? callee : LLVMAddFunction(f->module, name, signature), arguments,
                        (unsigned)count, "");
}

const char *ll_math_name(td_opcode opcode) {
  static const char *const names[TD_OPCODE_COUNT] = {
      [TD_OP_COS] = "cos",   [TD_OP_EXP] = "exp",        [TD_OP_EXPM1] = "expm1", [TD_OP_LOG1P] = "log1p",
      [TD_OP_POWER] = "pow", [TD_OP_REMAINDER] = "fmod", [TD_OP_SIN] = "sin",
  };
  return names[opcode] ? names[opcode] : td_op_of(opcode)->name;
}

ll_value ll_scale_add(ll_function *f, ll_value a, int64_t factor, ll_value b) {
  if (factor != 1) a = LLVMBuildMul(f->builder, a, ll_integer_like(f, a, factor), "");
  return LLVMIsNull(b) ? a : LLVMBuildAdd(f->builder, a, b, "");
}

ll_value ll_offset(ll_function *f, ll_value a, int64_t offset) {
  return ll_scale_add(f, a, 1, ll_index(f, offset));
}

ll_value ll_less(ll_function *f, ll_value a, ll_value b) {
  return LLVMBuildICmp(f->builder, LLVMIntSLT, a, b, "");
}

ll_value ll_min(ll_function *f, ll_value a, ll_value b) {
  return LLVMBuildSelect(f->builder, ll_less(f, a, b), a, b, "");
}

ll_value ll_address(ll_function *f, td_type type, ll_value array, ll_value index) {
  return LLVMBuildGEP2(f->builder, ll_type(f, type, 1), array, &index, 1, "");
}

static ll_value alignment_of(ll_function *f, td_type type) {
  return LLVMConstInt(ll_type(f, TD_S32, 1), td_type_size(type), false);
}

// A vector of addresses gathers.
ll_value ll_load(ll_function *f, td_type type, int lanes, ll_value address, ll_value mask) {
  LLVMTypeRef loaded = ll_type(f, type, lanes);
  bool gathers = ll_lanes(address) > 1;
  if (gathers || (mask && ll_lanes(mask) > 1)) {
    mask = mask ? ll_splat(f, mask, lanes) : LLVMConstAllOnes(ll_type(f, TD_PRED, lanes));
    ll_value own = !gathers && f->masked_load ? f->masked_load(f, type, address, mask) : NULL;
    if (own) return own;
    return ll_intrinsic(f, gathers ? "llvm.masked.gather" : "llvm.masked.load", 2,
                        (LLVMTypeRef[]){loaded, LLVMTypeOf(address)}, 4,
                        (ll_value[]){address, alignment_of(f, type), mask, LLVMConstNull(loaded)});
  }
  ll_value value = LLVMConstNull(loaded);
  ll_region guarded = mask ? ll_begin_if(f, mask, &value, 1) : (ll_region){0};
  value = LLVMBuildLoad2(f->builder, loaded, address, "");
  LLVMSetAlignment(value, (unsigned)td_type_size(type));
  if (mask) ll_end_if(f, &guarded);
  return value;
}

ll_value ll_store(ll_function *f, td_type type, ll_value value, ll_value address, ll_value mask) {
  int lanes = ll_lanes(value);
  bool scatters = ll_lanes(address) > 1;
  if (scatters || (mask && ll_lanes(mask) > 1)) {
    mask = mask ? ll_splat(f, mask, lanes) : LLVMConstAllOnes(ll_type(f, TD_PRED, lanes));
    return ll_intrinsic(f, scatters ? "llvm.masked.scatter" : "llvm.masked.store", 2,
                        (LLVMTypeRef[]){LLVMTypeOf(value), LLVMTypeOf(address)}, 4,
                        (ll_value[]){value, address, alignment_of(f, type), mask});
  }
  ll_region guarded = mask ? ll_begin_if(f, mask, NULL, 0) : (ll_region){0};
  ll_value store = LLVMBuildStore(f->builder, value, address);
  LLVMSetAlignment(store, (unsigned)td_type_size(type));
  if (mask) ll_end_if(f, &guarded);
  return store;
}

static void prefetch(ll_function *f, ll_value address, unsigned locality) {
  LLVMTypeRef word = ll_type(f, TD_S32, 1);
  ll_value for_reading = LLVMConstInt(word, 0, false), of_data = LLVMConstInt(word, 1, false);
  LL_CALL(f, "llvm.prefetch", address, for_reading, LLVMConstInt(word, locality, false), of_data);
}

void ll_prefetch(ll_function *f, ll_value address) {
  prefetch(f, address, 2);
}

void ll_prefetch_near(ll_function *f, ll_value address) {
  prefetch(f, address, 3);
}

ll_value ll_constant_bytes(ll_function *f, td_bytes bytes) {
  ll_value contents = LLVMConstStringInContext2(f->context, bytes.data, bytes.size, true);
  // Constants are unique, so the first use of one is an earlier copy.
  if (LLVMGetFirstUse(contents)) return LLVMGetUser(LLVMGetFirstUse(contents));
  ll_value global = LLVMAddGlobal(f->module, LLVMTypeOf(contents), "");
  LLVMSetInitializer(global, contents);
  LLVMSetGlobalConstant(global, true);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  LLVMSetAlignment(global, 8);
  return global;
}

void ll_add_attribute(ll_function *f, ll_value function, LLVMAttributeIndex position, const char *name) {
  unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
  LLVMAddAttributeAtIndex(function, position, LLVMCreateEnumAttribute(f->context, kind, 0));
}

static LLVMBasicBlockRef new_block(ll_function *f) {
  return LLVMAppendBasicBlockInContext(f->context, f->function, "");
}

static ll_value begin_phi(ll_function *f, ll_value value, LLVMBasicBlockRef from) {
  ll_value phi = LLVMBuildPhi(f->builder, LLVMTypeOf(value), "");
  LLVMAddIncoming(phi, &value, &from, 1);
  return phi;
}

ll_region ll_begin_loop(ll_function *f, ll_value first, ll_value *carried, size_t count) {
  ll_region loop = {LLVMGetInsertBlock(f->builder),   new_block(f), NULL, count, carried,
                    TD_NEW(f->arena, ll_value, count)};
  LLVMBuildBr(f->builder, loop.other);
  LLVMPositionBuilderAtEnd(f->builder, loop.other);
  loop.counter = begin_phi(f, first, loop.before);
  for (size_t i = 0; i < count; i++) carried[i] = loop.kept[i] = begin_phi(f, carried[i], loop.before);
  return loop;
}

void ll_end_loop_if(ll_function *f, ll_region *loop, ll_value next, ll_value condition) {
  LLVMBasicBlockRef last = LLVMGetInsertBlock(f->builder), after = new_block(f);
  LLVMAddIncoming(loop->counter, &next, &last, 1);
  for (size_t i = 0; i < loop->count; i++) LLVMAddIncoming(loop->kept[i], &loop->carried[i], &last, 1);
  LLVMBuildCondBr(f->builder, condition, loop->other, after);
  LLVMPositionBuilderAtEnd(f->builder, after);
}

void ll_end_loop(ll_function *f, ll_region *loop, int64_t step, ll_value end) {
  ll_value next = LLVMBuildNSWAdd(f->builder, loop->counter, ll_index(f, step), "");
  ll_end_loop_if(f, loop, next, ll_less(f, next, end));
}

ll_region ll_begin_if(ll_function *f, ll_value condition, ll_value *carried, size_t count) {
  LLVMBasicBlockRef then = new_block(f);
  ll_region block = {
      LLVMGetInsertBlock(f->builder), new_block(f), NULL, count, carried, TD_COPY(f->arena, ll_value, carried, count)};
  LLVMBuildCondBr(f->builder, condition, then, block.other);
  LLVMPositionBuilderAtEnd(f->builder, then);
  return block;
}

void ll_end_if(ll_function *f, ll_region *block) {
  LLVMBasicBlockRef last = LLVMGetInsertBlock(f->builder);
  LLVMBuildBr(f->builder, block->other);
  LLVMMoveBasicBlockAfter(block->other, last);
  LLVMPositionBuilderAtEnd(f->builder, block->other);
  for (size_t i = 0; i < block->count; i++) {
    block->carried[i] = begin_phi(f, block->carried[i], last);
    LLVMAddIncoming(block->carried[i], &block->kept[i], &block->before, 1);
  }
}
