// HloModuleProto, and reading a program in any of its forms.
#pragma once

#include "core/hlo/graph.h"

// Without names, programs that differ only in names and source locations give the same bytes.
td_bytes td_serialize_module(td_arena *arena, const td_module *module, bool with_names);
// The module is not verified yet.
TD_MUST_USE td_status td_deserialize_module(td_arena *arena, td_bytes bytes, td_module **module);

// Tells HLO text from HloModuleProto by content, reads it, verifies it, and drops the computations that the
// entry does not reach. The module keeps nothing of `program`. Counts that are not 0 replace the program's own.
TD_MUST_USE td_status td_read_program_for(td_arena *arena, td_bytes program, td_device_counts counts,
                                          td_module **module);
TD_MUST_USE static inline td_status td_read_program(td_arena *arena, td_bytes bytes, td_module **module) {
  return td_read_program_for(arena, bytes, (td_device_counts){0}, module);
}
