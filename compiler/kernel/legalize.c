#include "compiler/kernel/legalize.h"

#include "compiler/kernel/analysis.h"
#include "compiler/kernel/narrow_float.h"
#include "compiler/kernel/rewriter.h"
#include "compiler/kernel/tensor_cores.h"

// The code of an f16 with the value of a float of 8 bits, if that takes one instruction. Otherwise NULL.
static kir_node *widen_to_f16(td_type from, kir_node *code, const td_target *target) {
  if (target->kind != TD_TARGET_CUDA) return NULL;
  if (from == TD_F8E5M2) return kir_shift_left(kir_convert(TD_U16, code), 8);
  if (from != TD_F8E4M3FN || target->compute_capability < 89 || !target->has_half_arithmetic) return NULL;
  return kir_bitcast(TD_U16, kir_convert(TD_F16, kir_bitcast(from, code)));
}

static kir_node *legalize_widening(td_type from, kir_node *code, const td_target *target) {
  kir_node *half = widen_to_f16(from, code, target);
  if (half) return legalize_widening(TD_F16, half, target);
  bool is_native = from == TD_F16 ? target->converts_f16 : from == TD_BF16 && target->has_half_arithmetic;
  return is_native ? kir_convert(TD_F32, kir_bitcast(from, code)) : kir_decode_narrow_float(from, code);
}

// Whether an f32 is a value of the narrow type, by being widened from it or by being such a constant.
static bool is_widened(td_type type, const kir_node *wide) {
  if (wide->kind != KIR_CONSTANT) return kir_applies(wide, TD_OP_CONVERT) && wide->operands[0]->type == type;
  uint64_t code = td_float_encode(type, td_float_decode(TD_F32, (uint64_t)wide->value));
  return td_float_encode(TD_F32, td_float_decode(type, code)) == (uint64_t)wide->value;
}

// The value of the narrow type that an f32 is, or NULL if it may be none.
static kir_node *narrow_operand(kir_rewriter *r, td_type type, const kir_node *wide) {
  if (!is_widened(type, wide)) return NULL;
  return wide->kind == KIR_CONSTANT ? kir_real(r->to, type, td_float_decode(TD_F32, (uint64_t)wide->value))
                                    : kir_bitcast(type, kir_translate(r, wide->operands[0]));
}

// Whether the op only picks one of such values, or changes its sign.
static bool needs_no_rounding(td_type type, const kir_node *wide) {
  if (wide->type != TD_F32 || (type != TD_F16 && type != TD_BF16)) return false;
  bool is_unary = kir_applies(wide, TD_OP_ABS) || kir_applies(wide, TD_OP_NEGATE);
  bool is_binary = kir_applies(wide, TD_OP_MAXIMUM) || kir_applies(wide, TD_OP_MINIMUM);
  return (is_unary || is_binary) && is_widened(type, wide->operands[0]) && is_widened(type, wide->operands[is_binary]);
}

// A quotient of halves by way of the divisor's reciprocal, which many elements share. Once it is rounded to `type`, it
// has the bits of the true quotient, for every pair.
static kir_node *divide_by_reciprocal(td_type type, kir_node *a, kir_node *b) {
  kir_node *one = kir_like(b, 1);
  if (type == TD_F16) {
    kir_node *reciprocal = kir_div(one, b), *guess = kir_mul(a, reciprocal), *rest = kir_fma(kir_negate(b), guess, a);
    return kir_select(kir_is(kir_abs(rest), TD_DIR_GT, 0), kir_fma(rest, reciprocal, guess), guess);
  }
  kir_node *scale = kir_select(kir_is(kir_abs(b), TD_DIR_GT, 0x1p100), kir_like(b, 0x1p-32), one);
  scale = kir_select(kir_is(kir_abs(b), TD_DIR_LT, 0x1p-100), kir_like(b, 0x1p32), scale);
  return kir_mul(kir_mul(a, scale), kir_div(one, kir_mul(b, scale)));
}

