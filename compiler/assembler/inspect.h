// What a kernel has become in machine code, for people.
#pragma once

#include "core/base/arena.h"
#include "proto/executable.pb-c.h"

typedef struct td_machine_code {
  uint64_t instructions;  // Its length, without padding. 0 if nothing is known.
  uint64_t registers, spilled_bytes;
  bool has_loops;
} td_machine_code;

// By kernel. `report` is td_assemble's, or NULL.
const td_machine_code *td_inspect_kernels(td_arena *arena, const Td__Plan *plan, const char *report);
