// The dump named "plan": the JSON that `tensorctl explain` reads, and that docs/tensorctl.md describes.
#pragma once

#include "compiler/plan/draft.h"

// What td_assemble has said. Both are NULL if it has not run.
typedef struct td_assembly {
  const char *report, *failure;
} td_assembly;

// Does nothing unless the options ask for it. `draft` has been encoded, or is NULL for the interpreter.
TD_MUST_USE td_status td_dump_plan(const td_compile_options *options, const td_module *module,
                                   const td_plan_draft *draft, const Td__Executable *executable, td_assembly assembly);
