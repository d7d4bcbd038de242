// Targets for which the compiler makes the same choices on every machine.
#pragma once

#include "compiler/target/target.h"

// This machine's CPU with one thread. It has the instructions of `level` if that is not NULL, and the machine has them.
static inline td_target cpu_with_typical_caches(const char *level) {
  td_target cpu, typical = td_typical_cpu();
  td_status status = td_describe_cpu(level, 1, &cpu);
  if (status) td_status_free(td_describe_cpu(NULL, 1, &cpu));
  td_status_free(status);
  cpu.local_bytes = typical.local_bytes;
  cpu.core_cache_bytes = typical.core_cache_bytes;
  cpu.shared_cache_bytes = typical.shared_cache_bytes;
  return cpu;
}

// For running the passes, and then the evaluator.
static inline td_target passes_alone(void) {
  td_target target = td_typical_cpu();
  target.kind = TD_TARGET_INTERPRETER;
  return target;
}
