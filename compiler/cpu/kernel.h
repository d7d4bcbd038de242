// A kernel as an LLVM function with the signature that executable.proto gives.
#pragma once

#include "compiler/llvm/builder.h"
#include "proto/executable.pb-c.h"

TD_MUST_USE td_status cpu_emit_kernel(ll_function f, Td__Kernel *description);

// Whether the stage gets the schedule of a blocked product.
bool cpu_is_blocked(const kir_stage *stage);

// Adds a function with a kernel's signature, and goes to its start.
void cpu_begin_function(ll_function *f, const char *symbol);
ll_value cpu_load_slice(ll_function *f, size_t number);
// Within a function for several runs: how many there are, and a copy of `f` with the buffers of one.
ll_value cpu_count_runs(ll_function *f);
ll_function cpu_enter_run(ll_function *f, ll_value number);
// Emits a kernel that has one part where the builder stands, and returns the scratch that it needs. `f` has its
// buffers.
int64_t cpu_emit_inline(ll_function *f, bool in_scalars);
