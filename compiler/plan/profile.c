// A plan that times itself. A CLOCK step follows each kernel, copy and routine, and the times come back as two more
// results.
#include "compiler/kernel/analysis.h"
#include "compiler/plan/sources.h"
#include "core/hlo/names.h"

enum { MOST_EVENTS = 1 << 14, MOST_NAMED_OPS = 8 };

static double count_flops(const kir_stage *stage) {
  double flops = 0, points = kir_trip_count(stage, UINT64_MAX);
  for (size_t i = 0; i < stage->live.count; i++) {
    const kir_node *node = stage->live.items[i];
    if (node->kind != KIR_APPLY || !td_type_is(node->type, TD_CLASS_FLOAT)) continue;
    bool only_moves =
        node->opcode == TD_OP_SELECT || node->opcode == TD_OP_CONVERT || node->opcode == TD_OP_BITCAST_CONVERT;
    flops += only_moves || stage->sort ? 0 : kir_trip_count(stage, node->loops);
  }
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    const kir_accumulator *accumulator = &stage->accumulators.items[i];
    if (accumulator->combiner != KIR_IN_ORDER && td_type_is(accumulator->term->type, TD_CLASS_FLOAT)) flops += points;
  }
  return flops;
}

static void describe_sources(td_arena *arena, td_text *text, const td_step *step) {
  td_sources sources = td_rank_sources(arena, step);
  size_t named = TD_MIN(sources.count, MOST_NAMED_OPS);
  for (size_t i = 0; i < named; i++) {
    const td_instruction *source = sources.items[i];
    const char *name = source->name ? source->name : td_op_of(source->opcode)->name;
    td_text_printf(arena, text, "%s%s", i ? " " : "", td_brief_name(name).text);
    if (!i && source->file) td_text_printf(arena, text, " (%s:%d)", source->file, source->line);
  }
  if (sources.count > named) td_text_printf(arena, text, " and %zu more", sources.count - named);
}

static void describe(td_arena *arena, td_text *text, const td_step *step, bool is_gpu) {
  bool is_copy = step->kind == TD__STEP__KIND__COPY;
  double flops = step->routine ? step->routine->flops : 0;
  for (size_t s = 0; s < step->kernel.stages.count; s++) flops += count_flops(step->kernel.stages.items[s]);
  const char *library = td_library_of_step(step);
  td_text_printf(arena, text, "%.0f %.0f ", flops, td_bytes_of_step(arena, step));
  if (is_gpu) td_text_printf(arena, text, "%s ", library ? library : "-");
  if (is_copy) td_text_printf(arena, text, "copy");
  describe_sources(arena, text, step);
  td_text_printf(arena, text, "\n");
}

// On the CPU, the time of an exchange includes the wait for the other ranks.
static bool is_timed(const td_step *step) {
  return !step->is_void && (step->kind == TD__STEP__KIND__KERNEL || step->kind == TD__STEP__KIND__COPY ||
                            step->routine || step->exchange);
}

static void add_clock(td_plan_draft *draft, kir_buffer *const *tables, uint64_t row) {
  td_step *clock = td_new_step(draft, TD__STEP__KIND__CLOCK);
  clock->count = row;
  for (int i = 0; i < 2; i++) TD_PUSH(draft->arena, &clock->operands, (td_step_operand){tables[i], TD_UPDATE});
}

const char *td_add_clocks(td_plan_draft *draft, const td_module *module, Td__Signature *signature) {
  td_arena *arena = draft->arena;
  td_steps steps = draft->steps;
  bool is_gpu = draft->target->kind == TD_TARGET_CUDA;
  int64_t row_counts[] = {1, MOST_EVENTS}, column_counts[] = {is_gpu ? 3 : 2, 2};
  for (size_t t = 0; t < steps.count; t++) row_counts[0] += is_timed(steps.items[t]);
  const td_shape *results[3] = {module->entry->root->shape};
  kir_buffer *tables[2];
  for (size_t i = 0; i < 2; i++) {
    results[i + 1] = td_array_shape(arena, TD_U64, 2, (int64_t[]){row_counts[i], column_counts[i]});
    tables[i] = td_new_buffer(draft, (int64_t)td_shape_bytes(results[i + 1]));
    td_planned(tables[i])->space = TD__SLICE__SPACE__RESULT;
    td_planned(tables[i])->index = td_shape_leaf_count(results[0]) + i;
  }
  signature->result = td_shape_to_proto(arena, td_tuple_shape(arena, 3, results));

  td_text rows = {0};
  td_text_append(arena, &rows, "", 0);
  draft->steps = (td_steps){0};
  add_clock(draft, tables, 0);
  td_steps open = {0};  // A routine's clock follows its fallback, where both ways meet.
  for (size_t t = 0, row = 0; t < steps.count; t++) {
    td_step *step = steps.items[t];
    TD_PUSH(arena, &draft->steps, step);
    if (step->routine && step->targets.count) {
      TD_PUSH(arena, &open, step);
      continue;
    }
    if (open.count && TD_END(open)[-1]->targets.items[0] == step) step = open.items[--open.count];
    if (!is_timed(step)) continue;
    describe(arena, &rows, step, is_gpu);
    add_clock(draft, tables, ++row);
  }
  return rows.items;
}
