// Hash-consing, on which both indices and values rest.
#include "compiler/kernel/ir.h"

static uint64_t loops_of(const kir_stage *stage, const kir_node *node) {
  uint64_t loops = node->loops;
  if (node->kind == KIR_LOOP) loops |= KIR_BIT(node->value);
  if (node->kind == KIR_ACCUMULATOR) loops |= KIR_EACH_TIME;
  if (node->kind == KIR_REDUCED) loops |= KIR_AFTER_REDUCTION;
  if (node->kind == KIR_ACCUMULATOR || node->kind == KIR_REDUCED) {
    for (size_t i = 0; i < stage->loop_count; i++)
      loops |= stage->loops[i].kind != KIR_REDUCTION || stage->is_scan ? KIR_BIT(i) : 0;
  }
  for (size_t i = 0; i < node->count; i++) loops |= node->operands[i]->loops;
  return node->kind == KIR_INNER_SUM ? loops & ~KIR_BIT(node->value) : loops;
}

kir_node *kir_intern(kir_stage *stage, kir_node fields) {
  enum { FIXED = 3, ROOM = 32 };
  int64_t room[ROOM];
  int64_t *key = FIXED + 2 * fields.count <= ROOM ? room : TD_NEW(stage->arena, int64_t, FIXED + 2 * fields.count);
  key[0] = (int64_t)((fields.loops & KIR_EACH_TIME) | fields.kind << 24 | fields.opcode << 8 | fields.type);
  key[1] = fields.value;
  key[2] = (intptr_t)fields.buffer;
  size_t length = FIXED;
  for (size_t i = 0; i < fields.count; i++) {
    key[length++] = (int64_t)fields.operands[i]->id;
    if (fields.factors) key[length++] = fields.factors[i];
  }
  void **slot = td_map_slot(stage->arena, &stage->unique, key, length * sizeof *key);
  if (*slot) return *slot;
  fields.operands = TD_COPY(stage->arena, kir_node *, fields.operands, fields.count);
  if (fields.factors) fields.factors = TD_COPY(stage->arena, int64_t, fields.factors, fields.count);
  fields.stage = stage;
  fields.id = stage->node_count++;
  fields.loops = loops_of(stage, &fields);
  for (size_t i = 0; i < fields.count; i++) fields.depth = TD_MAX(fields.depth, fields.operands[i]->depth + 1);
  stage->is_too_large |= fields.depth > KIR_MAX_DEPTH;
  return *slot = TD_COPY(stage->arena, kir_node, &fields, 1);
}

kir_node *kir_integer(kir_stage *stage, td_type type, int64_t value) {
  uint64_t bits = (uint64_t)value & (UINT64_MAX >> (64 - td_type_of(type)->bits));
  return kir_intern(stage, (kir_node){KIR_CONSTANT, .type = type, .value = (int64_t)bits});
}
