// Orders a computation for a low peak of memory. Two orders are tried: the program's own, and one that makes each array
// just before it is needed. In both, whatever frees as much as it takes goes as early as it can, as the gradient of a
// layer's weights does.
#include <stdlib.h>

#include "compiler/passes/list.h"
#include "compiler/passes/stored.h"

enum {
  MOST_SHARING_READERS = 4,  // An array's bytes count as freed in equal parts by its readers, once so few are left.
  MOST_WATCHED_INPUTS = 64,  // An instruction with more is judged only once, when it becomes ready.
  MOST_TRIFLING_BYTES = 256,
  LARGE_PEAK_BYTES = 32 << 20,
};
static const double noticeable = 0.05;

typedef struct graph {
  td_arena *arena;
  const td_computation *computation;
  const td_stored *stored;
  // By id: what it must follow, which is its inputs and more, and the reverse.
  td_instructions *predecessors, *successors;
  size_t *depths;  // The longest chain of predecessors.
} graph;

// ---- What must follow what ----

static void require_order(graph *g, td_instruction *first, td_instruction *second) {
  TD_PUSH(g->arena, &g->predecessors[second->id], first);
  TD_PUSH(g->arena, &g->successors[first->id], second);
}

// If it is the array's last reader it can take the array's memory, and if not it may cost a copy.
static bool may_overwrite(const graph *g, const td_instruction *reader, const td_instruction *array) {
  if (reader->opcode == TD_OP_TUPLE) return true;
  if (reader->opcode == TD_OP_GET_TUPLE_ELEMENT || td_shape_bytes(reader->shape) < td_shape_bytes(array->shape))
    return false;
  return g->stored[array->id].is_given || reader->opcode == TD_OP_DYNAMIC_UPDATE_SLICE ||
         reader->opcode == TD_OP_SCATTER || reader->opcode == TD_OP_WHILE;
}

static void keep_last_reader_last(graph *g, const td_instruction *array) {
  td_instructions readers = g->stored[array->id].readers;
  if (readers.count < 2 || array->opcode == TD_OP_CONSTANT) return;
  td_instruction *last = readers.items[readers.count - 1];
  if (!may_overwrite(g, last, array)) return;
  for (size_t i = 0; i + 1 < readers.count; i++) require_order(g, readers.items[i], last);
}

static void find_dependencies(graph *g, const bool *effects) {
  td_instructions all = g->computation->instructions;
  td_instruction *last_effect = NULL;
  for (size_t id = 0; id < all.count; id++) {
    td_instruction *x = all.items[id];
    for (size_t i = 0; i < g->stored[id].inputs.count; i++) require_order(g, g->stored[id].inputs.items[i], x);
    keep_last_reader_last(g, x);
    // A loop may never end and a collective waits for others, so they keep their places among the effects too.
    bool may_hang = x->opcode == TD_OP_WHILE || x->opcode == TD_OP_CONDITIONAL || td_op_is(x->opcode, TD_IS_COLLECTIVE);
    if (td_has_lasting_effect(x, effects) || (may_hang && effects[g->computation->id])) {
      if (last_effect) require_order(g, last_effect, x);
      last_effect = x;
    }
    for (size_t i = 0; i < g->predecessors[id].count; i++)
      g->depths[id] = TD_MAX(g->depths[id], g->depths[g->predecessors[id].items[i]->id] + 1);
  }
}

// ---- The orders ----

static td_instructions own_order(const graph *g) {
  td_instructions order = {0};
  for (size_t id = 0; id < g->computation->instructions.count; id++) {
    if (!g->stored[id].is_fused) TD_PUSH(g->arena, &order, g->computation->instructions.items[id]);
  }
  return order;
}

static int compare_depths(const void *a, const void *b, void *depths) {
  size_t left = (*(td_instruction *const *)a)->id, right = (*(td_instruction *const *)b)->id, *depth = depths;
  if (depth[left] != depth[right]) return depth[left] < depth[right] ? -1 : 1;
  return (left < right) - (left > right);
}

