#include "compiler/kernel/rewriter.h"

kir_rewriter kir_begin_rewrite(const kir_stage *from, kir_stage *to) {
  kir_rewriter r = {from, to ? to : kir_stage_new(from->arena),
                    .done = TD_NEW(from->arena, kir_node *, from->node_count)};
  r.first_accumulator = (int64_t)r.to->accumulators.count;
  r.to->is_ordered |= from->is_ordered;
  r.to->is_scan |= from->is_scan;
  r.to->is_too_large |= from->is_too_large;
  return r;
}

void kir_keep_loops(kir_rewriter *r, size_t first, size_t end) {
  for (size_t i = first; i < end; i++)
    r->counters[i] = kir_add_loop(r->to, r->from->loops[i].kind, r->from->loops[i].extent);
}

static kir_node *translate_place(kir_rewriter *r, kir_buffer **buffer, td_type type, const kir_node *index) {
  kir_node *place = kir_translate(r, index);
  if (!r->part || !(*buffer)->slab) return place;
  *buffer = (*buffer)->slab;
  return kir_scale_add(r->part, -kir_element_count(*buffer, type), place);
}

static kir_node *translate_apply(kir_rewriter *r, const kir_node *node) {
  kir_node *operands[3] = {0};
  for (size_t i = 0; i < node->count; i++) operands[i] = kir_translate(r, node->operands[i]);
  if (node->opcode == TD_OP_SELECT) return kir_select(operands[0], operands[1], operands[2]);
  if (node->opcode == TD_OP_AND) return kir_and(operands[0], operands[1]);
  return kir_intern(
      r->to, (kir_node){node->kind, node->opcode, node->type, node->value, .count = node->count, .operands = operands});
}

static kir_node *translate_counter(kir_rewriter *r, int64_t loop) {
  return loop < KIR_FIRST_INNER_LOOP ? r->counters[loop] : kir_inner_counter(r->to, r->from->loops[loop].extent);
}

static kir_node *translate_once(kir_rewriter *r, const kir_node *node) {
  switch (node->kind) {
  case KIR_AFFINE: {
    kir_node *sum = kir_index(r->to, node->value);
    for (size_t i = 0; i < node->count; i++)
      sum = kir_scale_add(kir_translate(r, node->operands[i]), node->factors[i], sum);
    return sum;
  }
  case KIR_LOOP: return translate_counter(r, node->value);
  case KIR_INNER_SUM: return kir_inner_sum(translate_counter(r, node->value), kir_translate(r, node->operands[0]));
  case KIR_QUOTIENT: return kir_quotient(kir_translate(r, node->operands[0]), node->value);
  case KIR_MODULUS: return kir_modulus(kir_translate(r, node->operands[0]), node->value);
  case KIR_CLAMP: return kir_clamp(kir_translate(r, node->operands[0]), node->value);
  case KIR_IN_RANGE: return kir_in_range(kir_translate(r, node->operands[0]), node->value);
  case KIR_LOAD: {
    kir_buffer *buffer = node->buffer;
    kir_node *index = translate_place(r, &buffer, node->type, node->operands[0]);
    bool is_reload = (node->loops & KIR_EACH_TIME) != 0;
    return is_reload ? kir_reload(buffer, node->type, index) : kir_load(buffer, node->type, index);
  }
  case KIR_APPLY: return translate_apply(r, node);
  case KIR_CONSTANT: return kir_integer(r->to, node->type, node->value);
  default:
    return kir_intern(r->to, (kir_node){node->kind, .type = node->type, .value = r->first_accumulator + node->value});
  }
}

kir_node *kir_translate(kir_rewriter *r, const kir_node *node) {
  if (!node) return NULL;
  if (!r->done[node->id]) r->done[node->id] = translate_once(r, node);
  return r->done[node->id];
}

void kir_translate_accumulators(kir_rewriter *r) {
  for (size_t i = 0; i < r->from->accumulators.count; i++) {
    kir_accumulator accumulator = r->from->accumulators.items[i];
    accumulator.start = kir_translate(r, accumulator.start);
    accumulator.term = kir_translate(r, accumulator.term);
    kir_add_accumulator(r->to, accumulator);
  }
}

void kir_translate_stores(kir_rewriter *r) {
  for (size_t i = 0; i < r->from->stores.count; i++) {
    kir_store store = r->from->stores.items[i];
    kir_node *index = translate_place(r, &store.buffer, store.value->type, store.index);
    kir_node *value = kir_translate(r, store.value);
    kir_node *guard = kir_translate(r, store.guard);
    if (r->exists) guard = guard ? kir_and(guard, r->exists) : r->exists;
    kir_add_store(r->to, store.buffer, index, value, guard);
  }
}

kir_stage *kir_finish_rewrite(kir_rewriter *r) {
  kir_translate_accumulators(r);
  kir_translate_stores(r);
  r->to->follows = kir_translate(r, r->from->follows);
  r->to->leap = kir_translate(r, r->from->leap);
  if (r->from->sort) {
    kir_sort *sort = r->to->sort = TD_COPY(r->to->arena, kir_sort, r->from->sort, 1);
    sort->before = kir_translate(r, sort->before);
    sort->row = kir_translate(r, sort->row);
    sort->key = kir_translate(r, sort->key);
  }
  kir_finish(r->to);
  return r->to;
}
