// Rebuilds while loops. What does not change is computed once, ahead of the loop. What is cheaper to make than to load
// moves into it. State that nothing needs is dropped.
#include "compiler/passes/list.h"
#include "compiler/rewrite/trip_count.h"
#include "core/base/map.h"

// What hoisted values may occupy for the length of one loop, beyond what its body had to hold anyway.
enum { SPARE_BYTES = 1 << 20 };

typedef struct motion {
  td_map used_results;  // For a loop, a bool for each part of its state. A loop that is absent has all of them used.
  td_map effects;       // For a computation, a pointer to a bool. Ids will not do, as computations are added.
} motion;

// One element of the state tuple.
typedef struct part {
  hlo_value initial;
  const td_instruction *next;
  bool is_fixed, is_live, is_read;
  size_t place;  // In the new state.
} part;

// One instruction of the body.
typedef struct node {
  bool is_live, is_fixed, is_inside, is_outside;
  int64_t source_count;  // If it is fixed: the most elements of the real data or work that it is made from.
  size_t place;          // In the new state, if it is hoisted.
} node;

typedef struct loop {
  const td_instruction *instruction;
  const td_instructions *body;
  size_t part_count;
  part *parts;
  node *nodes;
} loop;

static bool has_effect(td_rewriter *r, const td_instruction *instruction) {
  bool found = td_op_is(instruction->opcode, TD_IS_EFFECT);
  for (size_t k = 0; k < instruction->called_count && !found; k++) {
    const td_computation *callee = instruction->called[k];
    void **known = td_map_slot(r->arena, &((motion *)r->pass->context)->effects, &callee, sizeof callee);
    for (size_t i = 0; !*known && !found && i < callee->instructions.count; i++)
      found = has_effect(r, callee->instructions.items[i]);
    if (!*known) *known = TD_COPY(r->arena, bool, &found, 1);
    found = *(bool *)*known;
  }
  return found;
}

static part *part_read_by(const loop *l, const td_instruction *x) {
  bool reads = x->opcode == TD_OP_GET_TUPLE_ELEMENT && x->operands[0]->opcode == TD_OP_PARAMETER;
  return reads ? &l->parts[x->attributes->index] : NULL;
}

static bool reads_state_in_parts(const td_computation *computation) {
  for (size_t i = 0; i < computation->instructions.count; i++) {
    const td_instruction *x = computation->instructions.items[i];
    for (size_t k = 0; k < x->operand_count && x->opcode != TD_OP_GET_TUPLE_ELEMENT; k++) {
      if (x->operands[k]->opcode == TD_OP_PARAMETER) return false;
    }
  }
  return true;
}

static bool is_scalar_constant(const td_instruction *x) {
  return x->opcode == TD_OP_CONSTANT && td_count_of(x) == 1;
}

static bool is_sunk(const part *p) {
  const td_instruction *x = p->initial;
  return p->is_fixed && (is_scalar_constant(x) || x->opcode == TD_OP_IOTA || x->opcode == TD_OP_BROADCAST);
}

// What a part that is sunk is still made from, or NULL.
static hlo_value source_of(const part *p) {
  return p->initial->operand_count && !is_scalar_constant(p->initial->operands[0]) ? p->initial->operands[0] : NULL;
}

// What the new state holds for a part, or NULL.
static hlo_value carried_for(const part *p) {
  return !p->is_read ? NULL : is_sunk(p) ? source_of(p) : p->initial;
}

