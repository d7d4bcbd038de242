// Putting stages and kernels together.
#include "compiler/kernel/analysis.h"

kir_stage *kir_stage_new(td_arena *arena) {
  kir_stage *stage = TD_NEW(arena, kir_stage, 1);
  stage->arena = arena;
  return stage;
}

kir_node *kir_add_accumulator(kir_stage *stage, kir_accumulator accumulator) {
  int64_t number = (int64_t)stage->accumulators.count;
  TD_PUSH(stage->arena, &stage->accumulators, accumulator);
  return kir_intern(stage, (kir_node){KIR_REDUCED, .type = accumulator.start->type, .value = number});
}

void kir_add_store(kir_stage *stage, kir_buffer *buffer, kir_node *index, kir_node *value, kir_node *guard) {
  kir_node *inside = kir_in_range(index, kir_element_count(buffer, value->type));
  guard = guard ? kir_and(guard, inside) : inside;
  if (guard->kind == KIR_CONSTANT && guard->value) guard = NULL;
  TD_PUSH(stage->arena, &stage->stores, (kir_store){buffer, index, value, guard});
}

static void mark_live(kir_stage *stage, bool *seen, kir_node *node) {
  if (!node || seen[node->id]) return;
  seen[node->id] = true;
  for (size_t i = 0; i < node->count; i++) mark_live(stage, seen, node->operands[i]);
  TD_PUSH(stage->arena, &stage->live, node);
}

void kir_finish(kir_stage *stage) {
  bool *seen = TD_NEW(stage->arena, bool, stage->node_count);
  stage->live.count = 0;
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    mark_live(stage, seen, stage->accumulators.items[i].start);
    mark_live(stage, seen, stage->accumulators.items[i].term);
  }
  for (size_t i = 0; i < stage->stores.count; i++) {
    mark_live(stage, seen, stage->stores.items[i].index);
    mark_live(stage, seen, stage->stores.items[i].value);
    mark_live(stage, seen, stage->stores.items[i].guard);
  }
  mark_live(stage, seen, stage->follows);
  mark_live(stage, seen, stage->leap);
  if (stage->sort) {
    mark_live(stage, seen, stage->sort->row);
    mark_live(stage, seen, stage->sort->before);
    mark_live(stage, seen, stage->sort->key);
  }
}

static void list_buffers(td_arena *arena, kir_kernel *kernel, bool local) {
  td_map listed = {0};
  for (size_t s = 0; s < kernel->stages.count; s++) {
    kir_accesses accesses = kir_list_accesses(kernel->stages.items[s]);
    for (size_t i = 0; i < accesses.count; i++) {
      kir_buffer *buffer = accesses.items[i].buffer;
      if (buffer->is_local != local) continue;
      void **slot = td_map_slot(arena, &listed, &buffer, sizeof buffer);
      if (!*slot) TD_PUSH(arena, &kernel->buffers, buffer);
      *slot = buffer;
    }
  }
}

void kir_list_buffers(td_arena *arena, kir_kernel *kernel) {
  kernel->buffers.count = 0;
  list_buffers(arena, kernel, false);
  kernel->argument_count = kernel->buffers.count;
  list_buffers(arena, kernel, true);
}

size_t kir_buffer_slot(const kir_kernel *kernel, const kir_buffer *buffer) {
  size_t slot = 0;
  while (slot < kernel->buffers.count && kernel->buffers.items[slot] != buffer) slot++;
  return slot;
}
