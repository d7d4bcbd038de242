// The kernel IR's elementwise ops as LLVM instructions and intrinsics.
#include "compiler/llvm/scope.h"

typedef enum number_kind { REAL, SIGNED, UNSIGNED } number_kind;

static number_kind kind_of(td_type type) {
  return td_type_is(type, TD_CLASS_FLOAT) ? REAL : td_type_is(type, TD_CLASS_SIGNED) ? SIGNED : UNSIGNED;
}

static const LLVMOpcode instructions[TD_OPCODE_COUNT][3] = {
    [TD_OP_ADD] = {LLVMFAdd, LLVMAdd, LLVMAdd},
    [TD_OP_SUBTRACT] = {LLVMFSub, LLVMSub, LLVMSub},
    [TD_OP_MULTIPLY] = {LLVMFMul, LLVMMul, LLVMMul},
    [TD_OP_DIVIDE] = {LLVMFDiv, LLVMSDiv, LLVMUDiv},
    [TD_OP_REMAINDER] = {0, LLVMSRem, LLVMURem},
    [TD_OP_AND] = {0, LLVMAnd, LLVMAnd},
    [TD_OP_OR] = {0, LLVMOr, LLVMOr},
    [TD_OP_XOR] = {0, LLVMXor, LLVMXor},
    [TD_OP_SHIFT_LEFT] = {0, LLVMShl, LLVMShl},
    [TD_OP_SHIFT_RIGHT_ARITHMETIC] = {0, LLVMAShr, LLVMAShr},
    [TD_OP_SHIFT_RIGHT_LOGICAL] = {0, LLVMLShr, LLVMLShr},
};

static const char *const intrinsics[TD_OPCODE_COUNT][3] = {
    [TD_OP_MAXIMUM] = {"llvm.maximum", "llvm.smax", "llvm.umax"},
    [TD_OP_MINIMUM] = {"llvm.minimum", "llvm.smin", "llvm.umin"},
    [TD_OP_ABS] = {"llvm.fabs"},
    [TD_OP_CEIL] = {"llvm.ceil"},
    [TD_OP_FLOOR] = {"llvm.floor"},
    [TD_OP_ROUND_AWAY] = {"llvm.round"},
    [TD_OP_ROUND_EVEN] = {"llvm.roundeven"},
    [TD_OP_FMA] = {"llvm.fma"},
    [TD_OP_SQRT] = {"llvm.sqrt"},
    [TD_OP_POPCNT] = {NULL, "llvm.ctpop", "llvm.ctpop"},
};

static ll_value convert(ll_function *f, td_type to, td_type from, ll_value a) {
  if (kir_is_narrow_float(to) || kir_is_narrow_float(from)) return f->convert_narrow(f, to, from, a);
  LLVMTypeRef type = ll_type(f, to, ll_lanes(a));
  LLVMOpcode cast = LLVMGetCastOpcode(a, kind_of(from) == SIGNED, type, kind_of(to) == SIGNED);
  return LLVMBuildCast(f->builder, cast, a, type, "");
}

// ---- A CPU has no vector instruction that divides integers, so it divides floats ----

// The reciprocal is a little too small, and so is each estimate. The second leaves the quotient 1 short at most.
static ll_value divide_u64(ll_function *f, ll_value a, ll_value b) {
  LLVMBuilderRef builder = f->builder;
  ll_value divisor = convert(f, TD_F64, TD_U64, b), quotient = LLVMConstNull(LLVMTypeOf(a));
  ll_value reciprocal = LLVMBuildFDiv(builder, ll_real_like(f, divisor, 1 - 0x1p-50), divisor, "");
  for (int step = 0; step < 2; step++) {
    ll_value part = convert(f, TD_U64, TD_F64, LLVMBuildFMul(builder, convert(f, TD_F64, TD_U64, a), reciprocal, ""));
    quotient = LLVMBuildAdd(builder, quotient, part, "");
    a = LLVMBuildSub(builder, a, LLVMBuildMul(builder, part, b, ""), "");
  }
  return LLVMBuildAdd(builder, quotient, convert(f, TD_U64, TD_PRED, LLVMBuildICmp(builder, LLVMIntUGE, a, b, "")), "");
}

static ll_value divide_by_floats(ll_function *f, td_type type, ll_value a, ll_value b) {
  LLVMBuilderRef builder = f->builder;
  if (type == TD_U64) return divide_u64(f, a, b);
  if (type == TD_S64) {
    ll_value is_never_poison = LLVMConstNull(ll_type(f, TD_PRED, 1)), zero = LLVMConstNull(LLVMTypeOf(a));
    ll_value size =
        divide_u64(f, LL_CALL(f, "llvm.abs", a, is_never_poison), LL_CALL(f, "llvm.abs", b, is_never_poison));
    ll_value is_negative = LLVMBuildICmp(builder, LLVMIntSLT, LLVMBuildXor(builder, a, b, ""), zero, "");
    return LLVMBuildSelect(builder, is_negative, LLVMBuildNeg(builder, size, ""), size, "");
  }
  // With more digits than the integers have, no quotient rounds to the next whole number.
  td_type real = td_type_size(type) < 4 ? TD_F32 : TD_F64;
  return convert(f, type, real, LLVMBuildFDiv(builder, convert(f, real, type, a), convert(f, real, type, b), ""));
}

// LLVM multiplies by a constant's inverse, but only a lane at a time in 64 bits. Their conversions need AVX-512.
static bool divides_by_floats(const ll_function *f, td_type type, ll_value b) {
  if (f->target->kind != TD_TARGET_CPU || kind_of(type) == REAL || ll_lanes(b) < 4) return false;
  if (td_type_size(type) < 8 || !f->target->has_avx512) return td_type_size(type) < 8 && !LLVMIsConstant(b);
  ll_value first = LLVMIsConstant(b) ? LLVMGetAggregateElement(b, 0) : NULL;
  return !first || !LLVMIsAConstantInt(first) || __builtin_popcountll(LLVMConstIntGetZExtValue(first)) > 1;
}

