// The evaluator takes a byte for each element, so it works on copies of a device's packed arrays.
#pragma once

#include <stdatomic.h>

#include "core/base/shape.h"

// The leaves of one value, in both forms. A leaf that is not packed is the same memory in both.
typedef struct td_staging {
  td_arena arena;
  size_t count;
  const td_shape **shapes;
  void **packed, **unpacked;
} td_staging;

// One of the two lists is NULL, and the staging makes the arrays of that form. Free it even if this fails.
TD_MUST_USE td_status td_staging_create(td_staging *staging, const td_shape *shape, void *const *packed,
                                        void *const *unpacked);
// Leaves it empty.
void td_staging_free(td_staging *staging);
// What the unpacked copies of a value take. Saturates.
size_t td_staging_bytes(const td_shape *shape);

// These copy from one form to the other, and fail soon after `*cancelled` is set.
TD_MUST_USE td_status td_staging_pack(const td_staging *staging, const atomic_bool *cancelled);
TD_MUST_USE td_status td_staging_unpack(const td_staging *staging, const atomic_bool *cancelled);
