// Finds the loops whose steps are so small that going from one to the next would cost more than they do.
#include "compiler/kernel/analysis.h"
#include "compiler/kernel/cost.h"
#include "compiler/plan/liveness.h"

enum { MOST_STATEMENTS = 256 };
static const double longest_mean_cost = 200;

// Between steps a vector goes through memory, so scalars win even over a few more ops, unless the vectors would be
// full.
static bool suits_scalars(const kir_stage *stage) {
  enum { MOST_OPS = 160, MOST_OPS_OF_A_LONG_LOOP = 48, LONG_LOOP = 16 };
  int64_t longest = 0;
  for (size_t i = 0; i < stage->loop_count; i++) longest = TD_MAX(longest, stage->loops[i].extent);
  return kir_scalar_op_count(stage) <= (longest < LONG_LOOP ? MOST_OPS : MOST_OPS_OF_A_LONG_LOOP);
}

static bool is_in_scalars(const kir_kernel *kernel) {
  for (size_t i = 0; i < kernel->stages.count; i++) {
    if (!suits_scalars(kernel->stages.items[i])) return false;
  }
  return true;
}

static double step_cost(const td_target *target, const td_step *step) {
  const double call = 5, byte = 0.03, scalar_op = 0.5;
  if (step->is_void) return 0;
  if (step->kind == TD__STEP__KIND__COPY) return 1 + byte * (double)step->operands.items[0].buffer->bytes;
  if (step->kind != TD__STEP__KIND__KERNEL) return 1;
  bool in_scalars = is_in_scalars(&step->kernel);
  double cost = in_scalars ? 0 : call;
  for (size_t i = 0; i < step->kernel.stages.count; i++) {
    const kir_stage *stage = step->kernel.stages.items[i];
    cost += in_scalars ? scalar_op * kir_scalar_op_count(stage) : call + kir_stage_cost(target, stage);
  }
  return cost;
}

// Then its constants are set up once for the loop, and the scalars that it reads stay in registers.
static bool is_as_short_as_a_call(const td_target *target, const td_step *step) {
  const double longest_cost = 600;
  for (size_t i = 0; i < step->kernel.stages.count; i++) {
    const kir_stage *stage = step->kernel.stages.items[i];
    if (stage->sort || kir_is_matrix_product(stage)) return false;
  }
  return step->kernel.part_count == 1 && step_cost(target, step) <= longest_cost;
}

static bool is_head(const td_step *step) {
  return step->opens && step->opens->opcode == TD_OP_WHILE;
}

static bool closes(const td_step *step, const td_step *head) {
  return step->kind == TD__STEP__KIND__JUMP && step->targets.count && step->targets.items[0] == head;
}

// The position after the loop's last step, or 0 if the loop is to stay steps of the plan.
static size_t find_end(const td_target *target, td_steps steps, size_t head) {
  double cost = 0, count = 0;
  for (size_t t = head; count <= MOST_STATEMENTS; t++) {
    const td_step *step = steps.items[t];
    if (step->kind == TD__STEP__KIND__FEED || step->kind == TD__STEP__KIND__RANDOM_SEED || step->routine ||
        step->exchange)
      return 0;
    double own = step_cost(target, step);
    if (own > td_tile_cost(target)) return 0;  // It would be shared between threads.
    cost += own;
    count += !step->is_void;
    if (closes(step, steps.items[head])) return cost <= longest_mean_cost * count ? t + 1 : 0;
  }
  return 0;
}

typedef struct builder {
  td_plan_draft *draft;
  td_compiled_loop *loop;
  size_t first, end;
  size_t *statement_at;  // For each step from the first: its own statement, or the next.
  td_map array_numbers;
} builder;

static size_t number_array(builder *b, kir_buffer *buffer, bool is_written) {
  td_arena *arena = b->draft->arena;
  kir_loop_nest *nest = &b->loop->nest;
  td_planned_buffer *planned = td_planned(buffer);
  size_t **number = (size_t **)td_map_slot(arena, &b->array_numbers, &planned, sizeof planned);
  if (!*number) {
    *number = TD_COPY(arena, size_t, &nest->arrays.count, 1);
    TD_PUSH(arena, &nest->arrays, (kir_carried_array){buffer->bytes});
    TD_PUSH(arena, &b->loop->buffers, planned);
  }
  nest->arrays.items[**number].is_private |= is_written && buffer->bytes <= KIR_MOST_PRIVATE_BYTES;
  return **number;
}

static size_t number_target(builder *b, td_step *label) {
  if (label->position >= b->first && label->position < b->end) return b->statement_at[label->position - b->first];
  TD_PUSH(b->draft->arena, &b->loop->exits, label);
  return b->statement_at[b->end - b->first] + b->loop->exits.count - 1;
}