// Depth first from the results. The deepest predecessor goes first, so that no other one's result waits for it.
static td_instructions lazy_order(const graph *g, td_instructions own) {
  enum { UNSEEN, OPEN, DONE } *states = td_arena_alloc(g->arena, g->computation->instructions.count, sizeof *states);
  td_instructions order = {0}, stack = {0};
  for (size_t i = own.count; i--;) {
    if (!g->successors[own.items[i]->id].count) TD_PUSH(g->arena, &stack, own.items[i]);
  }
  while (stack.count) {
    td_instruction *x = stack.items[stack.count - 1];
    if (states[x->id] == UNSEEN) {
      states[x->id] = OPEN;
      td_instructions before = g->predecessors[x->id];
      if (before.count) qsort_r((void *)before.items, before.count, sizeof x, compare_depths, g->depths);
      for (size_t i = 0; i < before.count; i++) TD_PUSH(g->arena, &stack, before.items[i]);
      continue;
    }
    if (states[x->id] == OPEN) TD_PUSH(g->arena, &order, x);
    states[x->id] = DONE;
    stack.count--;
  }
  return order;
}

typedef struct progress {
  bool is_placed;
  size_t placed_predecessors, placed_readers;
  size_t judged_at;  // The count of placed readers when the other readers were last judged.
} progress;

typedef struct sorter {
  const graph *g;
  progress *progress;  // By id.
  td_instructions order;
  size_t followed;  // What can follow each instruction before this position has been placed.
} sorter;

static size_t readers_left(const sorter *s, const td_instruction *array) {
  return s->g->stored[array->id].readers.count - s->progress[array->id].placed_readers;
}

// Such as a learning rate. It costs nothing to hold, and what frees memory may be waiting for it.
static bool is_trifle(const td_stored *stored, const td_instruction *x) {
  td_instructions inputs = stored[x->id].inputs;
  for (size_t i = 0; i < inputs.count; i++) {
    if (td_shape_bytes(inputs.items[i]->shape) > MOST_TRIFLING_BYTES) return false;
  }
  return stored[x->id].is_given || td_shape_bytes(x->shape) <= MOST_TRIFLING_BYTES;
}

static bool pays_for_itself(const sorter *s, const td_instruction *x) {
  const td_stored *stored = s->g->stored;
  if (x->opcode == TD_OP_GET_TUPLE_ELEMENT || is_trifle(stored, x)) return true;
  double freed = 0;
  for (size_t i = 0; i < stored[x->id].inputs.count; i++) {
    const td_instruction *input = stored[x->id].inputs.items[i];
    size_t left = readers_left(s, input);
    if (left <= MOST_SHARING_READERS) freed += stored[input->id].bytes / (double)left;
  }
  return freed > 0 && freed >= stored[x->id].bytes;
}

static void place(sorter *s, td_instruction *x) {
  const graph *g = s->g;
  s->progress[x->id].is_placed = true;
  TD_PUSH(g->arena, &s->order, x);
  td_instructions inputs = g->stored[x->id].inputs, successors = g->successors[x->id];
  for (size_t i = 0; i < inputs.count; i++) s->progress[inputs.items[i]->id].placed_readers++;
  for (size_t i = 0; i < successors.count; i++) s->progress[successors.items[i]->id].placed_predecessors++;
}

static void place_if_it_pays(sorter *s, td_instruction *x) {
  const progress *p = &s->progress[x->id];
  if (!p->is_placed && p->placed_predecessors == s->g->predecessors[x->id].count && pays_for_itself(s, x)) place(s, x);
}

static void place_followers(sorter *s, const td_instruction *x) {
  const graph *g = s->g;
  for (size_t i = 0; i < g->successors[x->id].count; i++) place_if_it_pays(s, g->successors[x->id].items[i]);
  for (size_t i = 0; i < g->stored[x->id].inputs.count; i++) {
    const td_instruction *input = g->stored[x->id].inputs.items[i];
    progress *p = &s->progress[input->id];
    if (p->judged_at == p->placed_readers || readers_left(s, input) > MOST_SHARING_READERS) continue;
    p->judged_at = p->placed_readers;
    td_instructions readers = g->stored[input->id].readers;
    for (size_t k = 0; k < readers.count; k++) {
      if (g->stored[readers.items[k]->id].inputs.count <= MOST_WATCHED_INPUTS) place_if_it_pays(s, readers.items[k]);
    }
  }
}

