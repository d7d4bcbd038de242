// Copying an array whose elements lie at any regular distances.
#pragma once

#include <stddef.h>
#include <stdint.h>

// One dimension of a copy, with strides in bytes. The source's may be zero or negative.
typedef struct td_copy_axis {
  int64_t size, to, from;
} td_copy_axis;

// `axes` has the destination's fastest first, and is changed. No size is 0, and the memory must not overlap.
void td_copy_strided(void *to, const void *from, td_copy_axis *axes, size_t count, size_t element_bytes);
