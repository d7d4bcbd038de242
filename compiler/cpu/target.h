// What the emitters want to know about a CPU.
#pragma once

#include "compiler/llvm/unit.h"
#include "compiler/options.h"

typedef struct cpu_target {
  int vector_bytes, vector_registers;
  char libmvec_isa;  // The letter in libmvec's names for vectors of that width, or 0.
  ll_machine_name machine;
  int threads;
  bool is_x86, has_avx512, has_f16c, has_bf16_dot, has_byte_dot;
} cpu_target;

cpu_target cpu_describe_target(td_arena *arena, const td_cpu_model *model);
