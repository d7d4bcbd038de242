// From PTX to a GPU's machine code, through NVIDIA's nvJitLink. It needs no card and no driver.
#pragma once

#include "core/base/arena.h"
#include "proto/executable.pb-c.h"

typedef struct td_assembler td_assembler;

// NULL if the library is not there. It stays loaded, and opens no file afterwards.
const td_assembler *td_load_assembler(void);

// Sets the plan's `cubin` from its PTX. `*report` is what the assembler says of each kernel. After a failure the plan
// is as it was, and the driver compiles its PTX. Accepts NULL for `assembler`, and then fails.
TD_MUST_USE td_status td_assemble(td_arena *arena, const td_assembler *assembler, int compute_capability,
                                  Td__Plan *plan, const char **report);
