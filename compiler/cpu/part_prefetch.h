// The stages of a part take turns to wait for memory and to compute. So those that compute fetch the others' rows
// ahead.
#pragma once

#include "compiler/cpu/schedule.h"

// Sets the `prefetches` of the kernel's stages.
void cpu_plan_part_prefetches(const ll_function *f, cpu_schedule *stages);
// In the innermost loop of such a stage. It walks `outer`, and within that `inner`.
void cpu_prefetch_rows(ll_scope *s, cpu_prefetches prefetches, const ll_tiling *outer, const ll_tiling *inner);
