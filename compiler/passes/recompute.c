// An array that waits long for a reader is not kept, if a few elementwise ops make it from arrays that are kept until
// then anyway. The reader gets a copy of those ops. That saves time too, as the array would have left the cache.
// A gradient thus keeps the input of an activation, and none of the values inside it.
#include <math.h>

#include "compiler/lower/fusion.h"
#include "compiler/passes/list.h"
#include "compiler/passes/stored.h"
#include "compiler/rewrite/compared.h"
#include "compiler/target/cost.h"

enum {
  MOST_DEPTH = 256,
  MOST_LATE_READERS = 4,
  SMALLER_SHARE = 16,  // An input that is so much smaller is not worth counting.
};

static const double most_spared_bytes = 2.0 * (1 << 30);

typedef struct note {
  double time;          // The bytes that have been written before it runs.
  size_t products;      // That run before it or in it.
  bool is_whole;        // Some op that is not elementwise uses it.
  size_t last_product;  // The id of the last product that multiplies it, or 0.
  size_t first_late;    // If not 0, readers from this id on compute it again.
  // For one walk over the ops that would be repeated.
  size_t walk;
  hlo_value copy;
} note;

typedef struct recomputer {
  td_arena *arena;
  const td_target *target;
  const td_stored *stored;
  const bool *is_compared;
  note *notes;  // By id.
  size_t walk;
  double spared_bytes;
  td_instructions rebuilt;
} recomputer;

static bool may_repeat(const recomputer *r, const td_instruction *x) {
  if (r->is_compared[x->id]) return false;
  return td_op_is(x->opcode, TD_IS_ELEMENTWISE) || td_op_is(x->opcode, TD_IS_VIEW) || x->opcode == TD_OP_IOTA;
}

static bool is_repeated_for(const recomputer *r, const td_instruction *x, const td_instruction *reader) {
  return r->notes[x->id].first_late && r->notes[x->id].first_late <= reader->id;
}

// ---- Choosing ----

static bool is_far(const recomputer *r, const td_instruction *from, const td_instruction *to, double bytes) {
  return td_is_far(r->target, r->notes[to->id].time - r->notes[from->id].time, bytes);
}

// One reader's copy of the ops that make one array.
typedef struct repetition {
  const td_instruction *reader;
  double bytes;
  bool is_far;          // Then it is worth keeping an input for a little longer.
  double keeping_cost;  // For an element.
} repetition;

static bool is_kept(const recomputer *r, const td_instruction *input, const repetition *copy) {
  const td_stored *stored = &r->stored[input->id];
  if (input->opcode == TD_OP_CONSTANT || (double)td_shape_bytes(input->shape) * SMALLER_SHARE <= copy->bytes)
    return true;
  const td_instruction *last = stored->readers.items[stored->readers.count - 1];
  return copy->is_far ? !is_far(r, last, copy->reader, copy->bytes) : last->id >= copy->reader->id;
}

// Of the ops that make an element of `x`, without those that this walk has met. Infinite if they cannot be repeated.
static double repeated_cost(recomputer *r, const td_instruction *x, const repetition *copy, int depth) {
  if (!may_repeat(r, x) || depth > MOST_DEPTH) return INFINITY;
  double cost = td_element_cost(r->target, x);
  for (size_t i = 0; i < x->operand_count && cost <= copy->keeping_cost; i++) {
    const td_instruction *operand = x->operands[i];
    if (r->notes[operand->id].walk == r->walk) continue;
    r->notes[operand->id].walk = r->walk;
    if (r->stored[operand->id].is_fused || is_repeated_for(r, operand, copy->reader)) {
      cost += repeated_cost(r, operand, copy, depth + 1);
    } else if (!is_kept(r, operand, copy)) {
      return INFINITY;
    }
  }
  return cost;
}

// A large array cannot stay in cache across a product either. Its reader is late if the copy can be fused into it.
static bool is_late(const recomputer *r, const td_instruction *x, const td_instruction *previous,
                    const td_instruction *reader) {
  double bytes = r->stored[x->id].bytes;
  return is_far(r, previous, reader, bytes) ||
         (2 * bytes >= (double)td_cache_share_bytes(r->target) && !r->notes[x->id].is_whole &&
          r->notes[reader->id].products > r->notes[previous->id].products);
}

// A GPU's library needs its copy in memory too, so making that takes time. It is done only once much has been kept.
static bool is_spared(recomputer *r, const td_instruction *x, const td_instruction *last_early) {
  if (r->target->kind != TD_TARGET_CUDA || r->notes[x->id].last_product <= last_early->id) return false;
  r->spared_bytes += r->stored[x->id].bytes;
  return r->spared_bytes <= most_spared_bytes;
}