static void find_live(td_rewriter *r, const loop *l) {
  const bool *used = td_map_get(&((motion *)r->pass->context)->used_results, &l->instruction, sizeof l->instruction);
  const td_instructions *condition = &l->instruction->called[0]->instructions;
  for (size_t i = 0; i < condition->count; i++) {
    part *p = part_read_by(l, condition->items[i]);
    if (p) p->is_live = p->is_read = true;
  }
  TD_VECTOR(const td_instruction *) pending = {0};
  for (part *p = l->parts; p < l->parts + l->part_count; p++) {
    p->is_live |= !used || used[p - l->parts];
    if (p->is_live && !p->is_fixed) TD_PUSH(r->arena, &pending, p->next);
  }
  for (size_t i = 0; i < l->body->count; i++) {
    if (has_effect(r, l->body->items[i])) TD_PUSH(r->arena, &pending, l->body->items[i]);
  }
  while (pending.count) {
    const td_instruction *x = pending.items[--pending.count];
    if (l->nodes[x->id].is_live) continue;
    l->nodes[x->id].is_live = true;
    part *p = part_read_by(l, x);
    if (p) p->is_live = true;
    if (p) TD_PUSH(r->arena, &pending, p->next);
    for (size_t k = 0; !p && k < x->operand_count; k++) TD_PUSH(r->arena, &pending, x->operands[k]);
  }
}

static int64_t elements_of(const td_instruction *x) {
  return td_shape_is_array(x->shape) ? td_count_of(x) : 0;
}

static int64_t source_count_of(const loop *l, const td_instruction *x) {
  const part *p = part_read_by(l, x);
  if (p && is_sunk(p)) return source_of(p) ? td_count_of(source_of(p)) : 0;
  if (is_scalar_constant(x) || x->opcode == TD_OP_IOTA) return 0;
  bool is_light = td_op_is(x->opcode, TD_IS_VIEW) || x->opcode == TD_OP_PAD ||
                  (td_op_is(x->opcode, TD_IS_ELEMENTWISE) && !td_op_is(x->opcode, TD_IS_TRANSCENDENTAL));
  int64_t most = is_light ? 0 : elements_of(x);
  for (size_t k = 0; is_light && k < x->operand_count; k++)
    most = TD_MAX(most, l->nodes[x->operands[k]->id].source_count);
  return TD_MIN(most, elements_of(x));
}

// Gives the bytes that hoisted values may take. A product's operands and result are in memory during the loop anyway.
static size_t find_fixed(td_rewriter *r, const loop *l) {
  uint64_t trips = 0;
  bool is_counted = td_trip_count(l->instruction, &trips);
  size_t held = 0;
  for (size_t i = 0; i < l->body->count; i++) {
    const td_instruction *x = l->body->items[i];
    const part *p = part_read_by(l, x);
    node *n = &l->nodes[i];
    // An inner loop may never end, so it can leave only a loop that is sure to run it.
    bool may_hang = x->opcode == TD_OP_WHILE || x->opcode == TD_OP_CONDITIONAL;
    n->is_fixed = p ? p->is_fixed : x->opcode != TD_OP_PARAMETER && (is_counted || !may_hang) && !has_effect(r, x);
    n->is_fixed &= !is_counted || trips > 1;
    bool multiplies = x->opcode == TD_OP_DOT || x->opcode == TD_OP_CONVOLUTION;
    for (size_t k = 0; !p && k < x->operand_count; k++) {
      n->is_fixed &= l->nodes[x->operands[k]->id].is_fixed;
      if (multiplies && l->nodes[x->operands[k]->id].is_fixed)
        held = TD_MAX(held, td_shape_bytes(x->operands[k]->shape));
    }
    if (n->is_fixed) n->source_count = source_count_of(l, x);
    if (n->is_fixed && multiplies) held = TD_MAX(held, td_shape_bytes(x->shape));
  }
  return held + SPARE_BYTES;
}

static bool is_worth_hoisting(const loop *l, const td_instruction *x) {
  const node *n = &l->nodes[x->id];
  return n->is_fixed && n->source_count && n->source_count == elements_of(x) && !part_read_by(l, x) &&
         (!td_op_is(x->opcode, TD_IS_VIEW) || x->opcode == TD_OP_TRANSPOSE);
}

