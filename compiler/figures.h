// What a GPU's plan asks of the card, counted for `tensorctl explain`.
#pragma once

#include "compiler/assembler/inspect.h"
#include "compiler/plan/flow.h"

typedef struct td_gpu_figures {
  double bytes;  // Read and written in the card's memory.
  // Of products and convolutions: all, and those that are not on the tensor cores.
  double multiplications, slow_multiplications;
  double vector_multiplications;  // Of the slow ones: those that use each element of the larger factor once.
  double launches, graphs;
  double launches_outside_graphs, host_waits;
} td_gpu_figures;

// Of one kernel, copy or routine, but for its launches.
td_gpu_figures td_count_step(const td_plan_draft *draft, const td_step *step);
// Of a run in which the libraries make all their calls. A counted loop counts for all its turns, any other for one, and
// every branch counts but the fallbacks.
td_gpu_figures td_count_run(const td_plan_draft *draft, const Td__Plan *plan, td_flow_nodes nodes);
// Machine instructions that all threads run, for each element. 0 if the code's length does not tell.
double td_instructions_per_element(const td_step *step, const Td__Kernel *kernel, const td_machine_code *code);
