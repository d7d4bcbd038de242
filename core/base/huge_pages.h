// The faults of small pages take several times as long as filling them.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

// For new memory that is about to be filled. It does nothing for a small piece.
static inline void td_prefer_huge_pages(void *data, size_t bytes) {
  enum { HUGE_PAGE_BYTES = 2 << 20 };
  if (bytes < 2 * HUGE_PAGE_BYTES) return;
  size_t before = -(uintptr_t)data % HUGE_PAGE_BYTES;
  madvise((char *)data + before, (bytes - before) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}
