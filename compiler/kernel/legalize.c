#include "compiler/kernel/legalize.h"

#include "compiler/kernel/narrow_float.h"
#include "compiler/kernel/rewriter.h"

static kir_node *legalize_conversion(const kir_node *node, kir_node *operand, const td_target *target) {
  td_type from = node->operands[0]->type, to = node->type;
  if (kir_is_narrow_float(from)) {
    bool is_native = from == TD_F16 && target->converts_f16;
    return is_native ? kir_convert(TD_F32, kir_bitcast(from, operand)) : kir_decode_narrow_float(from, operand);
  }
  bool is_native = from == TD_F32 && (to == TD_F16 ? target->converts_f16 : to == TD_BF16 && target->rounds_to_bf16);
  return is_native ? kir_bitcast(kir_word_type(to), kir_convert(to, operand)) : kir_encode_narrow_float(to, operand);
}

static bool is_narrow(const kir_node *node) {
  return kir_is_narrow_float(node->type) || (node->count && kir_is_narrow_float(node->operands[0]->type));
}

static kir_node *legalize_node(kir_rewriter *r, const kir_node *node, const td_target *target) {
  kir_node legal = *node;
  if (kir_is_narrow_float(node->type)) legal.type = kir_word_type(node->type);
  if (node->kind != KIR_APPLY || node->opcode == TD_OP_SELECT) return kir_translate(r, &legal);
  kir_node *operand = kir_translate(r, node->operands[0]);
  return node->opcode == TD_OP_CONVERT ? legalize_conversion(node, operand, target) : kir_bitcast(legal.type, operand);
}

kir_stage *kir_legalize(kir_stage *stage, const td_target *target) {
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
