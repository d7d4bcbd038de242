#include "tests/fuzz/differential/judge.h"

#include "core/evaluator/evaluator.h"

// These keep each program quick.
enum { MOST_OPERATIONS = 20 << 20, MOST_BYTES = 200 << 20, MOST_TURNS = 100 };

static datum *judge_call(judge *j, const td_computation *callee, datum *const *arguments) {
  datum **values = judge_computation(j, callee, arguments);
  return values ? values[callee->root->id] : NULL;
}

static datum *judge_loop(judge *j, const td_instruction *loop, datum *state) {
  for (int turn = 0; state && turn < MOST_TURNS; turn++) {
    datum *again = judge_call(j, loop->called[0], &state);
    if (!again) return NULL;
    if (number_at(again, 0) == 0) return state;
    state = judge_call(j, loop->called[1], &state);
  }
  return NULL;
}

static datum *judge_conditional(judge *j, const td_instruction *conditional, datum *const *operands) {
  uint64_t bits = td_load_bits(operands[0]->shape->type, operands[0]->data, 0);
  size_t branch = operands[0]->shape->type == TD_PRED ? !bits : TD_MIN(bits, conditional->called_count - 1);
  return judge_call(j, conditional->called[branch], &operands[1 + branch]);
}

static datum *judge_feed(judge *j, const td_instruction *feed, datum *const *operands) {
  datum *result = blank_datum(j->arena, feed->shape), *moved = operands[0];
  if (feed->opcode == TD_OP_INFEED || feed->opcode == TD_OP_RECV) {
    moved = random_datum(j->arena, &(dice){j->seed + j->transfers.count}, td_feed_shape(feed), STYLE_SMALL);
  }
  if (feed->opcode != TD_OP_OUTFEED) result->elements[0] = moved;
  TD_PUSH(j->arena, &j->transfers, moved);
  return result;
}

static datum *evaluate(judge *j, const td_instruction *instruction, datum *const *operands) {
  datum *result = blank_datum(j->arena, instruction->shape);
  data_list inputs = {0}, outputs = {0};
  for (size_t i = 0; i < instruction->operand_count; i++) append_leaves(j->arena, &inputs, operands[i]);
  append_leaves(j->arena, &outputs, result);
  td_status status = td_evaluate_instruction(instruction, (const void *const *)leaf_data(j->arena, &inputs),
                                             leaf_data(j->arena, &outputs), MOST_OPERATIONS);
  td_status_free(status);
  return !status && bound_errors(instruction, operands, &outputs, j->is_sharded) ? result : NULL;
}

datum *judge_instruction(judge *j, const td_instruction *instruction, datum *const *operands) {
  if (j->arena->bytes - j->bytes_before > MOST_BYTES) return NULL;
  if (td_feed_shape(instruction)) return judge_feed(j, instruction, operands);
  switch (instruction->opcode) {
  case TD_OP_CALL:
  case TD_OP_FUSION: return judge_call(j, instruction->called[0], operands);
  case TD_OP_CONDITIONAL: return judge_conditional(j, instruction, operands);
  case TD_OP_WHILE: return judge_loop(j, instruction, operands[0]);
  case TD_OP_GET_TUPLE_ELEMENT: return operands[0]->elements[instruction->attributes->index];
  case TD_OP_ADD_DEPENDENCY:
  case TD_OP_COPY:
  case TD_OP_CUSTOM_CALL:
  case TD_OP_OPT_BARRIER: return operands[0];
  case TD_OP_TUPLE: {
    datum tuple = {instruction->shape, .elements = TD_COPY(j->arena, datum *, operands, instruction->operand_count)};
    return TD_COPY(j->arena, datum, &tuple, 1);
  }
  default: return evaluate(j, instruction, operands);
  }
}

datum **judge_computation(judge *j, const td_computation *computation, datum *const *arguments) {
  datum **values = TD_NEW(j->arena, datum *, computation->instructions.count);
  for (size_t id = 0; id < computation->instructions.count; id++) {
    const td_instruction *instruction = computation->instructions.items[id];
    datum **operands = TD_NEW(j->arena, datum *, instruction->operand_count);
    for (size_t i = 0; i < instruction->operand_count; i++) operands[i] = values[instruction->operands[i]->id];
    values[id] = instruction->opcode == TD_OP_PARAMETER ? arguments[instruction->attributes->index]
                                                        : judge_instruction(j, instruction, operands);
    if (!values[id]) return NULL;
  }
  return values;
}