static td_instructions free_early(const graph *g, td_instructions order) {
  sorter s = {g, TD_NEW(g->arena, progress, g->computation->instructions.count)};
  for (size_t i = 0; i < order.count; i++) place_if_it_pays(&s, order.items[i]);
  for (size_t i = 0; i < order.count; i++) {
    if (!s.progress[order.items[i]->id].is_placed) place(&s, order.items[i]);
    while (s.followed < s.order.count) place_followers(&s, s.order.items[s.followed++]);
  }
  return s.order;
}

// ---- Choosing ----

static double peak_bytes(const graph *g, td_instructions order) {
  size_t count = g->computation->instructions.count;
  size_t *births = TD_NEW(g->arena, size_t, count), *deaths = TD_NEW(g->arena, size_t, count);
  for (size_t t = 0; t < order.count; t++) {
    const td_instruction *x = order.items[t];
    births[x->id] = x->opcode == TD_OP_GET_TUPLE_ELEMENT ? births[x->operands[0]->id] : t;
    deaths[x->id] = x == g->computation->root ? order.count - 1 : t;
  }
  double *changes = TD_NEW(g->arena, double, order.count + 1);
  for (size_t t = order.count; t--;) {
    const td_instruction *x = order.items[t];
    const td_stored *stored = &g->stored[x->id];
    for (size_t i = 0; i < stored->inputs.count; i++) {
      size_t *death = &deaths[stored->inputs.items[i]->id];
      *death = TD_MAX(*death, x->opcode == TD_OP_TUPLE ? deaths[x->id] : t);
    }
    if (x->shape->type == TD_TUPLE) continue;  // Its parts are counted.
    changes[births[x->id]] += stored->bytes;
    changes[deaths[x->id] + 1] -= stored->bytes;
  }
  double held = 0, peak = 0;
  for (size_t t = 0; t < order.count; t++) {
    held += changes[t];
    peak = TD_MAX(peak, held);
  }
  return peak;
}

// What is fused goes right before its first reader.
static void list_with_fused(td_arena *arena, td_instructions *list, bool *is_listed, td_instruction *x) {
  if (is_listed[x->id]) return;
  is_listed[x->id] = true;
  for (size_t i = 0; i < x->operand_count; i++) list_with_fused(arena, list, is_listed, x->operands[i]);
  TD_PUSH(arena, list, x);
}

static void impose(td_computation *computation, td_instructions order) {
  td_arena *arena = computation->module->arena;
  bool *is_listed = TD_NEW(arena, bool, computation->instructions.count);
  td_instructions list = {0};
  for (size_t t = 0; t < order.count; t++) list_with_fused(arena, &list, is_listed, order.items[t]);
  for (size_t id = 0; id < list.count; id++) list.items[id]->id = id;
  computation->instructions = list;
}

static void order_computation(td_computation *computation, const td_stored *stored, const bool *effects) {
  td_arena *arena = computation->module->arena;
  size_t count = computation->instructions.count;
  graph g = {arena,
             computation,
             stored,
             TD_NEW(arena, td_instructions, count),
             TD_NEW(arena, td_instructions, count),
             TD_NEW(arena, size_t, count)};
  find_dependencies(&g, effects);
  td_instructions own = own_order(&g), eager = free_early(&g, own), lazy = free_early(&g, lazy_order(&g, own));
  double own_peak = peak_bytes(&g, own), eager_peak = peak_bytes(&g, eager), lazy_peak = peak_bytes(&g, lazy);
  // In a large program, freeing early is worth it at the same peak too: recomputing may yet remove what makes that.
  double allowed = own_peak > LARGE_PEAK_BYTES ? 1 + noticeable : 1 - noticeable;
  if (lazy_peak < (1 - noticeable) * TD_MIN(own_peak, eager_peak)) {
    impose(computation, lazy);
  } else if (eager_peak < allowed * own_peak) {
    impose(computation, eager);
  }
}

td_status td_order_for_memory(td_module *module, const td_target *target) {
  const bool *effects = td_module_lasting_effects(module);
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_stored *stored = td_find_stored(module->computations.items[id], target);
    if (stored) order_computation(module->computations.items[id], stored, effects);
  }
  return NULL;
}
