#pragma once

#include "compiler/kernel/loop_nest.h"
#include "compiler/llvm/builder.h"
#include "proto/executable.pb-c.h"

// `callees` has the plan's kernels, as far as they have been emitted.
TD_MUST_USE td_status cpu_emit_loop_nest(ll_function f, const kir_loop_nest *nest, Td__Kernel *const *callees,
                                         Td__Kernel *description);
