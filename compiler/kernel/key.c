#include "compiler/kernel/key.h"

// Each list is written after its length.
typedef struct writer {
  td_arena *arena;
  td_text *key;
  const kir_kernel *kernel;
  size_t *positions;  // In the stage's live nodes, by node id.
} writer;

#define WRITE(w, ...) td_text_append((w)->arena, (w)->key, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

static int64_t node_number(const writer *w, const kir_node *node) {
  return node ? (int64_t)w->positions[node->id] : -1;
}

static int64_t buffer_number(const writer *w, const kir_buffer *buffer) {
  return buffer ? (int64_t)kir_buffer_slot(w->kernel, buffer) : -1;
}

static void write_node(writer *w, const kir_node *node) {
  bool is_reload = node->loops & KIR_EACH_TIME;
  WRITE(w, (int64_t)node->count << 32 | is_reload << 30 | node->kind << 24 | node->opcode << 8 | node->type,
        node->kind == KIR_LOAD ? buffer_number(w, node->buffer) : node->value);
  if (node->kind == KIR_LOAD && node->buffer->panel_width) WRITE(w, -node->buffer->panel_width);
  if (node->kind == KIR_INNER_SUM) WRITE(w, node->stage->loops[node->value].extent);
  for (size_t i = 0; i < node->count; i++) {
    WRITE(w, node_number(w, node->operands[i]));
    if (node->kind == KIR_AFFINE) WRITE(w, node->factors[i]);
  }
}

static void write_sort(writer *w, const kir_sort *sort) {
  WRITE(w, node_number(w, sort->before), node_number(w, sort->row), node_number(w, sort->key), sort->descends,
        sort->position_type, buffer_number(w, sort->positions), buffer_number(w, sort->digit_counts),
        (int64_t)sort->moved.count);
  for (size_t i = 0; i < sort->moved.count; i++) {
    const kir_moved_array *array = &sort->moved.items[i];
    WRITE(w, buffer_number(w, array->buffers[0]), buffer_number(w, array->buffers[1]), array->element_bytes);
  }
}

static void write_stage(writer *w, const kir_stage *stage) {
  w->positions = TD_NEW(w->arena, size_t, stage->node_count);
  WRITE(w, stage->is_ordered, stage->is_scan, stage->sort != NULL, (int64_t)stage->loop_count,
        (int64_t)stage->live.count, (int64_t)stage->accumulators.count, (int64_t)stage->stores.count);
  for (size_t i = 0; i < stage->loop_count; i++) WRITE(w, stage->loops[i].kind, stage->loops[i].extent);
  for (size_t i = 0; i < stage->live.count; i++) {
    w->positions[stage->live.items[i]->id] = i;
    write_node(w, stage->live.items[i]);
  }
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    const kir_accumulator *a = &stage->accumulators.items[i];
    WRITE(w, a->combiner, node_number(w, a->start), node_number(w, a->term));
  }
  for (size_t i = 0; i < stage->stores.count; i++) {
    const kir_store *s = &stage->stores.items[i];
    WRITE(w, buffer_number(w, s->buffer), node_number(w, s->index), node_number(w, s->value), node_number(w, s->guard));
  }
  WRITE(w, node_number(w, stage->follows), node_number(w, stage->leap));
  if (stage->sort) write_sort(w, stage->sort);
}

void kir_add_kernel_key(td_arena *arena, td_text *key, const kir_kernel *kernel) {
  writer w = {arena, key, kernel};
  WRITE(&w, kernel->part_count, (int64_t)kernel->argument_count, (int64_t)kernel->buffers.count,
        (int64_t)kernel->stages.count);
  for (size_t i = kernel->argument_count; i < kernel->buffers.count; i++) WRITE(&w, kernel->buffers.items[i]->bytes);
  for (size_t i = 0; i < kernel->stages.count; i++) write_stage(&w, kernel->stages.items[i]);
}

static void write_numbers(writer *w, kir_numbers numbers) {
  WRITE(w, (int64_t)numbers.count);
  for (size_t i = 0; i < numbers.count; i++) WRITE(w, (int64_t)numbers.items[i]);
}

// It starts with 0, which is no kernel's count of parts.
void kir_add_loop_nest_key(td_arena *arena, td_text *key, const kir_loop_nest *nest) {
  writer w = {arena, key};
  WRITE(&w, 0, (int64_t)nest->arrays.count, (int64_t)nest->stops.count, (int64_t)nest->statements.count);
  for (size_t i = 0; i < nest->arrays.count; i++) {
    WRITE(&w, nest->arrays.items[i].bytes, nest->arrays.items[i].is_private);
    for (size_t k = 0; k < nest->stops.count; k++) WRITE(&w, nest->stops.items[k].is_live[i]);
  }
  for (size_t i = 0; i < nest->statements.count; i++) {
    const kir_statement *statement = &nest->statements.items[i];
    WRITE(&w, statement->kind, (int64_t)statement->count, statement->is_inline, statement->is_in_scalars,
          statement->callee);
    WRITE(&w, (int64_t)statement->inductions.count);
    for (size_t k = 0; k < statement->inductions.count; k++) {
      kir_induction induction = statement->inductions.items[k];
      WRITE(&w, induction.type, (int64_t)induction.start, (int64_t)induction.step);
    }
    write_numbers(&w, statement->arrays);
    write_numbers(&w, statement->targets);
    if (statement->is_inline) kir_add_kernel_key(arena, key, statement->kernel);
  }
}