// Decides on which side each instruction is needed, and adds those that cross over to `hoisted`.
static void place_instructions(td_rewriter *r, const loop *l, td_instructions *hoisted) {
  size_t room = find_fixed(r, l);
  for (part *p = l->parts; p < l->parts + l->part_count; p++) {
    if (p->is_live && !p->is_fixed) p->is_read = l->nodes[p->next->id].is_inside = true;
  }
  for (size_t i = l->body->count; i--;) {
    hlo_value x = l->body->items[i];
    node *n = &l->nodes[i];
    n->is_inside |= has_effect(r, x);
    if (n->is_inside && is_worth_hoisting(l, x)) {
      size_t bytes = x->opcode == TD_OP_CONSTANT ? 0 : td_shape_bytes(x->shape);
      if (bytes <= room) {
        room -= bytes;
        n->is_inside = false;
        n->is_outside = true;
        TD_PUSH(r->arena, hoisted, x);
      }
    }
    part *p = part_read_by(l, x);
    if (p) p->is_read |= n->is_inside;
    for (size_t k = 0; !p && k < x->operand_count; k++) {
      l->nodes[x->operands[k]->id].is_inside |= n->is_inside;
      l->nodes[x->operands[k]->id].is_outside |= n->is_outside;
    }
  }
}

static hlo_value read_part(td_rewriter *r, const part *p, hlo_value state) {
  hlo_value source = carried_for(p) ? td_emit_element(r, state, p->place) : NULL;
  if (!is_sunk(p)) return source;
  if (!source && p->initial->operand_count) source = td_emit_copy(r, p->initial->operands[0], NULL);
  return td_emit_copy(r, p->initial, &source);
}

static td_computation *rebuild_condition(td_rewriter *r, const loop *l, const td_shape *shape) {
  const td_computation *old = l->instruction->called[0];
  td_rewriter test = td_rewrite_callee(r, old->name);
  hlo_value state = td_emit_parameter(&test, shape), *copies = TD_NEW(r->arena, hlo_value, old->instructions.count);
  for (size_t i = 0; i < old->instructions.count; i++) {
    const td_instruction *x = old->instructions.items[i];
    if (x->opcode == TD_OP_PARAMETER) continue;
    copies[i] = part_read_by(l, x) ? read_part(&test, part_read_by(l, x), state) : td_emit_among(&test, x, copies);
  }
  test.computation->root = copies[old->root->id];
  return test.computation;
}

static td_computation *rebuild_body(td_rewriter *r, const loop *l, const td_shape *shape, td_instructions hoisted) {
  td_rewriter turn = td_rewrite_callee(r, l->instruction->called[1]->name);
  hlo_value state = td_emit_parameter(&turn, shape), *copies = TD_NEW(r->arena, hlo_value, l->body->count);
  hlo_value *next = TD_NEW(r->arena, hlo_value, shape->tuple_size);
  for (size_t i = 0; i < hoisted.count; i++) {
    size_t id = hoisted.items[i]->id;
    copies[id] = next[l->nodes[id].place] = td_emit_element(&turn, state, l->nodes[id].place);
  }
  for (size_t i = 0; i < l->body->count; i++) {
    const td_instruction *x = l->body->items[i];
    if (!l->nodes[i].is_inside) continue;
    copies[i] = part_read_by(l, x) ? read_part(&turn, part_read_by(l, x), state) : td_emit_among(&turn, x, copies);
  }
  for (const part *p = l->parts; p < l->parts + l->part_count; p++) {
    if (carried_for(p)) next[p->place] = p->is_fixed ? td_emit_element(&turn, state, p->place) : copies[p->next->id];
  }
  turn.computation->root = td_emit_tuple(&turn, shape->tuple_size, next);
  return turn.computation;
}

