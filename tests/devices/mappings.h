#pragma once

#include <stdio.h>

#include "tests/support/testing.h"

static inline size_t count_mappings(void) {
  FILE *maps = fopen("/proc/self/maps", "re");
  ck_assert_ptr_nonnull(maps);
  size_t count = 0;
  for (int character; (character = getc(maps)) != EOF;) count += character == '\n';
  fclose(maps);
  return count;
}
