// Memory assignment. Buffers that are never needed at once are made one wherever that removes a copy or lets a kernel
// work in place, as a register allocator coalesces. The temporaries that remain are packed into one block.
#include <stdlib.h>
#include <string.h>

#include "compiler/plan/liveness.h"

enum { ALIGNMENT = 64 };

typedef struct assigner {
  td_draft *draft;
  td_lifetime *lifetimes;
} assigner;

static td_lifetime *lifetime_of(const assigner *a, const td_planned_buffer *buffer) {
  return &a->lifetimes[buffer->buffer.id];
}

static bool is_writable(const td_planned_buffer *buffer) {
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

static void work_in_place(assigner *a, const bool *is_wanted_for_alias) {
  for (size_t t = 0; t < a->draft->steps.count; t++) {
    const td_step *step = a->draft->steps.items[t];
    if (step->kind != TD__STEP__KIND__KERNEL || !step->operands.count) continue;
    kir_buffer *written = step->operands.items[step->operands.count - 1].buffer;
    for (size_t i = 0; i < step->operands.count; i++) {
      kir_buffer *read = step->operands.items[i].buffer;
      if (is_wanted_for_alias[td_planned(written)->buffer.id] || is_wanted_for_alias[td_planned(read)->buffer.id])
        continue;
      if (step->operands.items[i].usage == TD_READ_IN_PLACE) coalesce(a, written, read);
    }
  }
}

// Returns, by buffer id, the results that may take a donated argument's memory.
static bool *find_reusable(assigner *a, const td_module *module) {
  td_draft *draft = a->draft;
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

// ---- Packing ----

typedef struct gap {
  int64_t offset, bytes;
} gap;

// Sorted by offset. The last has no end.
typedef TD_VECTOR(gap) gaps;

static int64_t padded_bytes(const td_planned_buffer *buffer) {
  return kir_ceil_div(buffer->buffer.bytes, ALIGNMENT) * ALIGNMENT;
}

static void remove_gap(gaps *free_list, size_t i) {
  memmove(&free_list->items[i], &free_list->items[i + 1], (--free_list->count - i) * sizeof(gap));
}

static int64_t take_best_fit(gaps *free_list, int64_t bytes) {
  size_t best = free_list->count - 1;
  for (size_t i = 0; i < free_list->count && free_list->items[best].bytes != bytes; i++) {
    if (free_list->items[i].bytes >= bytes && free_list->items[i].bytes < free_list->items[best].bytes) best = i;
  }
  gap *chosen = &free_list->items[best];
  int64_t offset = chosen->offset;
  *chosen = (gap){offset + bytes, chosen->bytes - bytes};
  if (!chosen->bytes) remove_gap(free_list, best);
  return offset;
}

static void join_with_next(gaps *free_list, size_t i) {
  if (free_list->items[i].offset + free_list->items[i].bytes != free_list->items[i + 1].offset) return;
  free_list->items[i].bytes += free_list->items[i + 1].bytes;
  remove_gap(free_list, i + 1);
}

static void give_back(td_arena *arena, gaps *free_list, gap freed) {
  TD_PUSH(arena, free_list, freed);
  size_t i = free_list->count - 1;
  for (; i > 0 && free_list->items[i - 1].offset > freed.offset; i--) free_list->items[i] = free_list->items[i - 1];
  free_list->items[i] = freed;
  join_with_next(free_list, i);
  if (i > 0) join_with_next(free_list, i - 1);
}

typedef TD_VECTOR(td_planned_buffer *) buffer_list;

static td_status pack(assigner *a, bool reuse) {
  const int64_t most_bytes = INT64_C(1) << 61;
  td_draft *draft = a->draft;
  buffer_list *born = TD_NEW(draft->arena, buffer_list, draft->steps.count);
  buffer_list *dead = TD_NEW(draft->arena, buffer_list, draft->steps.count);
  for (size_t id = 0; id < draft->buffers.count; id++) {
    td_planned_buffer *buffer = draft->buffers.items[id];
    const td_lifetime *lifetime = &a->lifetimes[id];
    if (buffer->space != TD__SLICE__SPACE__TEMP || buffer->same_as || !lifetime->count || !buffer->buffer.bytes)
      continue;
    TD_PUSH(draft->arena, &born[lifetime->items[0].first / 2], buffer);
    if (reuse) TD_PUSH(draft->arena, &dead[lifetime->items[lifetime->count - 1].last / 2], buffer);
  }
  gaps free_list = {0};
  TD_PUSH(draft->arena, &free_list, (gap){0, INT64_MAX});
  for (size_t t = 0; t < draft->steps.count; t++) {
    for (size_t i = 0; i < born[t].count; i++) {
      td_planned_buffer *buffer = born[t].items[i];
      if (buffer->buffer.bytes > most_bytes - draft->temp_bytes) {
        return td_error(TD_RESOURCE_EXHAUSTED, "the program needs more working memory than can be addressed");
      }
      buffer->offset = take_best_fit(&free_list, padded_bytes(buffer));
      buffer->is_placed = true;
      draft->temp_bytes = TD_MAX(draft->temp_bytes, buffer->offset + padded_bytes(buffer));
    }
    for (size_t i = 0; i < dead[t].count; i++)
      give_back(draft->arena, &free_list, (gap){dead[t].items[i]->offset, padded_bytes(dead[t].items[i])});
  }
  return NULL;
}

td_status td_assign_memory(td_draft *draft, const td_module *module, bool reuse) {
  assigner a = {draft, td_find_lifetimes(draft, module->aliases.items, module->aliases.count)};
  if (reuse) {
    remove_copies(&a);
    work_in_place(&a, find_reusable(&a, module));
  }
  return pack(&a, reuse);
}