static hlo_value rebuild(td_rewriter *r, const loop *l, td_instructions hoisted) {
  hlo_value *ahead = TD_NEW(r->arena, hlo_value, l->body->count);
  for (size_t i = 0; i < l->body->count; i++) {
    const td_instruction *x = l->body->items[i];
    if (l->nodes[i].is_outside)
      ahead[i] = part_read_by(l, x) ? part_read_by(l, x)->initial : td_emit_among(r, x, ahead);
  }
  td_instructions carried = {0};
  for (part *p = l->parts; p < l->parts + l->part_count; p++) {
    p->place = carried.count;
    if (carried_for(p)) TD_PUSH(r->arena, &carried, carried_for(p));
  }
  for (size_t i = 0; i < hoisted.count; i++) {
    l->nodes[hoisted.items[i]->id].place = carried.count;
    TD_PUSH(r->arena, &carried, ahead[hoisted.items[i]->id]);
  }
  hlo_value state = td_emit_tuple(r, carried.count, carried.items);
  td_computation *called[] = {rebuild_condition(r, l, state->shape), rebuild_body(r, l, state->shape, hoisted)};
  // Appended as it is, so that the rule does not take it up again.
  td_instruction prototype = *l->instruction;
  prototype.shape = state->shape;
  prototype.operands = &state;
  prototype.called = called;
  hlo_value outcome = td_computation_append(r->computation, &prototype);
  hlo_value *results = TD_NEW(r->arena, hlo_value, l->part_count);
  for (size_t i = 0; i < l->part_count; i++) {
    const part *p = &l->parts[i];
    results[i] = p->is_live && !p->is_fixed ? td_emit_element(r, outcome, p->place) : p->initial;
  }
  return td_emit_tuple(r, l->part_count, results);
}

static hlo_value move_work(td_rewriter *r, td_instruction *instruction) {
  if (instruction->opcode == TD_OP_GET_TUPLE_ELEMENT && instruction->operands[0]->opcode == TD_OP_TUPLE)
    return instruction->operands[0]->operands[instruction->attributes->index];
  if (instruction->opcode != TD_OP_WHILE) return NULL;
  const td_computation *condition = instruction->called[0], *body = instruction->called[1];
  hlo_value initial = instruction->operands[0];
  if (initial->opcode != TD_OP_TUPLE || body->root->opcode != TD_OP_TUPLE) return NULL;
  // A body that many loops share is looked at for each, so looking is what is charged.
  for (size_t k = 0; k < 2; k++) {
    if (!td_rewrite_can_copy(r, instruction->called[k])) return NULL;
    td_rewrite_charge(r, instruction->called[k]);
  }
  if (!reads_state_in_parts(condition) || !reads_state_in_parts(body)) return NULL;

  loop l = {instruction, &body->instructions, initial->operand_count, TD_NEW(r->arena, part, initial->operand_count),
            TD_NEW(r->arena, node, body->instructions.count)};
  for (size_t i = 0; i < l.part_count; i++) {
    hlo_value next = body->root->operands[i];
    l.parts[i] = (part){initial->operands[i], next, part_read_by(&l, next) == &l.parts[i]};
  }
  find_live(r, &l);
  td_instructions hoisted = {0};
  place_instructions(r, &l, &hoisted);
  bool changes = hoisted.count;
  for (size_t i = 0; i < l.part_count; i++) changes |= carried_for(&l.parts[i]) != l.parts[i].initial;
  return changes ? rebuild(r, &l, hoisted) : NULL;
}

static void find_used_results(motion *m, const td_computation *computation) {
  td_arena *arena = computation->module->arena;
  for (size_t i = 0; i < computation->instructions.count; i++) {
    const td_instruction *x = computation->instructions.items[i];
    if (x->opcode == TD_OP_WHILE && x != computation->root)
      *td_map_slot(arena, &m->used_results, &x, sizeof x) = TD_NEW(arena, bool, x->shape->tuple_size);
    for (size_t k = 0; k < x->operand_count; k++) {
      if (x->operands[k]->opcode != TD_OP_WHILE) continue;
      bool **used = (bool **)td_map_slot(arena, &m->used_results, &x->operands[k], sizeof x);
      if (x->opcode != TD_OP_GET_TUPLE_ELEMENT) *used = NULL;
      if (*used) (*used)[x->attributes->index] = true;
    }
  }
}

td_status td_optimize_loops(td_module *module) {
  motion m = {0};
  for (size_t id = 0; id < module->computations.count; id++) find_used_results(&m, module->computations.items[id]);
  return td_rewrite_module(module, move_work, &m);
}