// An f32 has over twice the digits of these types, so rounding to it first changes nothing. NULL for other ops.
static kir_node *compute_in_halves(kir_rewriter *r, td_type type, const kir_node *wide) {
  td_opcode opcode = wide->opcode;
  bool has_instruction = opcode == TD_OP_ADD || opcode == TD_OP_SUBTRACT || opcode == TD_OP_MULTIPLY ||
                         opcode == TD_OP_MAXIMUM || opcode == TD_OP_MINIMUM;
  if (wide->kind != KIR_APPLY || !(has_instruction || opcode == TD_OP_DIVIDE)) return NULL;
  const kir_node *left = wide->operands[0], *right = wide->operands[1];
  kir_node *a = narrow_operand(r, type, left), *b = narrow_operand(r, type, right);
  if (!a || !b || (!has_instruction && right->loops == wide->loops)) return NULL;
  if (has_instruction) return kir_bitcast(TD_U16, kir_binary(opcode, a, b));
  return kir_bitcast(TD_U16,
                     kir_convert(type, divide_by_reciprocal(type, kir_translate(r, left), kir_translate(r, right))));
}

// A CPU's arithmetic gives the NaN of an operand, or one with no low bits. Rounding then leaves it as it is.
// The same must hold for whatever needs_no_rounding lets through.
static bool has_only_bf16_nans(const kir_node *wide) {
  bool is_arithmetic = kir_applies(wide, TD_OP_ADD) || kir_applies(wide, TD_OP_SUBTRACT) ||
                       kir_applies(wide, TD_OP_MULTIPLY) || kir_applies(wide, TD_OP_DIVIDE);
  return is_arithmetic && is_widened(TD_BF16, wide->operands[0]) && is_widened(TD_BF16, wide->operands[1]);
}

static kir_node *legalize_rounding(kir_rewriter *r, td_type to, const kir_node *wide, const td_target *target) {
  if (wide->type != TD_F32 || (to != TD_F16 && to != TD_BF16))
    return kir_encode_narrow_float(to, kir_translate(r, wide));
  kir_node *code = target->has_half_arithmetic ? compute_in_halves(r, to, wide) : NULL;
  if (to == TD_F16 && kir_applies(wide, TD_OP_CONVERT))
    code = widen_to_f16(wide->operands[0]->type, kir_translate(r, wide->operands[0]), target);
  if (code) return code;
  if (to == TD_BF16 && target->kind == TD_TARGET_CPU && needs_no_rounding(to, wide))
    return kir_convert(TD_U16, kir_shift_right(kir_bitcast(TD_U32, kir_translate(r, wide)), 16));
  if (to == TD_BF16 && target->kind == TD_TARGET_CPU && !target->rounds_to_bf16 && has_only_bf16_nans(wide))
    return kir_convert(TD_U16, kir_round_off(kir_bitcast(TD_U32, kir_translate(r, wide)), 16));
  bool is_native = to == TD_F16 ? target->converts_f16 : target->rounds_to_bf16;
  kir_node *value = kir_translate(r, wide);
  return is_native ? kir_bitcast(TD_U16, kir_convert(to, value)) : kir_encode_narrow_float(to, value);
}

// A GPU converts integers at an eighth of the rate at which it adds.
static bool is_slow_conversion(const kir_node *node, const td_target *target) {
  return target->kind == TD_TARGET_CUDA && kir_applies(node, TD_OP_CONVERT) && node->type == TD_F32 &&
         (node->operands[0]->type == TD_S8 || node->operands[0]->type == TD_U8);
}

// The integer's bits become the last digits of 2^23.
static kir_node *convert_byte(kir_node *byte) {
  bool is_nibble = kir_applies(byte, TD_OP_CONVERT) && td_type_is_packed(byte->operands[0]->type);
  unsigned count = is_nibble ? 16 : 256, bias = byte->type == TD_S8 ? count / 2 : 0;
  kir_node *word = kir_convert(TD_U32, kir_bitcast(TD_U8, byte));
  word = kir_binary(TD_OP_XOR, kir_and(word, kir_bits_like(word, count - 1)), kir_bits_like(word, 0x4B000000 + bias));
  return kir_sub(kir_bitcast(TD_F32, word), kir_real(byte->stage, TD_F32, 0x1p23 + bias));
}

