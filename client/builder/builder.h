// The inside of the builder. Only builder.c allocates, so the ops need not mind failure.
#pragma once

#include "core/hlo/graph.h"

struct td_op {
  td_program_builder *builder;
  td_instruction *instruction;  // NULL after an error.
  const td_ints *along;
};

struct td_subroutine {
  td_program_builder *builder;
};

struct td_program_builder {
  struct td_unfinished_program *program;  // Shared with nested builders.
  td_computation *computation;            // It has a root once the builder has ended.
  td_op *last_token;                      // Of the latest feed.
  td_op failed;                           // What ops give after an error.
  td_subroutine subroutine;
  int64_t precision[2];  // Of the operands of the next product.
};

// An instruction to add. Nothing in it need outlive the call.
typedef struct td_op_request {
  td_opcode opcode;
  td_ops operands[3];           // Joined.
  td_program_builder *builder;  // The default is that of the operands.
  const td_shape *shape;        // As td_infer_shape needs it.
  const td_literal *literal;    // Of a constant.
  const td_groups *groups;      // Of a collective whose numbers are ranks.
  size_t called_count;
  td_subroutine *const *called;
  td_attributes attributes;
} td_op_request;

td_op *td_add_op(const td_op_request *request);
#define TD_ADD_OP(OPCODE, ...) td_add_op(&(td_op_request){TD_OP_##OPCODE, __VA_ARGS__})
#define TD_CALLING(...)                                                                         \
  .called_count = TD_COUNT(((td_subroutine *[]){__VA_ARGS__})), .called = (td_subroutine *[]) { \
    __VA_ARGS__                                                                                 \
  }

// The first builder that any of these has, or NULL.
td_program_builder *td_builder_of(td_ops ops);
// Takes `status`, which is kept if it is the builder's first error.
td_op *td_builder_fail(td_program_builder *builder, td_status status);
