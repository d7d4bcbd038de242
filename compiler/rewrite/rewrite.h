// The driver that the passes share: one walk over each computation, with a rule that may replace any instruction.
#pragma once

#include "core/hlo/graph.h"

typedef td_instruction *hlo_value;
typedef struct td_rewriter td_rewriter;

// Gives what takes the place of `instruction`, or NULL to keep it. Its operands have been rewritten already. A rule
// also sees the instructions that it emits, though only a few levels deep. Ids are stale until the walk is over.
typedef hlo_value (*td_rule)(td_rewriter *r, td_instruction *instruction);

// What lasts for a whole pass.
typedef struct td_rewrite {
  td_rule rule;
  void *context;
  size_t copied;  // Counts toward TD_MAX_INLINED_SIZE.
  td_status failure;
  jmp_buf escape;
} td_rewrite;

// The end of a computation, where instructions are emitted.
struct td_rewriter {
  td_rewrite *pass;
  td_arena *arena;
  td_computation *computation;
  const td_instruction *origin;  // What is being replaced. It lends its source location.
  int depth;
};

TD_MUST_USE td_status td_rewrite_computation(td_rewrite *pass, td_computation *computation);
// Callees first. Computations that the rule adds are not walked, and those that lose their callers are dropped.
TD_MUST_USE td_status td_rewrite_module(td_module *module, td_rule rule, void *context);

// Leaves the rule and fails the pass, so nothing that emits has an error to check.
_Noreturn void td_rewrite_fail(td_rewriter *r, td_status status);

// Starts a computation for an emitted instruction to call. The caller sets its root.
td_rewriter td_rewrite_callee(const td_rewriter *r, const char *name);

// Adds an instruction with its own copy of the operand and callee lists, and with the inferred shape.
hlo_value td_emit(td_rewriter *r, td_instruction prototype);

// The same op on other operands of the same shapes.
hlo_value td_emit_copy(td_rewriter *r, const td_instruction *model, hlo_value *operands);
// The same, with the operands that `copies` has for the model's, by id.
hlo_value td_emit_among(td_rewriter *r, const td_instruction *model, const hlo_value *copies);

// Emits the instructions of `callee`, and gives its result.
hlo_value td_emit_body(td_rewriter *r, const td_computation *callee, const hlo_value *arguments);
// Whether the pass may copy one more body. If so, td_rewrite_charge, which td_emit_body calls, will not fail.
bool td_rewrite_can_copy(const td_rewriter *r, const td_computation *callee);
void td_rewrite_charge(td_rewriter *r, const td_computation *callee);
