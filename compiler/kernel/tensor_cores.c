#include "compiler/kernel/tensor_cores.h"

#include "compiler/kernel/rewriter.h"

// A smaller product would fill too little of a block's tile.
enum { LEAST_RESULTS = 128, LEAST_STEPS = 8 };

// The tensor cores' types that hold every value of the factor.
static unsigned exact_types(const kir_node *factor) {
  if (factor->kind == KIR_CONSTANT) return factor->value ? 0 : TD_ALL_TENSOR_TYPES;
  if (kir_applies(factor, TD_OP_SELECT)) {
    for (size_t i = 1; i <= 2; i++) {
      if (factor->operands[i]->kind == KIR_CONSTANT && !factor->operands[i]->value)
        return exact_types(factor->operands[3 - i]);
    }
  }
  if (!kir_applies(factor, TD_OP_CONVERT)) return 0;
  td_type from = factor->operands[0]->type;
  if (factor->type == TD_S32) return from == TD_S8 ? TD_TENSOR_S8 : 0;
  if (factor->type != TD_F32) return 0;
  if (from == TD_F16) return TD_TENSOR_F16;
  if (from == TD_BF16) return TD_TENSOR_BF16;
  return td_type_size(from) == 1 && from != TD_F8E8M0FNU ? TD_TENSOR_F16 | TD_TENSOR_BF16 : 0;
}

td_type kir_tensor_core_type(const td_target *target, const kir_node *term) {
  if (target->kind != TD_TARGET_CUDA) return TD_INVALID_TYPE;
  if (kir_applies(term, TD_OP_DOT)) return (td_type)term->value;
  if (!kir_applies(term, TD_OP_MULTIPLY)) return TD_INVALID_TYPE;
  unsigned types = exact_types(term->operands[0]) & exact_types(term->operands[1]);
  types &= term->type == TD_F32 ? TD_TENSOR_F16 | TD_TENSOR_BF16 : term->type == TD_S32 ? TD_TENSOR_S8 : 0;
  if (kir_allows_tf32(term)) types |= TD_TENSOR_TF32;
  types &= target->tensor_core_types;
  if (types & TD_TENSOR_F16) return TD_F16;
  if (types & TD_TENSOR_BF16) return TD_BF16;
  return types & TD_TENSOR_TF32 ? TD_F32 : types ? TD_S8 : TD_INVALID_TYPE;
}

// ---- Chains ----

bool *kir_find_users(const kir_stage *stage, kir_kind kind) {
  bool *uses = TD_NEW(stage->arena, bool, stage->node_count);
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    uses[node->id] = node->kind == kind;
    for (size_t k = 0; k < node->count; k++) uses[node->id] |= uses[node->operands[k]->id];
  }
  return uses;
}

static bool list_scores(const td_target *target, const kir_stage *stage, const bool *uses_scores, kir_chain *chain) {
  int64_t bytes = 0;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *sum = stage->live.items[i];
    if (sum->kind != KIR_INNER_SUM) continue;
    const kir_node *term = sum->operands[0];
    td_type type = kir_tensor_core_type(target, term);
    if (type == TD_INVALID_TYPE || uses_scores[term->id] || chain->count == KIR_MOST_INNER_SUMS) return false;
    chain->scores[chain->count++] = (kir_score_product){sum, term->operands[0], term->operands[1], type};
    bytes += TD_ROUND_UP(stage->loops[sum->value].extent * (int64_t)td_type_size(type), KIR_DEPTH_BYTES);
  }
  return chain->count && bytes <= KIR_MOST_INNER_BYTES;
}

// Puts the factors in their places.
static bool fits_loops(kir_chain *chain, size_t row_loop, size_t step_loop) {
  uint64_t row = KIR_BIT(row_loop), step = KIR_BIT(step_loop);
  for (kir_score_product *p = chain->scores; p < chain->scores + chain->count; p++) {
    if (p->fixed->loops & step) *p = (kir_score_product){p->sum, p->moving, p->fixed, p->type};
    if ((p->fixed->loops & (row | step)) != row || (p->moving->loops & (row | step)) != step) return false;
  }
  chain->row_loop = row_loop;
  chain->step_loop = step_loop;
  return !chain->product.a || (chain->product.rows & row);
}

