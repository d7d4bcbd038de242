#include "compiler/plan/draft.h"

#include "compiler/kernel/traffic.h"
#include "core/plan/libraries.h"

td_planned_buffer *td_planned(kir_buffer *buffer) {
  td_planned_buffer *planned = (td_planned_buffer *)buffer;
  for (; planned->same_as; planned = planned->same_as) {
    if (planned->same_as->same_as) planned->same_as = planned->same_as->same_as;
  }
  return planned;
}

kir_buffer *td_new_buffer(td_plan_draft *draft, int64_t bytes) {
  td_planned_buffer *planned = TD_NEW(draft->arena, td_planned_buffer, 1);
  planned->buffer = (kir_buffer){draft->buffers.count, bytes};
  TD_PUSH(draft->arena, &draft->buffers, planned);
  return &planned->buffer;
}

td_step *td_new_step(td_plan_draft *draft, Td__Step__Kind kind) {
  td_step *step = TD_NEW(draft->arena, td_step, 1);
  step->kind = kind;
  TD_PUSH(draft->arena, &draft->steps, step);
  return step;
}

bool *td_find_gates(td_plan_draft *draft) {
  td_steps steps = draft->steps;
  for (size_t t = 0; t < steps.count; t++) steps.items[t]->position = t;
  int64_t *changes = TD_NEW(draft->arena, int64_t, steps.count + 1);  // In the number of jumps that pass.
  for (size_t t = 0; t < steps.count; t++) {
    for (size_t i = 0; i < steps.items[t]->targets.count; i++) {
      size_t target = steps.items[t]->targets.items[i]->position;
      changes[TD_MIN(t + 1, target)]++;
      changes[TD_MAX(t + 1, target)]--;
    }
  }
  bool *is_gate = TD_NEW(draft->arena, bool, steps.count);
  int64_t passing = 0;
  for (size_t t = 0; t < steps.count; t++) is_gate[t] = !(passing += changes[t]);
  return is_gate;
}

size_t *td_count_accesses(td_plan_draft *draft) {
  size_t *counts = TD_NEW(draft->arena, size_t, draft->buffers.count);
  for (td_step **step = draft->steps.items; step < TD_END(draft->steps); step++) {
    for (size_t i = 0; i < (*step)->operands.count; i++) counts[(*step)->operands.items[i].buffer->id]++;
  }
  return counts;
}

void td_add_sources(td_plan_draft *draft, td_step *step, td_sources sources) {
  for (size_t i = 0; i < sources.count; i++) TD_PUSH(draft->arena, &step->sources, sources.items[i]);
}

const char *td_library_of_step(const td_step *step) {
  if (step->routine) return step->targets.count ? td_gpu_library_name(step->routine->message->call) : NULL;
  return step->library_call ? td_gpu_library_name(step->library_call->message) : NULL;
}

double td_bytes_of_step(td_arena *arena, const td_step *step) {
  if (step->kind == TD__STEP__KIND__KERNEL) return td_kernel_bytes(arena, step->kernel);
  if (step->kind != TD__STEP__KIND__COPY && step->kind != TD__STEP__KIND__ROUTINE) return 0;
  double bytes = 0;
  for (size_t i = 0; i < step->operands.count; i++) bytes += (double)step->operands.items[i].buffer->bytes;
  return bytes;
}
