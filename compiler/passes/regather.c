// A fully sharded model gathers each weight for the forward pass, and its gradient reads that array again. So every
// device would hold the whole model. Beyond a budget, the late readers gather the weight anew.
#include "compiler/passes/list.h"
#include "compiler/passes/stored.h"
#include "compiler/target/cost.h"
#include "core/hlo/collectives.h"

// Up to this, memory is cheaper than a second exchange.
static const double most_held_cpu_bytes = 128 << 20, most_held_gpu_bytes = 2.0 * (1 << 30);
enum { MOST_DEPTH = 32 };

typedef struct note {
  int depth;  // Of a parameter, and of what only re-lays or gathers one: from 1, how many ops lead here. Otherwise 0.
  struct note *gather;  // That it is, or only re-lays.
  td_instruction *copy;
  // Of a gather: when its result was last read, and the longest wait between two readers.
  double read_at, longest_wait;
  size_t first_late;  // The id of the reader that ends that wait. 0 if all readers keep the first array.
} note;

typedef struct regatherer {
  td_arena *arena;
  note *notes;  // By id.
  td_instructions rebuilt;
} regatherer;

static bool only_relays(const td_instruction *x) {
  return td_op_is(x->opcode, TD_IS_VIEW) || x->opcode == TD_OP_CONVERT || x->opcode == TD_OP_ALL_GATHER ||
         x->opcode == TD_OP_GET_TUPLE_ELEMENT;
}

static void note_reading(note *gather, size_t reader, double time) {
  if (gather->read_at > 0 && time - gather->read_at > gather->longest_wait) {
    gather->longest_wait = time - gather->read_at;
    gather->first_late = reader;
  }
  gather->read_at = time;
}

// Time is the bytes that have been made.
static void take_notes(regatherer *r, td_instructions all) {
  double time = 1;
  for (size_t id = 0; id < all.count; id++) {
    const td_instruction *x = all.items[id];
    note *n = &r->notes[id], *from = only_relays(x) ? &r->notes[x->operands[0]->id] : NULL;
    n->depth = from && from->depth && from->depth < MOST_DEPTH ? from->depth + 1 : x->opcode == TD_OP_PARAMETER;
    if (from && n->depth) n->gather = x->opcode == TD_OP_ALL_GATHER ? n : from->gather;
    for (size_t i = 0; !n->depth && i < x->operand_count; i++) {
      if (r->notes[x->operands[i]->id].gather) note_reading(r->notes[x->operands[i]->id].gather, id, time);
    }
    if (x->operand_count && !td_renames(x) && !td_op_is(x->opcode, TD_IS_VIEW))
      time += (double)td_shape_bytes(x->shape);
  }
}

// The weights of the last layers wait least, so they are the ones that are kept.
static bool choose(regatherer *r, td_instructions all, const td_target *target) {
  double room = target->kind == TD_TARGET_CUDA ? most_held_gpu_bytes : most_held_cpu_bytes;
  for (size_t id = all.count; id--;) {
    note *n = &r->notes[id];
    if (!n->first_late) continue;
    double bytes = (double)td_shape_bytes(all.items[id]->shape);
    bool waits = td_is_far(target, n->longest_wait, bytes);
    if (waits) room -= bytes;
    if (!waits || room >= 0) n->first_late = 0;
  }
  return room < 0;
}

static td_instruction *copy_of(regatherer *r, td_instruction *x) {
  note *n = &r->notes[x->id];
  if (x->opcode == TD_OP_PARAMETER) return x;
  if (n->copy) return n->copy;
  td_instruction *operand = copy_of(r, x->operands[0]);
  n->copy = TD_COPY(r->arena, td_instruction, x, 1);
  n->copy->operands = TD_COPY(r->arena, td_instruction *, &operand, 1);
  TD_PUSH(r->arena, &r->rebuilt, n->copy);
  return n->copy;
}

static void rewrite(regatherer *r, td_instructions *all) {
  for (size_t id = 0; id < all->count; id++) {
    td_instruction *x = all->items[id];
    for (size_t i = 0; !r->notes[id].depth && i < x->operand_count; i++) {
      const note *gather = r->notes[x->operands[i]->id].gather;
      if (gather && gather->first_late && gather->first_late <= id) x->operands[i] = copy_of(r, x->operands[i]);
    }
    TD_PUSH(r->arena, &r->rebuilt, x);
  }
  for (size_t id = 0; id < r->rebuilt.count; id++) r->rebuilt.items[id]->id = id;
  *all = r->rebuilt;
}

td_status td_regather_once(td_module *module, const td_target *target, bool *changes) {
  if (td_rank_count(module->counts) == 1) return NULL;
  // Ranks that wait for the client must not meet where the program does not say so.
  const bool *effects = td_module_lasting_effects(module);
  for (size_t id = 0; id < module->computations.count; id++) {
    td_instructions *all = &module->computations.items[id]->instructions;
    regatherer r = {module->arena, TD_NEW(module->arena, note, all->count)};
    take_notes(&r, *all);
    if (effects[id] || !choose(&r, *all, target)) continue;
    rewrite(&r, all);
    *changes = true;
  }
  return NULL;
}
