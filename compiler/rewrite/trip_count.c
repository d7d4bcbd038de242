#include "compiler/rewrite/trip_count.h"

// Holds any integer element, and sums of a few.
__extension__ typedef __int128 wide;

// A part of the loop's state is known by its tuple index, or is the whole of it.
enum { WHOLE_STATE = -1, NOT_STATE = -2 };

static int64_t part_read_by(const td_instruction *x) {
  if (x->opcode == TD_OP_PARAMETER) return WHOLE_STATE;
  bool reads = x->opcode == TD_OP_GET_TUPLE_ELEMENT && x->operands[0]->opcode == TD_OP_PARAMETER;
  return reads ? x->attributes->index : NOT_STATE;
}

// NULL if `state` does not show its parts.
static const td_instruction *part_of(const td_instruction *state, int64_t part) {
  if (part == WHOLE_STATE) return state;
  return part >= 0 && state->opcode == TD_OP_TUPLE ? state->operands[part] : NULL;
}

bool td_changes_part(const td_instruction *loop, size_t part) {
  const td_instruction *next = part_of(loop->called[1]->root, (int64_t)part);
  return !next || part_read_by(next) != (int64_t)part;
}

static bool read_constant(const td_instruction *x, wide *value) {
  if (!x || x->opcode != TD_OP_CONSTANT) return false;
  td_type type = x->shape->type;
  uint64_t code = td_load_bits(type, x->attributes->literal.data, 0);
  *value = td_type_is(type, TD_CLASS_SIGNED) ? (wide)td_sign_extend(type, code) : (wide)code;
  return true;
}

// `x` is in the condition or the body.
static bool read_fixed(const td_instruction *loop, const td_instruction *x, wide *value) {
  int64_t part = part_read_by(x);
  if (part == NOT_STATE) return read_constant(x, value);
  const td_instruction *next = part_of(loop->called[1]->root, part);
  return next && part_read_by(next) == part && read_constant(part_of(loop->operands[0], part), value);
}

static bool read_step(const td_instruction *loop, int64_t counter, wide *step) {
  const td_instruction *next = part_of(loop->called[1]->root, counter);
  if (!next || (next->opcode != TD_OP_ADD && next->opcode != TD_OP_SUBTRACT)) return false;
  bool is_second = next->opcode == TD_OP_ADD && part_read_by(next->operands[1]) == counter;
  if (part_read_by(next->operands[is_second]) != counter) return false;
  if (!read_fixed(loop, next->operands[!is_second], step)) return false;
  if (next->opcode == TD_OP_SUBTRACT) *step = -*step;
  return true;
}

bool td_is_induction(const td_instruction *loop, size_t part, uint64_t *start, uint64_t *step) {
  const td_instruction *initial = part_of(loop->operands[0], (int64_t)part);
  if (!initial || initial->shape->rank || !td_type_is(initial->shape->type, TD_CLASS_INTEGER)) return false;
  wide first = 0, change = 0;
  if (!read_constant(initial, &first) || !read_step(loop, (int64_t)part, &change)) return false;
  *start = (uint64_t)first;
  *step = (uint64_t)change;
  return true;
}

// For a counter that is `gap` below its bound and goes on while `counter DIRECTION bound`. Negative if it never stops.
static wide count_steps(td_direction direction, wide gap, wide step) {
  switch (direction) {
  case TD_DIR_LT: return gap <= 0 ? 0 : step > 0 ? (gap + step - 1) / step : -1;
  case TD_DIR_LE: return count_steps(TD_DIR_LT, gap + 1, step);
  case TD_DIR_GT: return count_steps(TD_DIR_LT, -gap, -step);
  case TD_DIR_GE: return count_steps(TD_DIR_LE, -gap, -step);
  case TD_DIR_EQ: return gap ? 0 : step ? 1 : -1;
  default: return !gap ? 0 : step && gap % step == 0 ? gap / step : -1;
  }
}

static bool count_with(const td_instruction *loop, size_t counter_side, uint64_t *count) {
  const td_instruction *test = loop->called[0]->root;
  int64_t counter = part_read_by(test->operands[counter_side]);
  wide start = 0, step = 0, bound = 0;
  if (!read_constant(part_of(loop->operands[0], counter), &start) || !read_step(loop, counter, &step) ||
      !read_fixed(loop, test->operands[!counter_side], &bound))
    return false;
  // bound < counter is -counter < -bound.
  wide sign = counter_side ? -1 : 1;
  wide steps = count_steps(test->attributes->direction, sign * (bound - start), sign * step);
  const td_type_info *type = td_type_of(test->operands[0]->shape->type);
  wide span = (wide)1 << type->bits, lowest = type->type_class == TD_CLASS_SIGNED ? -span / 2 : 0;
  wide last = start + steps * step;
  if (steps < 0 || last < lowest || last >= lowest + span) return false;
  *count = (uint64_t)steps;
  return true;
}

bool td_trip_count(const td_instruction *loop, uint64_t *count) {
  const td_computation *condition = loop->called[0];
  for (size_t i = 0; i < condition->instructions.count; i++) {
    const td_instruction *instruction = condition->instructions.items[i];
    if (instruction->called_count || td_op_is(instruction->opcode, TD_IS_EFFECT)) return false;
  }
  const td_instruction *test = condition->root;
  if (test->opcode != TD_OP_COMPARE || !td_type_is(test->operands[0]->shape->type, TD_CLASS_INTEGER)) return false;
  return count_with(loop, 0, count) || count_with(loop, 1, count);
}