kir_chain kir_find_chain(const td_target *target, const kir_stage *stage) {
  kir_chain chain = {0}, best = {0};
  if (!kir_has_inner_sums(stage) || !kir_is_reorderable(stage) || stage->is_scan) return best;
  const bool *uses_scores = kir_find_users(stage, KIR_INNER_SUM);
  if (!list_scores(target, stage, uses_scores, &chain)) return best;
  kir_contraction c = kir_find_contraction(stage);
  if (c.a && uses_scores[c.b->id]) c = kir_swap_factors(c);
  const kir_node *term = stage->accumulators.items[0].term;
  if (c.a && !uses_scores[c.b->id] && term->type == TD_F32 && kir_tensor_core_type(target, term) != TD_INVALID_TYPE)
    chain.product = c;
  double most_points = 0;
  for (size_t row = 0; row < stage->loop_count && stage->loops[row].kind == KIR_PARALLEL; row++) {
    for (size_t step = stage->loop_count; step--;) {
      if (stage->loops[step].kind != KIR_REDUCTION) break;
      double points = kir_trip_count(stage, KIR_BIT(row) | KIR_BIT(step));
      if (points <= most_points || !fits_loops(&chain, row, step)) continue;
      most_points = points;
      best = chain;
    }
  }
  return best;
}

bool kir_uses_tensor_cores(const td_target *target, const kir_stage *stage) {
  if (kir_has_inner_sums(stage)) return kir_find_chain(target, stage).count != 0;
  kir_contraction c = kir_find_contraction(stage);
  return c.a && kir_tensor_core_type(target, stage->accumulators.items[0].term) != TD_INVALID_TYPE &&
         kir_trip_count(stage, c.rows | c.columns) >= LEAST_RESULTS && kir_trip_count(stage, c.summed) >= LEAST_STEPS;
}

// ---- Narrowing ----

static kir_node *narrow(td_type type, kir_node *factor) {
  if (factor->type == type) return factor;
  if (factor->kind == KIR_CONSTANT) return kir_integer(factor->stage, type, 0);
  kir_node *const *operands = factor->operands;
  if (kir_applies(factor, TD_OP_SELECT))
    return kir_select(operands[0], narrow(type, operands[1]), narrow(type, operands[2]));
  return operands[0]->type == type ? operands[0] : kir_convert(type, factor);
}

static kir_node *narrow_term(kir_rewriter *r, const td_target *target, const kir_node *term) {
  td_type type = kir_tensor_core_type(target, term);
  kir_node *factors[2];
  for (size_t i = 0; i < 2; i++) factors[i] = narrow(type, kir_translate(r, term->operands[i]));
  return kir_intern(r->to, (kir_node){KIR_APPLY, TD_OP_DOT, term->type, type, .count = 2, .operands = factors});
}

kir_stage *kir_narrow_factors(const td_target *target, const kir_stage *stage) {
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&r, 0, stage->loop_count);
  kir_chain chain = kir_find_chain(target, stage);
  for (size_t i = 0; i < chain.count; i++) {
    const kir_node *sum = chain.scores[i].sum;
    kir_node *counter = kir_inner_counter(r.to, stage->loops[sum->value].extent);
    r.done[sum->id] = kir_inner_sum(counter, narrow_term(&r, target, sum->operands[0]));
  }
  if (chain.count && !chain.product.a) return kir_finish_rewrite(&r);
  kir_accumulator sum = stage->accumulators.items[0];
  kir_add_accumulator(r.to,
                      (kir_accumulator){TD_OP_ADD, kir_translate(&r, sum.start), narrow_term(&r, target, sum.term)});
  kir_translate_stores(&r);
  kir_finish(r.to);
  return r.to;
}
