#include "compiler/plan/updates.h"

#include "compiler/rewrite/trip_count.h"

enum {
  LEAST_BYTES = 256,   // A smaller array is as soon copied.
  SMALLER_SHARE = 4,   // Of what is worth setting aside.
  MOST_VISITS = 1024,  // For one array, so that the work stays linear.
};

typedef struct note {
  td_instructions users;
  bool is_placed;
  size_t read_mark, dependency_mark, placing_mark;  // The number of the last search that came here.
} note;

typedef struct planner {
  td_arena *arena;
  const bool *effects;
  bool *fused;
  note *notes;  // By id.
  td_instructions order;
  // The present search.
  size_t search, visits;
  const td_instruction *writer, *target;  // The target is the writer's operand: the array, or a loop's tuple.
  size_t bytes;
  td_instructions early;  // What must run before the writer, and so must be stored.
} planner;

static bool is_another_name(const planner *p, const td_instruction *x) {
  return x->opcode == TD_OP_RESHAPE && !p->fused[x->id] && !p->fused[x->operands[0]->id];
}

// Whether it can run before the writer, which includes that all that it still waits for can.
static bool can_go_first(planner *p, const td_instruction *x) {
  note *n = &p->notes[x->id];
  if (n->is_placed || n->dependency_mark == p->search) return true;
  n->dependency_mark = p->search;
  bool may_hang = x->opcode == TD_OP_WHILE || x->opcode == TD_OP_CONDITIONAL;
  if (x == p->writer || may_hang || td_instruction_has_effect(x, p->effects)) return false;
  for (size_t i = 0; i < x->operand_count; i++) {
    if (++p->visits > MOST_VISITS || !can_go_first(p, x->operands[i])) return false;
  }
  return true;
}

static bool writes_in_place(const td_instruction *x) {
  return x->opcode == TD_OP_DYNAMIC_UPDATE_SLICE || x->opcode == TD_OP_SCATTER || x->opcode == TD_OP_WHILE;
}

static bool run_first(planner *p, td_instruction *x) {
  if (p->fused[x->id] && writes_in_place(x)) return false;  // Its array may have no memory.
  TD_PUSH(p->arena, &p->early, x);
  return can_go_first(p, x);
}

// Whether `x`, which is fused or a tuple, is used by an instruction after the writer.
static bool is_used_later(planner *p, const td_instruction *x) {
  td_instructions users = p->notes[x->id].users;
  for (size_t i = 0; i < users.count; i++) {
    const td_instruction *user = users.items[i];
    if (++p->visits > MOST_VISITS) return true;
    if (p->fused[user->id] ? is_used_later(p, user) : user != p->writer && !p->notes[user->id].is_placed) return true;
  }
  return false;
}

static bool end_reads(planner *p, td_instruction *x);

static bool end_read(planner *p, td_instruction *x, td_instruction *user) {
  if (user == p->writer) return x == p->target || (p->fused[x->id] && run_first(p, x));
  if (user == p->target && user->opcode == TD_OP_TUPLE) return true;
  if (user->opcode == TD_OP_TUPLE) return p->notes[user->id].is_placed && !is_used_later(p, user);
  if (!p->fused[user->id] && !is_another_name(p, user)) return p->notes[user->id].is_placed || run_first(p, user);
  bool is_small = td_shape_bytes(user->shape) * SMALLER_SHARE <= p->bytes;
  return is_small && p->fused[user->id] && is_used_later(p, user) ? run_first(p, user) : end_reads(p, user);
}

// Whether all that reads the array by way of `x` can be done before the writer.
static bool end_reads(planner *p, td_instruction *x) {
  note *n = &p->notes[x->id];
  if (n->read_mark == p->search) return true;
  n->read_mark = p->search;
  for (size_t i = 0; i < n->users.count; i++) {
    if (++p->visits > MOST_VISITS || !end_read(p, x, n->users.items[i])) return false;
  }
  return true;
}

static void place(planner *p, td_instruction *x) {
  p->notes[x->id].is_placed = true;
  TD_PUSH(p->arena, &p->order, x);
}

static void place_with_inputs(planner *p, td_instruction *x) {
  note *n = &p->notes[x->id];
  if (n->is_placed || n->placing_mark == p->search) return;
  n->placing_mark = p->search;
  for (size_t i = 0; i < x->operand_count; i++) place_with_inputs(p, x->operands[i]);
  if (!p->fused[x->id]) place(p, x);
}

// An argument of the program stays its caller's, unless it is donated.
static bool may_be_overwritten(const td_computation *computation, const td_instruction *array) {
  while (array->opcode == TD_OP_GET_TUPLE_ELEMENT) array = array->operands[0];
  const td_module *module = computation->module;
  if (array->opcode == TD_OP_PARAMETER) return computation != module->entry || module->aliases.count;
  return array->opcode != TD_OP_CONSTANT;
}

static void prepare_update(planner *p, const td_computation *computation, const td_instruction *target,
                           td_instruction *array) {
  if (!td_shape_is_array(array->shape) || td_shape_bytes(array->shape) < LEAST_BYTES) return;
  while (is_another_name(p, array)) array = array->operands[0];
  if (!may_be_overwritten(computation, array)) return;
  p->search++;
  p->visits = p->early.count = 0;
  p->target = target;
  p->bytes = td_shape_bytes(array->shape);
  if (!end_reads(p, array)) return;
  for (size_t i = 0; i < p->early.count; i++) p->fused[p->early.items[i]->id] = false;
  for (size_t i = 0; i < p->early.count; i++) place_with_inputs(p, p->early.items[i]);
}

static void prepare_updates(planner *p, const td_computation *computation, const td_instruction *writer) {
  p->writer = writer;
  size_t count = writer->opcode == TD_OP_SCATTER ? writer->operand_count / 2 : 1;
  for (size_t i = 0; i < count; i++) prepare_update(p, computation, writer->operands[i], writer->operands[i]);
  const td_instruction *state = writer->operands[0];
  for (size_t i = 0; state->opcode == TD_OP_TUPLE && i < state->operand_count; i++) {
    if (td_changes_part(writer, i)) prepare_update(p, computation, state, state->operands[i]);
  }
}

td_instructions td_order_around_updates(const td_computation *computation, const bool *effects, bool *fused) {
  td_instructions all = computation->instructions;
  td_arena *arena = computation->module->arena;
  planner p = {arena, effects, fused, TD_NEW(arena, note, all.count)};
  bool has_writer = false;
  for (size_t id = 0; id < all.count; id++) has_writer |= writes_in_place(all.items[id]);
  for (size_t id = 0; has_writer && id < all.count; id++) {
    td_instruction *x = all.items[id];
    for (size_t i = 0; i < x->operand_count; i++) TD_PUSH(arena, &p.notes[x->operands[i]->id].users, x);
  }
  for (size_t id = 0; id < all.count; id++) {
    if (fused[id] || p.notes[id].is_placed) continue;
    if (writes_in_place(all.items[id])) prepare_updates(&p, computation, all.items[id]);
    place(&p, all.items[id]);
  }
  return p.order;
}
