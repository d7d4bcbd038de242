// A scan is a loop over the places of one dimension. One that is a plain cumulative sum, or the like, becomes the
// reduce-window that td_block_scans makes parallel.
#include <math.h>

#include "compiler/expand/rules.h"
#include "compiler/rewrite/match.h"

static hlo_value place_of(td_rewriter *r, const td_instruction *scan, hlo_value turn) {
  if (!scan->attributes->is_reverse) return turn;
  int64_t length = scan->operands[0]->shape->dims[scan->attributes->dimensions.items[0]];
  return td_emit_binary(r, TD_OP_SUBTRACT, td_emit_bits(r, TD_S64, (uint64_t)length - 1), turn);
}

// The state is the inputs, and then the scan's results: outputs and carries.
static void take_turn(td_rewriter *r, hlo_value turn, hlo_value *state, const void *context) {
  const td_instruction *scan = context;
  const td_computation *callee = scan->called[0];
  size_t axis = (size_t)scan->attributes->dimensions.items[0], carries = (size_t)scan->attributes->carry_count;
  size_t inputs = scan->operand_count - carries, outputs = scan->shape->tuple_size - carries;
  hlo_value place = place_of(r, scan, turn), *arguments = TD_NEW(r->arena, hlo_value, scan->operand_count);
  for (size_t i = 0; i < scan->operand_count; i++) {
    hlo_value x = i < inputs ? td_emit_dynamic_range(r, state[i], axis, place, 1) : state[outputs + i];
    arguments[i] = td_emit_reshape(r, x, td_dims_of(callee->parameters.items[i]));
  }
  hlo_value given = td_emit_body(r, callee, arguments), *results = state + inputs;
  for (size_t i = 0; i < outputs + carries; i++) {
    hlo_value x = td_emit_element(r, given, i);
    if (i < outputs) {
      int64_t *dims = TD_COPY(r->arena, int64_t, results[i]->shape->dims, results[i]->shape->rank);
      dims[axis] = 1;
      x = td_emit_reshape(r, x, (td_ints){results[i]->shape->rank, dims});
      x = td_emit_update_range(r, results[i], axis, place, x);
    }
    results[i] = x;
  }
}

// The value that changes nothing in the one op of a cumulative scan. NULL for any other scan.
static hlo_value find_identity(td_rewriter *r, const td_instruction *scan) {
  const td_instruction *root = scan->called[0]->root;
  if (scan->attributes->is_associative != TD_CLAIMED || scan->operand_count != 2 || scan->attributes->carry_count != 1)
    return NULL;
  if (root->opcode != TD_OP_TUPLE || root->operand_count != 2 || root->operands[0] != root->operands[1]) return NULL;
  const td_instruction *op = root->operands[0];
  if (op->operand_count != 2 || op->operands[0] == op->operands[1] || op->operands[0]->opcode != TD_OP_PARAMETER ||
      op->operands[1]->opcode != TD_OP_PARAMETER)
    return NULL;
  td_type type = op->shape->type;
  if (!td_type_is(type, TD_CLASS_REAL_NUMBER) || (td_type_is(type, TD_CLASS_FLOAT) && td_type_of(type)->bits < 16))
    return NULL;
  switch (op->opcode) {
  case TD_OP_ADD: return td_emit_number(r, type, -0.0);
  case TD_OP_MULTIPLY: return td_emit_number(r, type, 1);
  case TD_OP_MAXIMUM: return td_emit_convert(r, td_emit_number(r, TD_F64, -INFINITY), type);
  case TD_OP_MINIMUM: return td_emit_convert(r, td_emit_number(r, TD_F64, INFINITY), type);
  default: return NULL;
  }
}

static hlo_value accumulate(td_rewriter *r, const td_instruction *scan, hlo_value identity) {
  hlo_value x = scan->operands[0], start = scan->operands[1];
  td_opcode opcode = scan->called[0]->root->operands[0]->opcode;
  size_t rank = x->shape->rank, axis = (size_t)scan->attributes->dimensions.items[0];
  bool is_reverse = scan->attributes->is_reverse;
  const td_attributes *window =
      TD_ATTRIBUTES(r, .window = td_cumulative_window(r->arena, td_dims_of(x), axis, is_reverse));
  x = td_emit_calling(r, TD_OP_REDUCE_WINDOW, window, td_emit_reducer(r, opcode, x->shape->type),
                      TD_VALUES(x, identity));
  td_ints others = td_ints_others(r->arena, rank, scan->attributes->dimensions);
  x = td_emit_binary(r, opcode, x, td_emit_broadcast(r, start, td_dims_of(x), others));
  hlo_value last = td_emit_range(r, x, axis, is_reverse ? 0 : x->shape->dims[axis] - 1, 1);
  return td_emit_tuple(r, TD_VALUES(x, td_emit_reshape(r, last, td_dims_of(start))));
}

hlo_value td_expand_scan(td_rewriter *r, td_instruction *scan) {
  int64_t length = scan->operands[0]->shape->dims[scan->attributes->dimensions.items[0]];
  hlo_value identity = length ? find_identity(r, scan) : NULL;
  if (identity) return accumulate(r, scan, identity);
  size_t carries = (size_t)scan->attributes->carry_count, inputs = scan->operand_count - carries;
  size_t outputs = scan->shape->tuple_size - carries, count = scan->operand_count + outputs;
  hlo_value *state = TD_NEW(r->arena, hlo_value, count);
  for (size_t i = 0; i < scan->operand_count; i++) state[i < inputs ? i : outputs + i] = scan->operands[i];
  for (size_t i = 0; i < outputs; i++)
    state[inputs + i] = td_emit_zeros(r, scan->shape->elements[i].type, td_shape_dims(&scan->shape->elements[i]));
  if (length) td_emit_loop(r, length, 1, count, state, take_turn, scan);
  return td_emit_tuple(r, outputs + carries, state + inputs);
}
