// How arrays flow between the steps of a finished draft, with its loops and branches nested again. It is for people.
#pragma once

#include "compiler/plan/draft.h"

typedef enum td_flow_kind {
  TD_FLOW_PARAMETER,
  TD_FLOW_CONSTANT,
  TD_FLOW_RESULT,
  TD_FLOW_STEP,
  TD_FLOW_MERGE,  // An array that is set in several places: a loop's state, or the result of a branch.
  TD_FLOW_LOOP,
  TD_FLOW_BRANCH,  // Of a conditional, or a routine's fallback.
} td_flow_kind;

typedef struct td_flow_edge {
  const struct td_flow_node *from;
  const td_planned_buffer *buffer;  // NULL from a test to one of its branches.
  bool is_carried;                  // To the next turn of a loop.
} td_flow_edge;

typedef TD_VECTOR(struct td_flow_node *) td_flow_nodes;

typedef struct td_flow_node {
  td_flow_kind kind;
  size_t id;
  size_t number;          // Of a parameter, of an array of the result, or of a branch.
  const td_step *step;    // For a loop or a branch, its label.
  const td_step *repeat;  // Of a counted loop.
  TD_VECTOR(td_flow_edge) inputs;
  TD_VECTOR(const td_planned_buffer *) outputs;
  td_flow_nodes nodes;  // Within a loop or a branch, in the order in which they run.
  bool is_read;
} td_flow_node;

// Copies that memory assignment removed are seen through.
td_flow_nodes td_trace_flow(const td_plan_draft *draft, const td_module *module);
