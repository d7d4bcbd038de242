// The gradient of a loop that reads a[i] adds, at each turn, a whole array that is zero but for one row. Here only that
// row is added.
//
// Adding zero turns -0 into +0, and skipping it does not. But a sum is -0 only if both its terms are. So once the state
// holds no -0 it never will, and until then the turns are left as they are. That is seldom more than one.
#include <string.h>

#include "compiler/passes/list.h"
#include "compiler/rewrite/match.h"
#include "compiler/rewrite/trip_count.h"

enum { LEAST_ELEMENTS = 256, SMALLER_SHARE = 4, MOST_DEPTH = 8 };

static bool is_zeros(const td_instruction *x) {
  static const char zero[16];
  const void *value = td_splat_constant(x);
  return value && memcmp(value, zero, td_type_size(x->shape->type)) == 0;
}

static bool scatters_by(td_arena *arena, const td_instruction *x, const char *formula) {
  return x->opcode == TD_OP_SCATTER && x->operand_count == 3 &&
         strcmp(td_spell_formula(arena, x->called[0], "ab"), formula) == 0;
}

static bool only_pads_edges(const td_instruction *pad) {
  const td_attributes *a = pad->attributes;
  for (size_t d = 0; d < pad->shape->rank; d++) {
    if (a->pad_low.items[d] < 0 || a->pad_high.items[d] < 0 || a->pad_interior.items[d]) return false;
  }
  return true;
}

static bool is_sparse(td_arena *arena, const td_instruction *x, int depth) {
  td_instruction *const *operands = x->operands;
  int64_t most = td_count_of(x) / SMALLER_SHARE;
  switch (x->opcode) {
  case TD_OP_ADD:
    return depth < MOST_DEPTH && is_sparse(arena, operands[0], depth + 1) && is_sparse(arena, operands[1], depth + 1);
  case TD_OP_DYNAMIC_UPDATE_SLICE: return is_zeros(operands[0]) && td_count_of(operands[1]) <= most;
  case TD_OP_PAD: return is_zeros(operands[1]) && only_pads_edges(x) && td_count_of(operands[0]) <= most;
  default: return scatters_by(arena, x, "add(a,b)") && is_zeros(operands[0]) && td_count_of(operands[2]) <= most;
  }
}

// NULL unless `x` adds something sparse to it.
static hlo_value dense_term(td_arena *arena, const td_instruction *x) {
  if (x->opcode != TD_OP_ADD) return NULL;
  return is_sparse(arena, x->operands[1], 0)   ? x->operands[0]
         : is_sparse(arena, x->operands[0], 0) ? x->operands[1]
                                               : NULL;
}

// As the gradient of a[i] = x does.
static bool clears_a_part(td_arena *arena, const td_instruction *x) {
  if (x->opcode == TD_OP_DYNAMIC_UPDATE_SLICE) return is_zeros(x->operands[1]);
  return scatters_by(arena, x, "b") && is_zeros(x->operands[2]);
}

// Marks the additions on the way from one part of the state to its next value, if nothing else lies there.
static bool mark_sparse_adds(td_arena *arena, const td_computation *body, size_t part, bool *is_marked) {
  hlo_value x = body->root->operands[part];
  td_type type = x->shape->type;
  if (!td_shape_is_array(x->shape) || type == TD_PRED || td_type_of(type)->encoding == TD_ENCODING_POWER_OF_TWO)
    return false;
  if (td_count_of(x) < LEAST_ELEMENTS || !dense_term(arena, x)) return false;
  td_instructions adds = {0};
  for (hlo_value dense = NULL; (dense = dense_term(arena, x)) || clears_a_part(arena, x);
       x = dense ? dense : x->operands[0]) {
    if (dense) TD_PUSH(arena, &adds, x);
  }
  bool is_state = x->opcode == TD_OP_GET_TUPLE_ELEMENT && x->operands[0]->opcode == TD_OP_PARAMETER &&
                  (size_t)x->attributes->index == part;
  for (size_t i = 0; is_state && i < adds.count; i++) is_marked[adds.items[i]->id] = true;
  return is_state;
}

// `operands` has room for the array and the row, and then the row's start along each dimension.
static hlo_value add_row(td_rewriter *r, hlo_value dense, hlo_value row, hlo_value *operands) {
  size_t rank = dense->shape->rank;
  operands[0] = operands[1] = dense;
  hlo_value old =
      td_emit_plain(r, TD_OP_DYNAMIC_SLICE, TD_ATTRIBUTES(r, .slice_sizes = td_dims_of(row)), 1 + rank, operands + 1);
  operands[1] = td_emit_binary(r, TD_OP_ADD, old, row);
  return td_emit_plain(r, TD_OP_DYNAMIC_UPDATE_SLICE, NULL, 2 + rank, operands);
}

// `sparse` is in the old body, and `copies` has the new value of each instruction there.
static hlo_value add_sparse(td_rewriter *r, hlo_value dense, const td_instruction *sparse, const hlo_value *copies) {
  if (sparse->opcode == TD_OP_ADD)
    return add_sparse(r, add_sparse(r, dense, sparse->operands[0], copies), sparse->operands[1], copies);
  hlo_value *operands = TD_NEW(r->arena, hlo_value, 3 + dense->shape->rank);
  for (size_t i = 0; i < sparse->operand_count; i++) operands[i] = copies[sparse->operands[i]->id];
  if (sparse->opcode == TD_OP_SCATTER) return td_emit_copy(r, sparse, (hlo_value[]){dense, operands[1], operands[2]});
  if (sparse->opcode != TD_OP_PAD) return add_row(r, dense, operands[1], operands);
  for (size_t d = 0; d < dense->shape->rank; d++)
    operands[2 + d] = td_emit_bits(r, TD_S64, (uint64_t)sparse->attributes->pad_low.items[d]);
  return add_row(r, dense, operands[0], operands);
}

