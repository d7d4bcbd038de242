// Memory assignment. Buffers that are never needed at once are made one wherever that removes a copy or lets a kernel
// work in place, as a register allocator coalesces. The temporaries that remain are then packed.
#include <stdlib.h>

#include "compiler/plan/packing.h"

typedef struct assigner {
  td_plan_draft *draft;
  td_lifetime *lifetimes;
} assigner;

static td_lifetime *lifetime_of(const assigner *a, const td_planned_buffer *buffer) {
  return &a->lifetimes[buffer->buffer.id];
}

static bool is_writable(const td_planned_buffer *buffer) {
  if (buffer->buffer.is_fixed) return false;
  return buffer->space == TD__SLICE__SPACE__TEMP || buffer->space == TD__SLICE__SPACE__RESULT;
}

// Whether the two are one buffer afterwards.
static bool coalesce(assigner *a, kir_buffer *first, kir_buffer *second) {
  td_planned_buffer *kept = td_planned(first), *merged = td_planned(second);
  if (kept == merged) return true;
  if (!is_writable(kept) || !is_writable(merged) || first->bytes != second->bytes) return false;
  if (td_lifetimes_overlap(lifetime_of(a, kept), lifetime_of(a, merged))) return false;
  if (merged->space == TD__SLICE__SPACE__RESULT) return coalesce(a, second, first);
  td_join_lifetimes(a->draft->arena, lifetime_of(a, kept), lifetime_of(a, merged));
  merged->same_as = kept;
  return true;
}

// Those that run most often first.
static int compare_copies(const void *a, const void *b) {
  const td_step *left = *(td_step *const *)a, *right = *(td_step *const *)b;
  if (left->loop_depth != right->loop_depth) return right->loop_depth - left->loop_depth;
  return (left->position > right->position) - (left->position < right->position);
}

static void remove_copies(assigner *a) {
  td_steps copies = {0};
  for (size_t t = 0; t < a->draft->steps.count; t++) {
    td_step *step = a->draft->steps.items[t];
    if (step->kind == TD__STEP__KIND__COPY && !step->is_void) TD_PUSH(a->draft->arena, &copies, step);
  }
  if (copies.count) qsort(copies.items, copies.count, sizeof *copies.items, compare_copies);
  for (size_t i = 0; i < copies.count; i++) {
    const td_step_operand *operands = copies.items[i]->operands.items;
    copies.items[i]->is_void = coalesce(a, operands[0].buffer, operands[1].buffer);
  }
}

static void overwrite_an_operand(assigner *a, const td_step *step, kir_buffer *written,
                                 const bool *is_wanted_for_alias) {
  for (size_t i = 0; i < step->operands.count; i++) {
    kir_buffer *read = step->operands.items[i].buffer;
    if (is_wanted_for_alias[td_planned(written)->buffer.id] || is_wanted_for_alias[td_planned(read)->buffer.id])
      continue;
    if (step->operands.items[i].usage == TD_READ_IN_PLACE) coalesce(a, written, read);
  }
}

static void work_in_place(assigner *a, const bool *is_wanted_for_alias) {
  for (size_t t = 0; t < a->draft->steps.count; t++) {
    const td_step *step = a->draft->steps.items[t];
    for (size_t i = step->operands.count; step->kind == TD__STEP__KIND__KERNEL && i--;) {
      td_step_operand operand = step->operands.items[i];
      if (operand.usage == TD_WRITE) overwrite_an_operand(a, step, operand.buffer, is_wanted_for_alias);
    }
  }
}

// Returns, by buffer id, the results that may take a donated argument's memory.
static bool *find_reusable(assigner *a, const td_module *module) {
  td_plan_draft *draft = a->draft;
  bool *is_reusable = TD_NEW(draft->arena, bool, draft->buffers.count);
  for (size_t i = 0; i < module->aliases.count; i++) {
    td_alias alias = module->aliases.items[i];
    size_t parameter = alias.parameter_leaf, result = draft->parameter_count + alias.result_leaf;
    if (draft->buffers.items[parameter]->buffer.bytes != draft->buffers.items[result]->buffer.bytes) continue;
    if (td_lifetimes_overlap(&a->lifetimes[parameter], &a->lifetimes[result])) continue;
    TD_PUSH(draft->arena, &draft->reusable, alias);
    is_reusable[result] = true;
  }
  return is_reusable;
}

td_status td_assign_memory(td_plan_draft *draft, const td_module *module, bool reuse) {
  assigner a = {draft, td_find_lifetimes(draft, module->aliases.items, module->aliases.count)};
  if (reuse) {
    remove_copies(&a);
    work_in_place(&a, find_reusable(&a, module));
  }
  draft->lifetimes = a.lifetimes;
  return td_pack_temporaries(draft, reuse);
}
