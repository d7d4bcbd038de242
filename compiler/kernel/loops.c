#include "compiler/kernel/loops.h"

#include <stdlib.h>

#include "compiler/kernel/analysis.h"
#include "compiler/kernel/rewriter.h"

static bool moves_with_next(const kir_stage *stage, size_t loop) {
  if (loop + 1 == stage->loop_count || stage->loops[loop].kind != stage->loops[loop + 1].kind) return false;
  int64_t extent = stage->loops[loop + 1].extent;
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *index = stage->live.items[i];
    if (index->kind != KIR_AFFINE) continue;
    int64_t factor = kir_factor(index, loop);
    if (factor % extent || factor / extent != kir_factor(index, loop + 1)) return false;
  }
  return true;
}

static kir_stage *join_loops(kir_stage *stage) {
  uint64_t joined = 0;
  for (size_t i = 0; i < stage->loop_count; i++) joined |= moves_with_next(stage, i) ? KIR_BIT(i) : 0;
  if (!joined) return stage;
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  int64_t extent = 1;
  for (size_t i = 0; i < stage->loop_count; i++) {
    r.to->is_too_large |= __builtin_mul_overflow(extent, stage->loops[i].extent, &extent);
    r.counters[i] = kir_add_loop(r.to, stage->loops[i].kind, joined & KIR_BIT(i) ? 1 : extent);
    if (!(joined & KIR_BIT(i))) extent = 1;
  }
  return kir_finish_rewrite(&r);
}

static kir_stage *split_loop(const kir_stage *stage, size_t loop, int64_t period) {
  kir_loop old = stage->loops[loop];
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&r, 0, loop);
  kir_node *outer = kir_add_loop(r.to, old.kind, kir_ceil_div(old.extent, period));
  r.counters[loop] = kir_scale_add(outer, period, kir_add_loop(r.to, old.kind, period));
  kir_keep_loops(&r, loop + 1, stage->loop_count);
  r.exists = kir_in_range(r.counters[loop], old.extent);
  return kir_finish_rewrite(&r);
}

// After how many points of the loop a division repeats itself. 1 for any other node.
static int64_t period_of(const kir_node *node, size_t loop) {
  if (node->kind != KIR_QUOTIENT && node->kind != KIR_MODULUS) return 1;
  return node->value / kir_gcd(node->value, llabs(kir_factor(node->operands[0], loop)));
}

// NULL if no division can be helped.
static kir_stage *split_for_division(const kir_stage *stage) {
  for (size_t n = 0; n < stage->live.count && stage->loop_count < KIR_FIRST_INNER_LOOP; n++) {
    for (size_t i = 0; i < stage->loop_count; i++) {
      int64_t period = period_of(stage->live.items[n], i), extent = stage->loops[i].extent;
      if (period > 1 && period < extent && extent % period == 0) return split_loop(stage, i, period);
    }
  }
  return NULL;
}

const kir_stage *kir_split_last_loop(const kir_stage *stage, int64_t most_period) {
  enum { LEAST_REPEATS = 8 };
  size_t last = stage->loop_count - 1;
  if (last >= KIR_FIRST_INNER_LOOP - 1 || stage->loops[last].kind != KIR_PARALLEL || stage->is_ordered) return stage;
  for (size_t n = 0; n < stage->live.count; n++) {
    int64_t period = period_of(stage->live.items[n], last);
    if (period > 1 && period <= most_period && LEAST_REPEATS * period <= stage->loops[last].extent)
      return split_loop(stage, last, period);
  }
  return stage;
}

static void bind_accumulators(kir_rewriter *r, kir_kind kind, kir_node **values) {
  for (size_t i = 0; i < r->from->live.count; i++) {
    const kir_node *node = r->from->live.items[i];
    if (node->kind == kind) r->done[node->id] = values[node->value];
  }
}

kir_stage *kir_unroll_reduction(const kir_stage *stage) {
  uint64_t steps = kir_loops_of_kind(stage, KIR_REDUCTION);
  size_t first = stage->loop_count - (size_t)__builtin_popcountll(steps), count = stage->accumulators.count;
  const kir_accumulator *accumulators = stage->accumulators.items;
  kir_rewriter whole = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&whole, 0, first);
  kir_node **totals = TD_NEW(stage->arena, kir_node *, count);
  for (size_t i = 0; i < count; i++) totals[i] = kir_translate(&whole, accumulators[i].start);
  for (int64_t step = 0; step < (int64_t)kir_trip_count(stage, steps); step++) {
    kir_rewriter one = kir_begin_rewrite(stage, whole.to);
    int64_t rest = step;
    for (size_t i = stage->loop_count; i-- > first; rest /= stage->loops[i].extent)
      one.counters[i] = kir_index(whole.to, rest % stage->loops[i].extent);
    for (size_t i = 0; i < first; i++) one.counters[i] = whole.counters[i];
    bind_accumulators(&one, KIR_ACCUMULATOR, totals);
    for (size_t i = 0; i < count; i++) {
      kir_node *term = kir_translate(&one, accumulators[i].term);
      totals[i] =
          accumulators[i].combiner == KIR_IN_ORDER ? term : kir_binary(accumulators[i].combiner, totals[i], term);
    }
  }
  bind_accumulators(&whole, KIR_REDUCED, totals);
  kir_translate_stores(&whole);
  whole.to->is_scan = false;
  kir_finish(whole.to);
  return whole.to;
}