static void add_statement(builder *b, td_step *step) {
  static const kir_statement_kind kinds[] = {
      [TD__STEP__KIND__KERNEL] = KIR_KERNEL, [TD__STEP__KIND__COPY] = KIR_COPY,
      [TD__STEP__KIND__JUMP] = KIR_JUMP,     [TD__STEP__KIND__BRANCH] = KIR_BRANCH,
      [TD__STEP__KIND__SWITCH] = KIR_SWITCH, [TD__STEP__KIND__REPEAT] = KIR_REPEAT};
  td_arena *arena = b->draft->arena;
  kir_statement statement = {kinds[step->kind], .count = step->count, .inductions = step->inductions};
  for (const td_step_operand *o = step->operands.items; o < TD_END(step->operands); o++) {
    size_t number = number_array(b, o->buffer, o->usage == TD_WRITE || o->usage == TD_UPDATE);
    if (statement.kind != KIR_KERNEL) TD_PUSH(arena, &statement.arrays, number);
  }
  for (size_t i = 0; i < step->counters.count; i++)
    TD_PUSH(arena, &statement.arrays, number_array(b, step->counters.items[i], true));
  if (statement.kind == KIR_KERNEL) {
    if (!step->kernel.buffers.count) kir_list_buffers(arena, &step->kernel);
    statement.kernel = &step->kernel;
    statement.is_in_scalars = is_in_scalars(&step->kernel);
    statement.is_inline = statement.is_in_scalars || is_as_short_as_a_call(b->draft->target, step);
    for (size_t i = 0; i < step->kernel.argument_count; i++)
      TD_PUSH(arena, &statement.arrays, number_array(b, step->kernel.buffers.items[i], false));
  }
  for (size_t i = 0; i < step->targets.count; i++)
    TD_PUSH(arena, &statement.targets, number_target(b, step->targets.items[i]));
  b->loop->nest.repeat_count += statement.kind == KIR_REPEAT;
  TD_PUSH(arena, &b->loop->nest.statements, statement);
  TD_PUSH(arena, &b->loop->steps, step);
}

static void add_stop(builder *b, const td_step *label, size_t target, double turn_cost) {
  td_arena *arena = b->draft->arena;
  td_span moment = {2 * label->position, 2 * label->position};
  bool *is_live = TD_NEW(arena, bool, b->loop->buffers.count);
  for (size_t i = 0; i < b->loop->buffers.count; i++) {
    is_live[i] =
        b->loop->nest.arrays.items[i].is_private &&
        td_lifetimes_overlap(&b->draft->lifetimes[b->loop->buffers.items[i]->buffer.id], &(td_lifetime){&moment, 1});
  }
  TD_PUSH(arena, &b->loop->nest.stops, (kir_stop){target, is_live, turn_cost});
}

static void add_stops(builder *b) {
  td_step *const *steps = b->draft->steps.items;
  kir_loop_nest *nest = &b->loop->nest;
  nest->exit_count = b->loop->exits.count;
  for (size_t i = 0; i < nest->exit_count; i++) add_stop(b, b->loop->exits.items[i], nest->statements.count + i, 0);
  for (size_t head = b->first; head < b->end; head++) {
    if (!is_head(steps[head])) continue;
    double cost = 1;
    for (size_t t = head; !closes(steps[t], steps[head]); t++) cost += step_cost(b->draft->target, steps[t]);
    add_stop(b, steps[head], b->statement_at[head - b->first], cost);
  }
}

// No two nests run at once, so all keep their progress in the same place, after the temporaries.
static void add_progress(builder *b, int64_t offset) {
  td_compiled_loop *loop = b->loop;
  size_t count = 1 + loop->nest.repeat_count;
  uint64_t *start = TD_NEW(b->draft->arena, uint64_t, count);
  start[0] = loop->nest.exit_count;
  loop->progress = td_planned(td_new_buffer(b->draft, (int64_t)(count * sizeof *start)));
  loop->progress->offset = offset;
  b->draft->temp_bytes = TD_MAX(b->draft->temp_bytes, TD_ROUND_UP(offset + loop->progress->buffer.bytes, 64));
  loop->start = td_planned(td_new_buffer(b->draft, loop->progress->buffer.bytes));
  loop->start->space = TD__SLICE__SPACE__CONSTANT;
  loop->start->literal = (td_bytes){start, count * sizeof *start};
}

static void compile_loop(td_plan_draft *draft, size_t first, size_t end, int64_t progress_offset) {
  builder b = {draft, TD_NEW(draft->arena, td_compiled_loop, 1), first, end,
               TD_NEW(draft->arena, size_t, end - first + 1)};
  td_step **steps = draft->steps.items;
  for (size_t t = first; t < end; t++) b.statement_at[t + 1 - first] = b.statement_at[t - first] + !steps[t]->is_void;
  for (size_t t = first; t < end; t++) {
    steps[t]->loop = b.loop;
    if (!steps[t]->is_void) add_statement(&b, steps[t]);
  }
  add_stops(&b);
  add_progress(&b, progress_offset);
}

void td_compile_small_loops(td_plan_draft *draft) {
  int64_t progress_offset = draft->temp_bytes;
  for (size_t t = 0; t < draft->steps.count; t++) draft->steps.items[t]->position = t;
  for (size_t t = 0; t < draft->steps.count;) {
    size_t end = is_head(draft->steps.items[t]) ? find_end(draft->target, draft->steps, t) : 0;
    if (end) compile_loop(draft, t, end, progress_offset);
    t = end ? end : t + 1;
  }
}
