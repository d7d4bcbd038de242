#include "compiler/cpu/product_words.h"

#include "compiler/kernel/analysis.h"
#include "compiler/kernel/rewriter.h"

// Below this many multiplications the time goes elsewhere.
static const double least_work = 1 << 16;

// The bf16 code or the narrow integer that a factor was widened from, or NULL.
static const kir_node *narrow_source(const kir_node *factor) {
  if (factor->type == TD_F32) {
    if (!kir_applies(factor, TD_OP_BITCAST_CONVERT) || !kir_applies(factor->operands[0], TD_OP_SHIFT_LEFT)) return NULL;
    const kir_node *count = factor->operands[0]->operands[1], *word = factor->operands[0]->operands[0];
    bool is_code = count->kind == KIR_CONSTANT && count->value == 16 && kir_applies(word, TD_OP_CONVERT);
    return is_code && word->operands[0]->type == TD_U16 ? word->operands[0] : NULL;
  }
  if (!kir_applies(factor, TD_OP_CONVERT)) return NULL;
  td_type from = factor->operands[0]->type;
  return from == TD_S8 || from == TD_U8 || from == TD_S16 ? factor->operands[0] : NULL;
}

enum { MOST_STEPS = 4, LEAST_UNEVEN_STEPS = 48 };

// All as one unsigned integer, if they are neighbours in memory. Else NULL.
static kir_node *load_together(kir_node *const *parts, int count) {
  for (int i = 0; i < count; i++) {
    if (parts[i]->kind != KIR_LOAD || parts[i]->count > 1) return NULL;
    if (parts[i]->operands[0] != kir_scale_offset(parts[0]->operands[0], 1, i)) return NULL;
  }
  kir_node *index = parts[0]->operands[0];
  td_type whole = td_type_with(TD_CLASS_UNSIGNED, count * td_type_of(parts[0]->type)->bits);
  return kir_modulus(index, count)->max ? NULL : kir_load(parts[0]->buffer, whole, kir_quotient(index, count));
}

static kir_node *make_word(kir_rewriter *steps, int count, const kir_node *narrow) {
  kir_node *parts[MOST_STEPS];
  for (int i = 0; i < count; i++) {
    parts[i] = kir_translate(&steps[i], narrow);
    size_t last = steps->from->loop_count - 1;
    parts[i] = kir_select(kir_in_range(steps[i].counters[last], steps->from->loops[last].extent), parts[i],
                          kir_like(parts[i], 0));
  }
  kir_node *together = load_together(parts, count), *word = NULL;
  if (together && together->type == TD_U32) return together;
  for (int i = 0; i < count; i++) {
    kir_node *part = together ? kir_convert(narrow->type, kir_shift_right(together, 8 * i)) : parts[i];
    part = kir_shift_left(kir_convert(TD_U32, kir_convert(count == 2 ? TD_U16 : TD_U8, part)), 32 / count * i);
    word = word ? kir_or(word, part) : part;
  }
  return word;
}

const kir_stage *cpu_gather_steps(const td_target *target, const kir_stage *stage) {
  kir_accumulator sum = stage->accumulators.items[0];
  td_type type = sum.term->type;
  size_t last = stage->loop_count - 1;
  bool has_instruction = type == TD_F32 ? target->has_bf16_dot : target->is_x86 && td_type_size(type) == 4;
  const kir_node *a = narrow_source(sum.term->operands[0]), *b = narrow_source(sum.term->operands[1]);
  int64_t extent = stage->loops[last].extent;
  if (!has_instruction || !a || !b || extent < (extent % 2 ? LEAST_UNEVEN_STEPS : 8) ||
      kir_trip_count(stage, UINT64_MAX) < least_work)
    return stage;

  int count =
      target->has_byte_dot && a->type == TD_S8 && b->type == TD_S8 && (extent % 4 == 0 || extent >= LEAST_UNEVEN_STEPS)
          ? 4
          : 2;
  kir_rewriter steps[MOST_STEPS] = {kir_begin_rewrite(stage, NULL)};
  kir_stage *gathered = steps->to;
  kir_keep_loops(steps, 0, last);
  steps->counters[last] =
      kir_scale_offset(kir_add_loop(gathered, KIR_REDUCTION, kir_ceil_div(extent, count)), count, 0);
  for (int step = 1; step < count; step++) {
    steps[step] = kir_begin_rewrite(stage, gathered);
    for (size_t i = 0; i <= last; i++)
      steps[step].counters[i] = kir_scale_offset(steps->counters[i], 1, i == last ? step : 0);
  }
  kir_node *words[] = {make_word(steps, count, a), make_word(steps, count, b)};
  sum.start = kir_translate(steps, sum.start);
  sum.term = kir_intern(gathered, (kir_node){KIR_APPLY, TD_OP_DOT, type, count, .count = 2, .operands = words});
  kir_add_accumulator(gathered, sum);
  kir_translate_stores(steps);
  kir_finish(gathered);
  return gathered;
}
