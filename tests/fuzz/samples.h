// Programs that tests write out, run as the fuzzer runs its own.
#pragma once

#include "tests/fuzz/differential/fuzzer.h"

// `body` has the entry's instructions, which may call `callees` and `add`, for f32.
program sample_program(td_arena *arena, const char *callees, const char *body, style kind);
// `cpu` may be NULL. A machine that cannot run its code uses its own.
td_compile_options cpu_options(const char *level);
void disable_optimization(program *p, const char *name);
void assert_agreement(program p, td_compile_options target);