// Returns whether the array's late readers are to compute it again.
static bool consider(recomputer *r, const td_instruction *x) {
  const td_stored *stored = &r->stored[x->id];
  if (!may_repeat(r, x)) return false;
  // The trip to memory and back. A narrow element counts as a word, since freeing its memory is worth as much.
  double keeping_cost = 2 * (double)TD_MAX(td_type_size(x->shape->type), 4) * td_traffic_cost(r->target, INFINITY);
  if (4 * stored->bytes < (double)td_cached_bytes(r->target)) return false;
  td_instruction *const *late = stored->readers.items, *const *end = TD_END(stored->readers);
  const td_instruction *last_early = x;
  while (late < end && !is_late(r, x, last_early, *late)) last_early = *late++;
  if (late == end || end - late > MOST_LATE_READERS) return false;
  for (; late < end; late++) {
    r->walk++;
    repetition copy = {*late, stored->bytes, is_far(r, last_early, *late, stored->bytes), keeping_cost};
    if (repeated_cost(r, x, &copy, 0) > keeping_cost) return false;
  }
  if (last_early != x && is_spared(r, x, last_early)) return false;
  r->notes[x->id].first_late = last_early->id + 1;
  return true;
}

// ---- Rewriting ----

// `x` as `reader` is to see it. With `is_copied`, ops that others may use too are copied even if they stay the same.
static hlo_value value_for(recomputer *r, hlo_value x, const td_instruction *reader, bool is_copied) {
  note *n = &r->notes[x->id];
  bool is_repeated = is_repeated_for(r, x, reader);
  if (!is_repeated && !r->stored[x->id].is_fused) return x;
  if (n->walk == r->walk) return n->copy;
  is_copied |= is_repeated;
  hlo_value *operands = TD_NEW(r->arena, hlo_value, x->operand_count);
  bool changes = is_copied;
  for (size_t i = 0; i < x->operand_count; i++) {
    operands[i] = value_for(r, x->operands[i], reader, is_copied);
    changes |= operands[i] != x->operands[i];
  }
  n->walk = r->walk;
  n->copy = changes ? TD_COPY(r->arena, td_instruction, x, 1) : x;
  if (!changes) return x;
  n->copy->operands = operands;
  TD_PUSH(r->arena, &r->rebuilt, n->copy);
  return n->copy;
}

static bool reads_late(const recomputer *r, const td_instruction *reader) {
  td_instructions inputs = r->stored[reader->id].inputs;
  for (size_t i = 0; i < inputs.count; i++) {
    if (is_repeated_for(r, inputs.items[i], reader)) return true;
  }
  return false;
}

// Copies are made from the old operands, so no instruction gets its new ones before the end.
static void rewrite(recomputer *r, td_computation *computation) {
  td_instructions old = computation->instructions;
  hlo_value **operands = TD_NEW(r->arena, hlo_value *, old.count);
  for (size_t id = 0; id < old.count; id++) {
    td_instruction *x = old.items[id];
    operands[id] = x->operands;
    if (reads_late(r, x)) {
      r->walk++;
      operands[id] = TD_NEW(r->arena, hlo_value, x->operand_count);
      for (size_t i = 0; i < x->operand_count; i++) operands[id][i] = value_for(r, x->operands[i], x, false);
    }
    TD_PUSH(r->arena, &r->rebuilt, x);
  }
  for (size_t id = 0; id < old.count; id++) old.items[id]->operands = operands[id];
  for (size_t id = 0; id < r->rebuilt.count; id++) r->rebuilt.items[id]->id = id;
  computation->instructions = r->rebuilt;
}

static void take_notes(recomputer *r, td_instructions all) {
  double time = 0;
  size_t products = 0;
  for (size_t id = 0; id < all.count; id++) {
    const td_instruction *x = all.items[id];
    bool multiplies = x->opcode == TD_OP_DOT || x->opcode == TD_OP_CONVOLUTION;
    products += multiplies;
    r->notes[id] = (note){time, products};
    time += td_renames(x) ? 0 : r->stored[id].bytes;
    for (size_t i = 0; i < x->operand_count; i++)
      r->notes[x->operands[i]->id].is_whole |= !td_op_is(x->opcode, TD_IS_ELEMENTWISE);
    for (size_t i = 0; multiplies && i < x->operand_count; i++) {
      const td_instruction *factor = x->operands[i];
      while (factor->opcode == TD_OP_RESHAPE) factor = factor->operands[0];
      r->notes[factor->id].last_product = r->notes[x->operands[i]->id].last_product = id;
    }
  }
}

static bool recompute(td_computation *computation, const td_target *target, const td_stored *stored) {
  td_instructions all = computation->instructions;
  recomputer r = {computation->module->arena, target, stored, td_find_compared(computation),
                  TD_NEW(computation->module->arena, note, all.count)};
  take_notes(&r, all);
  bool changes = false;
  for (size_t id = 0; id < all.count; id++) changes |= consider(&r, all.items[id]);
  if (changes) rewrite(&r, computation);
  return changes;
}

td_status td_recompute_once(td_module *module, const td_target *target, bool *changes) {
  for (size_t id = 0; id < module->computations.count; id++) {
    const td_stored *stored = td_find_stored(module->computations.items[id], target);
    *changes |= stored && recompute(module->computations.items[id], target, stored);
  }
  return NULL;
}