static td_computation *rebuild_body(td_rewriter *r, const td_computation *body, const bool *is_marked) {
  td_rewrite_charge(r, body);
  td_rewriter turn = td_rewrite_callee(r, body->name);
  hlo_value *copies = TD_NEW(r->arena, hlo_value, body->instructions.count);
  for (size_t id = 0; id < body->instructions.count; id++) {
    const td_instruction *x = body->instructions.items[id];
    if (x->opcode == TD_OP_PARAMETER) {
      copies[id] = td_emit_parameter(&turn, x->shape);
    } else if (is_marked[id]) {
      hlo_value dense = dense_term(r->arena, x);
      copies[id] = add_sparse(&turn, copies[dense->id], x->operands[dense == x->operands[0]], copies);
    } else {
      copies[id] = td_emit_among(&turn, x, copies);
    }
  }
  turn.computation->root = copies[body->root->id];
  return turn.computation;
}

static hlo_value has_negative_zero(td_rewriter *r, hlo_value x) {
  if (td_type_is(x->shape->type, TD_CLASS_COMPLEX)) {
    hlo_value real = has_negative_zero(r, td_emit_unary(r, TD_OP_REAL, x));
    return td_emit_binary(r, TD_OP_OR, real, has_negative_zero(r, td_emit_unary(r, TD_OP_IMAG, x)));
  }
  td_type type = td_working_type(x->shape->type), word = td_type_with(TD_CLASS_UNSIGNED, td_type_of(type)->bits);
  hlo_value bits = td_emit_bitcast_convert(r, td_emit_convert(r, x, type), word);
  hlo_value matches = td_emit_compare(r, TD_DIR_EQ, bits, td_emit_bits(r, word, td_float_encode(type, -0.0)));
  td_ints all = {x->shape->rank, td_sequence(r->arena, x->shape->rank)};
  return td_emit_reduce(r, TD_OP_OR, matches, td_emit_bits(r, TD_PRED, 0), all);
}

// Runs the loop as it is while these parts of its state hold a -0. Returns the state then.
static hlo_value clear_negative_zeros(td_rewriter *r, const td_instruction *loop, const bool *is_doubtful) {
  hlo_value state = loop->operands[0];
  td_rewriter test = td_rewrite_callee(r, loop->called[0]->name);
  hlo_value present = td_emit_parameter(&test, loop->shape), any = td_emit_bits(&test, TD_PRED, 0);
  for (size_t part = 0; part < state->operand_count; part++) {
    if (is_doubtful[part])
      any = td_emit_binary(&test, TD_OP_OR, any, has_negative_zero(&test, td_emit_element(&test, present, part)));
  }
  test.computation->root = td_emit_binary(&test, TD_OP_AND, td_emit_body(&test, loop->called[0], &present), any);
  td_instruction first = *loop;
  first.called = (td_computation *[]){test.computation, loop->called[1]};
  hlo_value cleared = td_emit_copy(r, &first, &state), *parts = TD_NEW(r->arena, hlo_value, state->operand_count);
  for (size_t part = 0; part < state->operand_count; part++)
    parts[part] = td_changes_part(loop, part) ? td_emit_element(r, cleared, part) : state->operands[part];
  return td_emit_tuple(r, state->operand_count, parts);
}

static hlo_value rewrite_loop(td_rewriter *r, td_instruction *loop) {
  if (loop->opcode != TD_OP_WHILE || r->depth) return NULL;
  const td_computation *body = loop->called[1];
  hlo_value state = loop->operands[0];
  if (state->opcode != TD_OP_TUPLE || body->root->opcode != TD_OP_TUPLE || !td_rewrite_can_copy(r, body)) return NULL;
  td_rewrite_charge(r, body);  // Many loops may share it.
  bool *is_marked = TD_NEW(r->arena, bool, body->instructions.count), is_found = false, has_doubts = false;
  bool *is_doubtful = TD_NEW(r->arena, bool, state->operand_count);
  for (size_t part = 0; part < state->operand_count; part++) {
    if (!mark_sparse_adds(r->arena, body, part, is_marked)) continue;
    const td_instruction *initial = state->operands[part];
    is_found = true;
    has_doubts |= is_doubtful[part] = !td_type_is(initial->shape->type, TD_CLASS_INTEGER) && !is_zeros(initial);
  }
  // The condition of a counted loop may be asked twice.
  uint64_t turns = 0;
  if (!is_found || (has_doubts && (!td_trip_count(loop, &turns) || turns < 2))) return NULL;
  if (!td_rewrite_can_copy(r, body)) return NULL;
  td_instruction rewritten = *loop;
  rewritten.called = (td_computation *[]){loop->called[0], rebuild_body(r, body, is_marked)};
  if (has_doubts && !td_rewrite_can_copy(r, loop->called[0])) return NULL;
  if (has_doubts) state = clear_negative_zeros(r, loop, is_doubtful);
  return td_emit_copy(r, &rewritten, &state);
}

td_status td_add_sparsely(td_module *module) {
  return td_rewrite_module(module, rewrite_loop, NULL);
}
