#include "compiler/kernel/legalize.h"

#include "compiler/kernel/narrow_float.h"
#include "compiler/kernel/rewriter.h"
#include "compiler/kernel/tensor_cores.h"

// The code of an f16 with the value of a float of 8 bits, if that takes one instruction. Otherwise NULL.
static kir_node *widen_to_f16(td_type from, kir_node *code, const td_target *target) {
  if (target->kind != TD_TARGET_CUDA) return NULL;
  if (from == TD_F8E5M2) return kir_shift_left(kir_convert(TD_U16, code), 8);
  if (from != TD_F8E4M3FN || target->compute_capability < 89) return NULL;
  return kir_bitcast(TD_U16, kir_convert(TD_F16, kir_bitcast(from, code)));
}

static kir_node *legalize_widening(td_type from, kir_node *code, const td_target *target) {
  kir_node *half = widen_to_f16(from, code, target);
  if (half) return legalize_widening(TD_F16, half, target);
  bool is_native = from == TD_F16 ? target->converts_f16 : from == TD_BF16 && target->has_half_arithmetic;
  return is_native ? kir_convert(TD_F32, kir_bitcast(from, code)) : kir_decode_narrow_float(from, code);
}

// The value of the narrow type that an f32 is, or NULL if it may be none.
static kir_node *narrow_operand(kir_rewriter *r, td_type type, const kir_node *wide) {
  if (kir_applies(wide, TD_OP_CONVERT) && wide->operands[0]->type == type)
    return kir_bitcast(type, kir_translate(r, wide->operands[0]));
  if (wide->kind != KIR_CONSTANT) return NULL;
  kir_node *constant = kir_real(r->to, type, td_float_decode(TD_F32, (uint64_t)wide->value));
  return kir_convert(TD_F32, constant)->value == wide->value ? constant : NULL;
}

// An f32 has over twice the digits of these types, so rounding to it first changes nothing. NULL for other ops.
static kir_node *compute_in_halves(kir_rewriter *r, td_type type, const kir_node *wide) {
  td_opcode opcode = wide->opcode;
  bool has_instruction = opcode == TD_OP_ADD || opcode == TD_OP_SUBTRACT || opcode == TD_OP_MULTIPLY ||
                         opcode == TD_OP_MAXIMUM || opcode == TD_OP_MINIMUM;
  if (wide->kind != KIR_APPLY || !has_instruction) return NULL;
  kir_node *a = narrow_operand(r, type, wide->operands[0]), *b = narrow_operand(r, type, wide->operands[1]);
  return a && b ? kir_bitcast(TD_U16, kir_binary(opcode, a, b)) : NULL;
}

static kir_node *legalize_rounding(kir_rewriter *r, td_type to, const kir_node *wide, const td_target *target) {
  if (wide->type != TD_F32 || (to != TD_F16 && to != TD_BF16))
    return kir_encode_narrow_float(to, kir_translate(r, wide));
  kir_node *code = target->has_half_arithmetic ? compute_in_halves(r, to, wide) : NULL;
  if (to == TD_F16 && kir_applies(wide, TD_OP_CONVERT))
    code = widen_to_f16(wide->operands[0]->type, kir_translate(r, wide->operands[0]), target);
  if (code) return code;
  bool is_native = to == TD_F16 ? target->converts_f16 : target->rounds_to_bf16;
  kir_node *value = kir_translate(r, wide);
  return is_native ? kir_bitcast(TD_U16, kir_convert(to, value)) : kir_encode_narrow_float(to, value);
}

static bool is_narrow(const kir_node *node) {
  return kir_is_narrow_float(node->type) || (node->count && kir_is_narrow_float(node->operands[0]->type));
}

static kir_node *legalize_node(kir_rewriter *r, const kir_node *node, const td_target *target) {
  kir_node legal = *node;
  if (kir_is_narrow_float(node->type)) legal.type = kir_word_type(node->type);
  if (node->kind != KIR_APPLY || node->opcode == TD_OP_SELECT || node->opcode == TD_OP_DOT)
    return kir_translate(r, &legal);
  const kir_node *operand = node->operands[0];
  if (node->opcode != TD_OP_CONVERT) return kir_bitcast(legal.type, kir_translate(r, operand));
  if (kir_is_narrow_float(operand->type)) return legalize_widening(operand->type, kir_translate(r, operand), target);
  return legalize_rounding(r, node->type, operand, target);
}

kir_stage *kir_legalize(kir_stage *stage, const td_target *target) {
  if (kir_uses_tensor_cores(target, stage)) stage = kir_narrow_factors(target, stage);
  size_t first = 0;
  while (first < stage->live.count && !is_narrow(stage->live.items[first])) first++;
  if (first == stage->live.count) return stage;
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&r, 0, stage->loop_count);
  for (size_t i = first; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (is_narrow(node)) r.done[node->id] = legalize_node(&r, node, target);
  }
  return kir_finish_rewrite(&r);
}
