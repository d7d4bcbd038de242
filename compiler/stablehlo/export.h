// What jax.export's serialize() writes: a flatbuffer that holds a portable artifact, and says how to call it.
#pragma once

#include "core/base/shape.h"

// Far more than JAX has. The importer may convert a function once for each.
enum { SHLO_MOST_PLATFORMS = 16 };

typedef struct shlo_export {
  td_bytes artifact;
  TD_VECTOR(int) platforms;  // Their indices, from the most wanted to the least.
  // For each argument of the exported function: NULL if `main` takes it, and its shape if it was left out as unused.
  TD_VECTOR(const td_shape *) unused;
} shlo_export;

// The format has no magic number, so this goes by the form of its first table.
bool shlo_is_export(td_bytes program);
TD_MUST_USE td_status shlo_read_export(td_arena *arena, td_bytes program, shlo_export *export);
