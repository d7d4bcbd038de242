// For a GPU, a routine is a `call` that the device may leave to a library. Its computation gives the same results in
// plain HLO, and runs whenever the library does not. For the CPU it is a `custom-call`, which the device always makes.
#pragma once

#include "compiler/rewrite/emit.h"
#include "compiler/target/target.h"
#include "proto/executable.pb-c.h"

typedef struct td_routine {
  Td__Routine *message;
  // The call's last operand is then a pred that the library does not get. It is only asked if that is true.
  bool has_guard;
  double flops;
  double multiplications;  // On the tensor cores.
} td_routine;

// A routine in the making. The caller fills in its options and figures, and emits its computation into `body`.
typedef struct td_routine_draft {
  td_routine *routine;
  Td__LibraryRoutine *options;
  td_rewriter body;
  hlo_value *parameters;  // In `body`, for each operand.
  td_instructions operands;
} td_routine_draft;

// `guard` may be NULL.
td_routine_draft td_begin_routine(td_rewriter *r, Td__LibraryRoutine__Kind kind, hlo_value guard, size_t count,
                                  hlo_value *operands);
// Takes the results in `body`, and gives the call, which is a tuple of them. The message describes all arrays as dense,
// but for those that the caller has described.
hlo_value td_end_routine(td_rewriter *r, td_routine_draft *draft, const td_target *target, size_t count,
                         hlo_value *results);
// The same for the CPU, where `body` stays empty and there is no guard. The workspace is the tuple's last element.
hlo_value td_end_cpu_routine(td_rewriter *r, td_routine_draft *draft, const td_target *target, size_t count,
                             const td_shape *const *results, int64_t workspace_bytes);
