// A compiled program, and what PJRT asks of it.
#pragma once

#include "client/pjrt/assignment.h"

// Where the parameters or the results lie.
typedef struct pjrt_memories {
  pjrt_kind *kinds;
  const char **names;
  size_t *name_sizes;
} pjrt_memories;

// A serialized OpSharding for each parameter or result. There are none on one device.
typedef struct pjrt_shardings {
  size_t count;
  const void **bytes;
  size_t *sizes;
} pjrt_shardings;

struct pjrt_executable {
  atomic_size_t references;
  pjrt_client *client;
  pjrt_assignment assignment;
  td_gang_program_options gang;
  _Atomic td_handle handle;  // 0 once it is deleted.
  td_program_info *info;
  td_arena arena;
  td_bytes code, options;
  const char *name;
  uint64_t launch;   // For its runs across processes.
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
  pjrt_shardings parameter_shardings, result_shardings;
  pjrt_named_value costs[2];
};

void pjrt_executable_release(pjrt_executable *executable);