static bool is_illegal(const kir_node *node, const td_target *target) {
  return kir_is_narrow_float(node->type) || (node->count && kir_is_narrow_float(node->operands[0]->type)) ||
         is_slow_conversion(node, target);
}

static kir_node *legalize_node(kir_rewriter *r, const kir_node *node, const td_target *target) {
  kir_node legal = *node;
  if (kir_is_narrow_float(node->type)) legal.type = kir_word_type(node->type);
  if (node->kind != KIR_APPLY || node->opcode == TD_OP_SELECT || node->opcode == TD_OP_DOT)
    return kir_translate(r, &legal);
  const kir_node *operand = node->operands[0];
  if (node->opcode != TD_OP_CONVERT) return kir_bitcast(legal.type, kir_translate(r, operand));
  if (is_slow_conversion(node, target)) return convert_byte(kir_translate(r, operand));
  if (kir_is_narrow_float(operand->type)) return legalize_widening(operand->type, kir_translate(r, operand), target);
  return legalize_rounding(r, node->type, operand, target);
}

// If the node widens an f16 or a bf16 that was made from a byte, the f32 before that rounding. Otherwise NULL.
static const kir_node *unrounded_byte(const kir_node *node) {
  const kir_node *chain[4] = {node};
  for (size_t i = 0; i < 3; i++) {
    if (!kir_applies(chain[i], TD_OP_CONVERT)) return NULL;
    chain[i + 1] = chain[i]->operands[0];
  }
  bool is_exact =
      (chain[1]->type == TD_BF16 || chain[1]->type == TD_F16) && (chain[3]->type == TD_S8 || chain[3]->type == TD_U8);
  return is_exact && chain[2]->type == node->type ? chain[2] : NULL;
}

static bool is_rounded(const kir_node *narrow) {
  return kir_applies(narrow, TD_OP_CONVERT) && narrow->operands[0]->type == TD_F32;
}

static kir_node *widen(kir_rewriter *r, const kir_node *narrow, const td_target *target) {
  if (narrow->kind == KIR_CONSTANT) return kir_convert(TD_F32, kir_integer(r->to, narrow->type, narrow->value));
  if (is_rounded(narrow) && needs_no_rounding(narrow->type, narrow->operands[0]))
    return kir_translate(r, narrow->operands[0]);
  return legalize_widening(narrow->type, kir_translate(r, narrow), target);
}

// If the node widens a narrow float, and has a shorter way to the same value, that way. Otherwise NULL.
static kir_node *skip_narrowing(kir_rewriter *r, const kir_node *node, const td_target *target) {
  if (unrounded_byte(node)) return kir_translate(r, unrounded_byte(node));
  if (!kir_applies(node, TD_OP_CONVERT) || !kir_is_narrow_float(node->operands[0]->type)) return NULL;
  const kir_node *narrow = node->operands[0];
  if (!kir_applies(narrow, TD_OP_SELECT) || !(is_rounded(narrow->operands[1]) || is_rounded(narrow->operands[2])))
    return widen(r, narrow, target);
  kir_node *chosen = widen(r, narrow->operands[1], target);
  return kir_select(kir_translate(r, narrow->operands[0]), chosen, widen(r, narrow->operands[2], target));
}

kir_stage *kir_legalize(kir_stage *stage, const td_target *target) {
  if (kir_uses_tensor_cores(target, stage)) stage = kir_narrow_factors(target, stage);
  size_t first = 0;
  while (first < stage->live.count && !is_illegal(stage->live.items[first], target)) first++;
  if (first == stage->live.count) return stage;
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&r, 0, stage->loop_count);
  // Matrix instructions need the halves.
  bool skips_halves = target->kind == TD_TARGET_CPU && !kir_is_matrix_product(stage);
  for (size_t i = first; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (!is_illegal(node, target)) continue;
    kir_node *shorter = skips_halves ? skip_narrowing(&r, node, target) : NULL;
    r.done[node->id] = shorter ? shorter : legalize_node(&r, node, target);
  }
  return kir_finish_rewrite(&r);
}
