// Reading StableHLO portable artifacts: MLIR bytecode that holds the VHLO dialect.
#pragma once

#include "core/hlo/graph.h"

// As td_read_program_for, which takes the other forms, but a portable artifact is read too, bare or as jax.export
// serializes it.
TD_MUST_USE td_status td_load_program_for(td_arena *arena, td_bytes program, td_device_counts counts,
                                          td_module **module);
TD_MUST_USE static inline td_status td_load_program(td_arena *arena, td_bytes bytes, td_module **module) {
  return td_load_program_for(arena, bytes, (td_device_counts){0}, module);
}
