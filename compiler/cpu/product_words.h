// Products of bf16, and of integers of up to 16 bits, have instructions that take two or four steps at once.
#pragma once

#include "compiler/kernel/ir.h"
#include "compiler/target/target.h"

// The same sum with several steps of narrow factors in each, if the CPU has an instruction for that. Else `stage`. The
// term is then a TD_OP_DOT of two u32, and its `value` is the number of steps.
const kir_stage *cpu_gather_steps(const td_target *target, const kir_stage *stage);
