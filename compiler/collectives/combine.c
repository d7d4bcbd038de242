// Meeting costs the same however little is exchanged. So a small collective waits for others of its kind, as do the
// small ops that use it, until something large needs it. Only small arrays are held longer for that.
#include <string.h>

#include "compiler/collectives/collectives.h"
#include "compiler/rewrite/emit.h"
#include "core/hlo/attribute_walk.h"
#include "core/hlo/collectives.h"

enum {
  // What moves in about the time of a few meetings.
  SMALL_CPU_BYTES = 64 << 10,
  SMALL_GPU_BYTES = 1 << 20,
  MOST_HELD_SMALL_ARRAYS = 16,  // Counted by their bytes.
  MOST_KINDS = 16,
};

typedef struct batch {
  td_text key;
  td_instructions members;
} batch;

typedef struct combiner {
  td_arena *arena;
  size_t small_bytes;
  const bool *effects;
  td_instructions order;
  // What has been put off.
  TD_VECTOR(batch) batches;
  td_instructions followers;
  size_t held_bytes;
  bool *is_put_off;  // By id.
} combiner;

static bool is_small(const combiner *c, const td_instruction *x) {
  for (size_t i = 0; i < x->operand_count; i++) {
    if (td_shape_total_bytes(x->operands[i]->shape) > c->small_bytes) return false;
  }
  return td_shape_total_bytes(x->shape) <= c->small_bytes;
}

// The members become the parts of one collective's result.
static void place_batch(combiner *c, td_instructions members) {
  if (members.count > 1) {
    td_instruction *all = TD_COPY(c->arena, td_instruction, members.items[0], 1);
    const td_shape **shapes = TD_NEW(c->arena, const td_shape *, members.count);
    all->operand_count = members.count;
    all->operands = TD_NEW(c->arena, td_instruction *, members.count);
    for (size_t i = 0; i < members.count; i++) {
      td_instruction *member = members.items[i];
      shapes[i] = member->shape;
      all->operands[i] = member->operands[0];
      member->opcode = TD_OP_GET_TUPLE_ELEMENT;
      member->attributes = TD_ATTRIBUTES(c, .index = (int64_t)i);
      member->operands = TD_COPY(c->arena, td_instruction *, &all, 1);
      member->called_count = 0;
    }
    all->shape = td_tuple_shape(c->arena, members.count, shapes);
    TD_PUSH(c->arena, &c->order, all);
  }
  for (size_t i = 0; i < members.count; i++) TD_PUSH(c->arena, &c->order, members.items[i]);
}

static void catch_up(combiner *c) {
  size_t first = c->order.count;
  for (size_t i = 0; i < c->batches.count; i++) place_batch(c, c->batches.items[i].members);
  for (size_t i = 0; i < c->followers.count; i++) TD_PUSH(c->arena, &c->order, c->followers.items[i]);
  for (size_t i = first; i < c->order.count; i++) c->is_put_off[c->order.items[i]->id] = false;
  c->batches.count = c->followers.count = c->held_bytes = 0;
}

static void join_batch(combiner *c, td_instruction *collective) {
  td_text key = {0};
  td_text_printf(c->arena, &key, "%d %d;", collective->opcode, collective->called_count ? collective->shape->type : 0);
  td_attributes_key(c->arena, &key, collective->opcode, collective->attributes);
  batch *found = c->batches.items;
  while (found < TD_END(c->batches) &&
         (found->key.count != key.count || memcmp(found->key.items, key.items, key.count) != 0))
    found++;
  if (found == TD_END(c->batches)) {
    TD_PUSH(c->arena, &c->batches, (batch){key});
    found = &c->batches.items[c->batches.count - 1];
  }
  TD_PUSH(c->arena, &found->members, collective);
  c->held_bytes += TD_MAX(td_shape_bytes(collective->shape), td_shape_bytes(collective->operands[0]->shape));
  c->is_put_off[collective->id] = true;
  if (c->held_bytes >= MOST_HELD_SMALL_ARRAYS * c->small_bytes || c->batches.count == MOST_KINDS) catch_up(c);
}

static void visit(combiner *c, td_instruction *x) {
  bool waits = false, is_collective = td_op_is(x->opcode, TD_IS_COLLECTIVE);
  for (size_t i = 0; i < x->operand_count; i++) waits |= c->is_put_off[x->operands[i]->id];
  bool keeps_place = x->opcode == TD_OP_WHILE || x->opcode == TD_OP_CONDITIONAL || td_has_lasting_effect(x, c->effects);
  if (keeps_place || (waits && (is_collective || !is_small(c, x)))) {
    catch_up(c);
    waits = false;
  }
  // With several operands, an all-to-all means something else.
  if (is_collective && x->opcode != TD_OP_ALL_TO_ALL && is_small(c, x)) {
    join_batch(c, x);
  } else {
    c->is_put_off[x->id] = waits;
    TD_PUSH(c->arena, waits ? &c->followers : &c->order, x);
  }
}

td_status td_combine_collectives(td_module *module, const td_target *target) {
  if (td_rank_count(module->counts) == 1) return NULL;
  const bool *effects = td_module_lasting_effects(module);
  for (size_t id = 0; id < module->computations.count; id++) {
    td_instructions *all = &module->computations.items[id]->instructions;
    combiner c = {module->arena, target->kind == TD_TARGET_CUDA ? SMALL_GPU_BYTES : SMALL_CPU_BYTES, effects,
                  .is_put_off = TD_NEW(module->arena, bool, all->count)};
    for (size_t i = 0; i < all->count; i++) visit(&c, all->items[i]);
    catch_up(&c);
    for (size_t i = 0; i < c.order.count; i++) c.order.items[i]->id = i;
    *all = c.order;
  }
  return NULL;
}
