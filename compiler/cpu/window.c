// A depthwise convolution loads two numbers for each multiplication. A run of neighbouring outputs shares most of them,
// so this writes out such a run, and one row of the window.
#include "compiler/cpu/schedule.h"
#include "compiler/kernel/rewriter.h"

enum { MOST_TAPS = 9, LEAST_RUN = 2, MOST_RUN = 8, LEAST_CHANNELS = 8, MOST_NODES = 600 };
static const double least_work = 1 << 17;

// Whether a load moves with the loop as it does with a few taps.
static bool slides_along(const kir_stage *stage, size_t loop, size_t taps) {
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    int64_t tap = node->kind == KIR_LOAD ? kir_factor(node->operands[0], taps) : 0;
    int64_t output = tap ? kir_factor(node->operands[0], loop) : 0;
    if (output && output % tap == 0 && output / tap > 0 && output / tap < stage->loops[taps].extent) return true;
  }
  return false;
}

// 0 if the stage is no such convolution.
static int64_t choose_run(const kir_stage *stage, size_t pixels) {
  size_t taps = stage->loop_count - 1;
  if (stage->loops[pixels].kind != KIR_PARALLEL || stage->loops[pixels + 1].extent < LEAST_CHANNELS ||
      stage->loops[taps].extent > MOST_TAPS || !slides_along(stage, pixels, taps))
    return 0;
  int64_t run = TD_MIN(MOST_RUN, MOST_NODES / (int64_t)stage->live.count);
  while (run >= LEAST_RUN && stage->loops[pixels].extent % run) run--;
  return run >= LEAST_RUN ? run : 0;
}

const kir_stage *cpu_share_window(const kir_stage *stage) {
  uint64_t summed = kir_loops_of_kind(stage, KIR_REDUCTION);
  if (!summed || stage->is_scan || stage->is_ordered || stage->accumulators.count != 1) return stage;
  kir_accumulator sum = stage->accumulators.items[0];
  size_t first_summed = (size_t)__builtin_ctzll(summed), taps = stage->loop_count - 1, pixels = first_summed - 2;
  if (first_summed < 2 || first_summed == taps || sum.combiner != TD_OP_ADD || !kir_applies(sum.term, TD_OP_MULTIPLY) ||
      kir_trip_count(stage, UINT64_MAX) < least_work)
    return stage;
  int64_t run = choose_run(stage, pixels);
  if (!run) return stage;

  kir_rewriter loops = kir_begin_rewrite(stage, NULL);
  kir_keep_loops(&loops, 0, pixels);
  kir_node *runs = kir_add_loop(loops.to, KIR_PARALLEL, stage->loops[pixels].extent / run);
  kir_keep_loops(&loops, pixels + 1, taps);
  for (int64_t output = 0; output < run; output++) {
    kir_node *total = kir_accumulator_value(loops.to, (size_t)output, sum.term->type);
    kir_rewriter r;
    for (int64_t tap = 0; tap < stage->loops[taps].extent; tap++) {
      r = kir_begin_rewrite(stage, loops.to);
      for (size_t i = 0; i < taps; i++) r.counters[i] = loops.counters[i];
      r.counters[pixels] = kir_scale_offset(runs, run, output);
      r.counters[taps] = kir_index(r.to, tap);
      total = kir_add(kir_translate(&r, sum.term), total);
    }
    kir_add_accumulator(r.to, (kir_accumulator){KIR_IN_ORDER, kir_translate(&r, sum.start), total});
    kir_translate_stores(&r);
  }
  kir_finish(loops.to);
  return loops.to;
}
