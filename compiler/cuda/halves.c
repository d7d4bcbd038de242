// As assembly, since LLVM would fuse ops on f16 that must be rounded in between.
#include "compiler/cuda/halves.h"

#include "compiler/cuda/block.h"

static ll_value instruction(ll_function *f, td_type result, const char *text, size_t count, ll_value *operands) {
  return gpu_assembly(f, GPU_PURE, ll_type(f, result, 1), text, count, operands);
}

static ll_value lane_of(ll_function *f, ll_value vector, int lane) {
  return ll_pick_lanes(f, vector, 1, lane, 1);
}

// Lanes 2 * pair and the next, as one integer.
static ll_value pair_of(ll_function *f, ll_value vector, td_type word, int pair) {
  return lane_of(f, LLVMBuildBitCast(f->builder, vector, ll_type(f, word, ll_lanes(vector) / 2), ""), pair);
}

static ll_value round_to_halves(ll_function *f, td_type to, ll_value value) {
  int lanes = ll_lanes(value);
  if (lanes == 1)
    return instruction(f, to, td_arena_printf(f->arena, "cvt.rn.%s.f32 $0, $1;", td_type_name(to)), 1, &value);
  const char *text = td_arena_printf(f->arena, "cvt.rn.%sx2.f32 $0, $2, $1;", td_type_name(to));
  ll_value *parts = TD_NEW(f->arena, ll_value, (size_t)lanes);
  bool packs = f->target->has_half_arithmetic;
  for (int i = 0; i < lanes; i += 1 + packs) {
    parts[i >> packs] =
        packs ? instruction(f, TD_U32, text, 2, (ll_value[]){lane_of(f, value, i), lane_of(f, value, i + 1)})
              : round_to_halves(f, to, lane_of(f, value, i));
  }
  return LLVMBuildBitCast(f->builder, gpu_gather(f, parts, lanes >> packs), ll_type(f, to, lanes), "");
}

static ll_value widen_bf16(ll_function *f, ll_value codes, int lane) {
  LLVMBuilderRef b = f->builder;
  ll_value word =
      ll_lanes(codes) > 1 ? pair_of(f, codes, TD_U32, lane / 2) : LLVMBuildZExt(b, codes, ll_type(f, TD_U32, 1), "");
  word = lane % 2 ? LLVMBuildAnd(b, word, ll_integer_like(f, word, -0x10000), "")
                  : LLVMBuildShl(b, word, ll_integer_like(f, word, 16), "");
  return LLVMBuildBitCast(b, word, ll_type(f, TD_F32, 1), "");
}

static ll_value widen_e4m3(ll_function *f, ll_value codes) {
  int lanes = ll_lanes(codes), pairs = (lanes + 1) / 2;
  ll_value *words = TD_NEW(f->arena, ll_value, (size_t)pairs);
  for (int i = 0; i < pairs; i++) {
    ll_value pair = pair_of(f, ll_splat(f, codes, 2 * pairs), TD_U16, i);
    words[i] = instruction(f, TD_U32, "cvt.rn.f16x2.e4m3x2 $0, $1;", 1, &pair);
  }
  return ll_pick_lanes(f, LLVMBuildBitCast(f->builder, gpu_gather(f, words, pairs), ll_type(f, TD_F16, 2 * pairs), ""),
                       lanes, 0, 1);
}

ll_value gpu_convert_narrow(ll_function *f, td_type to, td_type from, ll_value value) {
  if (from == TD_F8E4M3FN) return widen_e4m3(f, value);
  if (from == TD_F32) return round_to_halves(f, to, value);
  if (from == TD_F16) return gpu_convert_lanes(f, TD_F32, "cvt.f32.f16 $0, $1;", value);
  int lanes = ll_lanes(value);
  ll_value *parts = TD_NEW(f->arena, ll_value, (size_t)lanes);
  for (int i = 0; i < lanes; i++) parts[i] = widen_bf16(f, value, i);
  return gpu_gather(f, parts, lanes);
}

// Before sm_90, bf16 has only the fused form of sums and products.
ll_value gpu_narrow_arithmetic(ll_function *f, td_opcode opcode, td_type type, ll_value a, ll_value b) {
  int lanes = ll_lanes(a), count = (lanes + 1) / 2;
  double number = opcode == TD_OP_ADD ? 1 : opcode == TD_OP_SUBTRACT ? -1 : -0.0;
  ll_value constant = ll_integer_like(f, a, (int64_t)td_float_encode(type, number));
  ll_value operands[] = {b, opcode == TD_OP_MULTIPLY ? a : constant, opcode == TD_OP_MULTIPLY ? constant : a};
  const char *name = td_arena_printf(f->arena, "%s%s", td_type_name(type), lanes > 1 ? "x2" : "");
  const char *text = opcode == TD_OP_MAXIMUM   ? td_arena_printf(f->arena, "max.NaN.%s $0, $1, $3;", name)
                     : opcode == TD_OP_MINIMUM ? td_arena_printf(f->arena, "min.NaN.%s $0, $1, $3;", name)
                                               : td_arena_printf(f->arena, "fma.rn.%s $0, $1, $2, $3;", name);
  if (lanes == 1) return instruction(f, type, text, 3, operands);
  ll_value *words = TD_NEW(f->arena, ll_value, (size_t)count);
  for (int i = 0; i < count; i++) {
    ll_value pairs[3];
    for (int k = 0; k < 3; k++) pairs[k] = pair_of(f, operands[k], TD_U32, i);
    words[i] = instruction(f, TD_U32, text, 3, pairs);
  }
  return LLVMBuildBitCast(f->builder, gpu_gather(f, words, count), LLVMTypeOf(a), "");
}