kir_stage *kir_simplify_loops(kir_stage *stage) {
  if (stage->sort || stage->follows) return stage;
  if (stage->accumulators.count && !kir_loops_of_kind(stage, KIR_REDUCTION)) stage = kir_unroll_reduction(stage);
  stage = join_loops(stage);
  kir_stage *split = NULL;
  for (kir_stage *next = stage; (next = split_for_division(next));) split = next;
  return split ? join_loops(split) : stage;
}

kir_stage *kir_cut_into_parts(kir_stage *stage, int64_t part_count) {
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  r.part = kir_add_loop(r.to, KIR_PART, part_count);
  // The loops before `cut` are taken up whole by the number of the part.
  size_t cut = 0;
  int64_t runs = part_count;
  while (runs > 1 && runs > stage->loops[cut].extent) runs /= stage->loops[cut++].extent;
  kir_node *rest = r.part;
  for (size_t i = cut + 1; part_count > 1 && i--;) {
    int64_t base = i == cut ? runs : stage->loops[i].extent;
    r.counters[i] = i ? kir_modulus(rest, base) : rest;
    rest = kir_quotient(rest, base);
  }
  if (part_count > 1) {
    int64_t run = stage->loops[cut].extent / runs;
    r.counters[cut] = kir_scale_add(r.counters[cut], run, kir_add_loop(r.to, KIR_PARALLEL, run));
  }
  kir_keep_loops(&r, part_count > 1 ? cut + 1 : 0, stage->loop_count);
  return kir_finish_rewrite(&r);
}

kir_stage *kir_flatten_loops(const kir_stage *stage) {
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  kir_node *rest = kir_add_loop(r.to, KIR_PARALLEL, (int64_t)kir_trip_count(stage, UINT64_MAX));
  for (size_t i = stage->loop_count; i--;) {
    r.counters[i] = i ? kir_modulus(rest, stage->loops[i].extent) : rest;
    rest = kir_quotient(rest, stage->loops[i].extent);
  }
  return kir_finish_rewrite(&r);
}

kir_stage *kir_put_loops_first(kir_stage *stage, uint64_t loops) {
  if (!(loops & (loops + 1))) return stage;
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  for (int is_early = 1; is_early >= 0; is_early--) {
    for (size_t i = 0; i < stage->loop_count; i++) {
      if ((int)(loops >> i & 1) == is_early) kir_keep_loops(&r, i, i + 1);
    }
  }
  return kir_finish_rewrite(&r);
}

kir_stage *kir_unroll_last_loop(const kir_stage *stage) {
  size_t last = stage->loop_count - 1;
  kir_rewriter whole = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&whole, 0, last);
  for (int64_t point = 0; point < stage->loops[last].extent; point++) {
    kir_rewriter one = kir_begin_rewrite(stage, whole.to);
    for (size_t i = 0; i <= last; i++) one.counters[i] = i < last ? whole.counters[i] : kir_index(whole.to, point);
    kir_translate_stores(&one);
  }
  kir_finish(whole.to);
  return whole.to;
}

kir_stage *kir_interleave_reduction(const kir_stage *stage, int ways) {
  size_t last = stage->loop_count - 1;
  kir_rewriter whole = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&whole, 0, last);
  kir_node *group = kir_add_loop(whole.to, KIR_REDUCTION, stage->loops[last].extent / ways);
  for (int way = 0; way < ways; way++) {
    kir_rewriter one = kir_begin_rewrite(stage, whole.to);
    for (size_t i = 0; i < last; i++) one.counters[i] = whole.counters[i];
    one.counters[last] = kir_scale_offset(group, ways, way);
    kir_translate_accumulators(&one);
    for (size_t i = 0; i < stage->live.count; i++) {
      const kir_node *node = stage->live.items[i];
      if (node->kind != KIR_REDUCED) continue;
      kir_node *share = kir_translate(&one, node), **total = &whole.done[node->id];
      *total = way ? kir_binary(stage->accumulators.items[node->value].combiner, *total, share) : share;
    }
  }
  kir_translate_stores(&whole);
  kir_finish(whole.to);
  return whole.to;
}

// The reduction loops before `loop` go to the second half whole, and `loop` goes there in runs of `run`.
typedef struct reduction_cut {
  size_t first, loop;
  int64_t run;
  bool has_blocks_first;
} reduction_cut;

