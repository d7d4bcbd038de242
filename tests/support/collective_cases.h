// Programs of several ranks, with results that were worked out by hand.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct collective_case {
  size_t replicas, partitions;
  // Instructions that may use `rank`, an s32; `x`, the s32[4] of 10 * rank + {0, 1, 2, 3}; and the reducers `sum`,
  // `max` and `digits`, which gives 100 * a + b. The last is the root, an array of s32.
  const char *body;
  const char *expected;  // Each rank's elements, with " |" between ranks.
} collective_case;

extern const collective_case collective_cases[];
extern const size_t collective_case_count;
// The next call overwrites the text.
const char *collective_program(const collective_case *test);

typedef struct ranks_text {
  char text[256];
} ranks_text;
// Adds a rank's result in the form of `expected`.
void print_rank(ranks_text *ranks, const int32_t *elements, size_t count);
