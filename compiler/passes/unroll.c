// Writes out loops of a few turns that do only elementwise work, such as Threefry's rounds. All turns can then fuse
// into one pass over the arrays.
#include "compiler/passes/list.h"
#include "compiler/rewrite/trip_count.h"
#include "core/base/limits.h"

enum { MOST_TURNS = 16, MOST_OPS = 256 };

// More than MOST_OPS if the body has anything that would not fuse.
static uint64_t count_ops(const td_computation *body) {
  uint64_t count = 0;
  for (size_t i = 0; i < body->instructions.count; i++) {
    td_opcode opcode = body->instructions.items[i]->opcode;
    bool is_free = td_op_is(opcode, TD_IS_VIEW) || opcode == TD_OP_PARAMETER || opcode == TD_OP_CONSTANT ||
                   opcode == TD_OP_GET_TUPLE_ELEMENT || opcode == TD_OP_TUPLE || opcode == TD_OP_IOTA;
    if (!is_free) count += td_op_is(opcode, TD_IS_ELEMENTWISE) ? 1 : MOST_OPS + 1;
    if (td_op_is(opcode, TD_IS_TRANSCENDENTAL)) count += 16;
  }
  return count;
}

static hlo_value unroll(td_rewriter *r, td_instruction *instruction) {
  if (instruction->opcode == TD_OP_GET_TUPLE_ELEMENT && instruction->operands[0]->opcode == TD_OP_TUPLE)
    return instruction->operands[0]->operands[instruction->attributes->index];
  uint64_t turns = 0;
  if (instruction->opcode != TD_OP_WHILE || !td_trip_count(instruction, &turns) || turns > MOST_TURNS) return NULL;
  const td_computation *body = instruction->called[1];
  if (turns * count_ops(body) > MOST_OPS ||
      r->pass->copied + turns * body->instructions.count > TD_MAX_INLINED_SIZE / 4)
    return NULL;
  hlo_value state = instruction->operands[0];
  while (turns--) state = td_emit_body(r, body, &state);
  return state;
}

td_status td_unroll_loops(td_module *module) {
  return td_rewrite_module(module, unroll, NULL);
}