// ---- Ops ----

ll_value ll_binary(ll_function *f, td_opcode opcode, td_type type, ll_value a, ll_value b) {
  if (kir_is_narrow_float(type)) return f->narrow_arithmetic(f, opcode, type, a, b);
  if (opcode == TD_OP_DIVIDE && type == TD_F32 && f->divide) return f->divide(f, a, b);
  if ((opcode == TD_OP_DIVIDE || opcode == TD_OP_REMAINDER) && divides_by_floats(f, type, b)) {
    ll_value quotient = divide_by_floats(f, type, a, b);
    return opcode == TD_OP_DIVIDE ? quotient
                                  : LLVMBuildSub(f->builder, a, LLVMBuildMul(f->builder, quotient, b, ""), "");
  }
  number_kind kind = kind_of(type);
  bool is_extreme = kind == REAL && (opcode == TD_OP_MAXIMUM || opcode == TD_OP_MINIMUM);
  if (is_extreme && f->extreme && !LLVMIsConstant(a) && !LLVMIsConstant(b)) return f->extreme(f, opcode, type, a, b);
  if (intrinsics[opcode][kind]) return LL_CALL(f, intrinsics[opcode][kind], a, b);
  ll_value result = LLVMBuildBinOp(f->builder, instructions[opcode][kind], a, b, "");
  bool may_fuse = kind == REAL && opcode != TD_OP_DIVIDE && LLVMIsAInstruction(result);
  if (may_fuse) LLVMSetFastMathFlags(result, LLVMFastMathAllowContract);
  return result;
}

static ll_value compare(ll_function *f, td_direction direction, td_type type, ll_value a, ll_value b) {
  static const LLVMRealPredicate real[] = {LLVMRealOEQ, LLVMRealUNE, LLVMRealOLT,
                                           LLVMRealOLE, LLVMRealOGT, LLVMRealOGE};
  static const LLVMIntPredicate integer[][6] = {
      [SIGNED] = {LLVMIntEQ, LLVMIntNE, LLVMIntSLT, LLVMIntSLE, LLVMIntSGT, LLVMIntSGE},
      [UNSIGNED] = {LLVMIntEQ, LLVMIntNE, LLVMIntULT, LLVMIntULE, LLVMIntUGT, LLVMIntUGE},
  };
  if (kind_of(type) == REAL) return LLVMBuildFCmp(f->builder, real[direction], a, b, "");
  return LLVMBuildICmp(f->builder, integer[kind_of(type)][direction], a, b, "");
}

static ll_value multiply_high(ll_function *f, td_type type, ll_value a, ll_value b) {
  int bits = td_type_of(type)->bits;
  LLVMTypeRef wide = ll_vector_of(LLVMIntTypeInContext(f->context, 2 * (unsigned)bits), ll_lanes(a));
  ll_value left = LLVMBuildIntCast2(f->builder, a, wide, kind_of(type) == SIGNED, "");
  ll_value product =
      LLVMBuildMul(f->builder, left, LLVMBuildIntCast2(f->builder, b, wide, kind_of(type) == SIGNED, ""), "");
  return LLVMBuildTrunc(f->builder, LLVMBuildLShr(f->builder, product, ll_integer_like(f, product, bits), ""),
                        LLVMTypeOf(a), "");
}

ll_value ll_apply(ll_function *f, const kir_node *node, ll_value *operands) {
  td_type type = node->operands[0]->type;
  ll_value a = operands[0], b = operands[1], is_never_poison = LLVMConstNull(ll_type(f, TD_PRED, 1));
  const char *intrinsic = intrinsics[node->opcode][kind_of(type)];
  if (intrinsic && node->count != 2) return ll_call_on(f, intrinsic, node->count, operands);
  bool is_fmod = node->opcode == TD_OP_REMAINDER && kind_of(type) == REAL;
  if (is_fmod || td_op_is(node->opcode, TD_IS_TRANSCENDENTAL)) return f->math(f, node->opcode, type, operands);
  switch (node->opcode) {
  case TD_OP_ABS: return LL_CALL(f, "llvm.abs", a, is_never_poison);
  case TD_OP_CLZ: return LL_CALL(f, "llvm.ctlz", a, is_never_poison);
  case TD_OP_NOT: return LLVMBuildNot(f->builder, a, "");
  case TD_OP_NEGATE: return (kind_of(type) == REAL ? LLVMBuildFNeg : LLVMBuildNeg)(f->builder, a, "");
  case TD_OP_MULHI: return multiply_high(f, type, a, b);
  case TD_OP_COMPARE: return compare(f, (td_direction)node->value, type, a, b);
  case TD_OP_SELECT: return LLVMBuildSelect(f->builder, a, b, operands[2], "");
  case TD_OP_CONVERT: return convert(f, node->type, type, a);
  case TD_OP_BITCAST_CONVERT: return LLVMBuildBitCast(f->builder, a, ll_type(f, node->type, ll_lanes(a)), "");
  default: return ll_binary(f, node->opcode, type, a, b);
  }
}

ll_value ll_fold_lanes(ll_function *f, const kir_accumulator *accumulator, ll_value value, int lanes) {
  for (int half = ll_lanes(value) / 2; half >= lanes; half /= 2) {
    ll_value low = ll_pick_lanes(f, value, half, 0, 1);
    value = ll_binary(f, accumulator->combiner, accumulator->term->type, low, ll_pick_lanes(f, value, half, half, 1));
  }
  return value;
}