static reduction_cut choose_cut(const kir_stage *stage, int64_t block) {
  reduction_cut cut = {(size_t)__builtin_ctzll(kir_loops_of_kind(stage, KIR_REDUCTION)), stage->loop_count - 1};
  while (cut.loop > cut.first && stage->loops[cut.loop].extent <= block) block /= stage->loops[cut.loop--].extent;
  int64_t extent = stage->loops[cut.loop].extent;
  // A run that divides the extent needs no guard.
  for (cut.run = TD_MIN(block, extent); 2 * cut.run > block; cut.run--) {
    if (extent % cut.run == 0) return cut;
  }
  cut.run = TD_MIN(block, extent);
  return cut;
}

// Adds the loops over blocks, and returns the number of the block.
static kir_node *add_block_loops(kir_rewriter *r, reduction_cut cut, kir_loop_kind kind) {
  kir_node *number = kir_index(r->to, 0);
  for (size_t i = cut.first; i <= cut.loop; i++) {
    int64_t extent = kir_ceil_div(r->from->loops[i].extent, i == cut.loop ? cut.run : 1);
    r->counters[i] = kir_add_loop(r->to, kind, extent);
    number = kir_scale_add(number, extent, r->counters[i]);
  }
  return number;
}

static kir_node *partial_index(const kir_rewriter *r, reduction_cut cut, kir_node *block_number) {
  kir_node *point = cut.has_blocks_first ? block_number : kir_index(r->to, 0);
  for (size_t i = 0; i < cut.first; i++) point = kir_scale_add(point, r->from->loops[i].extent, r->counters[i]);
  return cut.has_blocks_first ? point : kir_scale_add(point, block_number->max + 1, block_number);
}

// Neutral where the last block is short. A matrix product stays one.
static kir_node *padded_term(kir_rewriter *r, kir_accumulator accumulator, kir_node *exists) {
  if (!kir_is_matrix_product(r->from)) return kir_select(exists, kir_translate(r, accumulator.term), accumulator.start);
  kir_node *a = kir_translate(r, accumulator.term->operands[0]), *b = kir_translate(r, accumulator.term->operands[1]);
  return kir_product_term(kir_select(exists, a, accumulator.start), kir_select(exists, b, kir_like(b, 0)),
                          kir_allows_tf32(accumulator.term));
}

static kir_stage *reduce_blocks(const kir_stage *stage, reduction_cut cut, kir_buffer **partials) {
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  if (!cut.has_blocks_first) kir_keep_loops(&r, 0, cut.first);
  kir_node *block_number = add_block_loops(&r, cut, KIR_PARALLEL);
  if (cut.has_blocks_first) kir_keep_loops(&r, 0, cut.first);
  kir_node *index = partial_index(&r, cut, block_number);
  r.counters[cut.loop] = kir_scale_add(r.counters[cut.loop], cut.run, kir_add_loop(r.to, KIR_REDUCTION, cut.run));
  kir_keep_loops(&r, cut.loop + 1, stage->loop_count);
  kir_node *exists = kir_in_range(r.counters[cut.loop], stage->loops[cut.loop].extent);
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    kir_accumulator accumulator = stage->accumulators.items[i];
    accumulator.start = kir_translate(&r, accumulator.start);
    accumulator.term = padded_term(&r, accumulator, exists);
    kir_node *partial = kir_add_accumulator(r.to, accumulator);
    if (partial->type == TD_PRED) partial = kir_convert(TD_U8, partial);
    r.to->is_too_large |= __builtin_mul_overflow(index->max + 1, td_type_size(partial->type), &partials[i]->bytes);
    kir_add_store(r.to, partials[i], index, partial, NULL);
  }
  kir_finish(r.to);
  return r.to;
}

static kir_stage *reduce_partials(const kir_stage *stage, reduction_cut cut, kir_buffer **partials) {
  kir_rewriter r = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&r, 0, cut.first);
  kir_node *index = partial_index(&r, cut, add_block_loops(&r, cut, KIR_REDUCTION));
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    kir_accumulator accumulator = stage->accumulators.items[i];
    td_type type = accumulator.start->type;
    accumulator.start = kir_translate(&r, accumulator.start);
    accumulator.term = kir_load(partials[i], type == TD_PRED ? TD_U8 : type, index);
    if (type == TD_PRED) accumulator.term = kir_is(accumulator.term, TD_DIR_NE, 0);
    kir_add_accumulator(r.to, accumulator);
  }
  kir_translate_stores(&r);
  kir_finish(r.to);
  return r.to;
}

void kir_split_reduction(kir_stage *stage, int64_t block, bool has_blocks_first, kir_buffer **partials,
                         kir_stage *halves[2]) {
  reduction_cut cut = choose_cut(stage, block);
  cut.has_blocks_first = has_blocks_first;
  halves[0] = kir_simplify_loops(reduce_blocks(stage, cut, partials));
  halves[1] = kir_simplify_loops(reduce_partials(stage, cut, partials));
}
