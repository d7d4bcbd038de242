// A compiled program, and what PJRT asks of it.
#pragma once

#include "client/pjrt/device.h"
#include "core/base/shape.h"

// Where the parameters or the results lie.
typedef struct pjrt_memories {
  pjrt_kind *kinds;
  const char **names;
  size_t *name_sizes;
} pjrt_memories;

struct pjrt_executable {
  atomic_size_t references;
  pjrt_device *device;
  _Atomic td_handle handle;  // 0 once it is deleted.
  td_program_info *info;
  td_arena arena;
  td_bytes code, options, assignment;
  const char *name;
  bool has_effects;  // Its callbacks matter even if its results do not.
  uint8_t ending;    // Kept for the Python package.
  size_t result_count;
  const td_shape **results;
  bool *is_donated;  // For each parameter.
  pjrt_memories parameter_memories, result_memories;
  // As the getters give them.
  const int *result_types;
  const int64_t *result_dims;
  const size_t *result_ranks;
  const void **parameter_layouts, **result_layouts;
  pjrt_named_value costs[2];
};

void pjrt_executable_release(pjrt_executable *executable);
