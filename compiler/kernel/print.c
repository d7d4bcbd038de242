// The text of a kernel, for dumps.
#include <inttypes.h>

#include "compiler/kernel/loop_nest.h"

typedef struct printer {
  td_arena *arena;
  td_text *text;
  const kir_kernel *kernel;
  size_t *numbers;  // By node id.
} printer;

#define PRINT(p, ...) td_text_printf((p)->arena, (p)->text, __VA_ARGS__)

static bool is_printed_in_place(const kir_node *node) {
  return node->kind == KIR_LOOP || node->kind == KIR_CONSTANT || node->kind == KIR_AFFINE;
}

static void print_use(printer *p, const kir_node *node) {
  if (node->kind == KIR_LOOP) {
    PRINT(p, "i%" PRId64, node->value);
  } else if (node->kind == KIR_CONSTANT) {
    PRINT(p, "%s:%#" PRIx64, td_type_name(node->type), (uint64_t)node->value);
  } else if (node->kind == KIR_AFFINE) {
    PRINT(p, "(");
    for (size_t i = 0; i < node->count; i++) {
      PRINT(p, "%" PRId64 "*", node->factors[i]);
      print_use(p, node->operands[i]);
      PRINT(p, " + ");
    }
    PRINT(p, "%" PRId64 ")", node->value);
  } else {
    PRINT(p, "v%zu", p->numbers[node->id]);
  }
}

// `node` may be NULL.
static void print_field(printer *p, const char *label, const kir_node *node) {
  if (!node) return;
  PRINT(p, "%s", label);
  print_use(p, node);
}

static void print_definition(printer *p, const kir_node *node) {
  static const char *const kinds[] = {
      [KIR_QUOTIENT] = "quotient", [KIR_MODULUS] = "modulus", [KIR_CLAMP] = "clamp",
      [KIR_IN_RANGE] = "in-range", [KIR_LOAD] = "load",       [KIR_ACCUMULATOR] = "accumulator",
      [KIR_REDUCED] = "reduced",   [KIR_INNER_SUM] = "sum",
  };
  static const char *const directions[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
  PRINT(p, "    v%zu = %s %s", p->numbers[node->id], td_type_name(node->type),
        node->kind == KIR_APPLY ? td_op_of(node->opcode)->name : kinds[node->kind]);
  if (node->kind == KIR_LOAD) {
    PRINT(p, " b%zu", kir_buffer_slot(p->kernel, node->buffer));
  } else if (node->kind == KIR_INNER_SUM) {
    PRINT(p, " i%" PRId64 "<%" PRId64, node->value, node->stage->loops[node->value].extent);
  } else if (kir_allows_tf32(node)) {
    PRINT(p, " tf32");
  } else if (node->kind != KIR_APPLY) {
    PRINT(p, " %" PRId64, node->value);
  } else if (node->opcode == TD_OP_COMPARE) {
    PRINT(p, " %s", directions[node->value]);
  }
  for (size_t i = 0; i < node->count; i++) print_field(p, " ", node->operands[i]);
  PRINT(p, "\n");
}

static void print_sort(printer *p, const kir_sort *sort) {
  PRINT(p, "    sort");
  if (sort->positions)
    PRINT(p, " %s b%zu", td_type_name(sort->position_type), kir_buffer_slot(p->kernel, sort->positions));
  for (size_t i = 0; i < sort->moved.count; i++) {
    const kir_moved_array *array = &sort->moved.items[i];
    PRINT(p, " b%zu/b%zu of %" PRId64 " bytes,", kir_buffer_slot(p->kernel, array->buffers[0]),
          kir_buffer_slot(p->kernel, array->buffers[1]), array->element_bytes);
  }
  print_field(p, " ", sort->row);
  print_field(p, " by ", sort->before);
  PRINT(p, "\n");
}

static void print_stage(printer *p, const kir_stage *stage) {
  static const char *const loop_kinds[] = {"part", "for", "reduce"};
  p->numbers = TD_NEW(p->arena, size_t, stage->node_count);
  PRINT(p, "  stage%s%s", stage->is_ordered ? " ordered" : "", stage->is_scan ? " scan" : "");
  for (size_t i = 0; i < stage->loop_count; i++) {
    PRINT(p, " %s i%zu<%" PRId64, loop_kinds[stage->loops[i].kind], i, stage->loops[i].extent);
  }
  PRINT(p, "\n");
  for (size_t i = 0, number = 0; i < stage->live.count; i++) {
    if (is_printed_in_place(stage->live.items[i])) continue;
    p->numbers[stage->live.items[i]->id] = number++;
    print_definition(p, stage->live.items[i]);
  }
  for (size_t i = 0; i < stage->accumulators.count; i++) {
    const kir_accumulator *accumulator = &stage->accumulators.items[i];
    PRINT(p, "    accumulate %zu %s", i,
          accumulator->combiner == KIR_IN_ORDER ? "next" : td_op_of(accumulator->combiner)->name);
    print_field(p, " ", accumulator->term);
    print_field(p, " from ", accumulator->start);
    PRINT(p, "\n");
  }
  for (size_t i = 0; i < stage->stores.count; i++) {
    const kir_store *store = &stage->stores.items[i];
    PRINT(p, "    store b%zu", kir_buffer_slot(p->kernel, store->buffer));
    print_field(p, " ", store->index);
    print_field(p, " = ", store->value);
    print_field(p, " if ", store->guard);
    PRINT(p, "\n");
  }
  if (stage->follows) {
    print_field(p, "    follows if ", stage->follows);
    print_field(p, " leaping ", stage->leap);
    PRINT(p, "\n");
  }
  if (stage->sort) print_sort(p, stage->sort);
}

void kir_print(td_arena *arena, td_text *text, const kir_kernel *kernel) {
  printer p = {arena, text, kernel};
  for (size_t i = kernel->argument_count; i < kernel->buffers.count; i++) {
    PRINT(&p, "  local b%zu of %" PRId64 " bytes\n", i, kernel->buffers.items[i]->bytes);
  }
  for (size_t i = 0; i < kernel->stages.count; i++) print_stage(&p, kernel->stages.items[i]);
}

static void print_numbers(printer *p, const char *label, kir_numbers numbers) {
  for (size_t i = 0; i < numbers.count; i++) PRINT(p, " %s%zu", label, numbers.items[i]);
}

void kir_print_loop_nest(td_arena *arena, td_text *text, const kir_loop_nest *nest) {
  static const char *const kinds[] = {"kernel", "copy", "jump", "branch", "switch", "repeat"};
  printer p = {arena, text};
  for (size_t i = 0; i < nest->arrays.count; i++) {
    PRINT(&p, " array a%zu of %" PRId64 " bytes%s", i, nest->arrays.items[i].bytes,
          nest->arrays.items[i].is_private ? ", private, live at" : "");
    for (const kir_stop *stop = nest->stops.items; stop < TD_END(nest->stops); stop++) {
      if (stop->is_live[i]) PRINT(&p, " %zu", stop->target);
    }
    PRINT(&p, "\n");
  }
  for (size_t i = 0; i < nest->statements.count; i++) {
    const kir_statement *statement = &nest->statements.items[i];
    PRINT(&p, " %zu: %s", i, kinds[statement->kind]);
    if (statement->kind == KIR_REPEAT) PRINT(&p, " %" PRIu64, statement->count);
    print_numbers(&p, "a", statement->arrays);
    print_numbers(&p, "-> ", statement->targets);
    PRINT(&p, "%s\n", statement->is_inline ? " inline" : "");
    if (statement->kernel) kir_print(arena, text, statement->kernel);
  }
}
