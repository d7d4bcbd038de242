// Memory would stand idle between two kernels, so the threads fetch what they will read first in the next.
#pragma once

#include <stdatomic.h>

#include "core/base/arena.h"

enum { TD_MOST_ARRAYS_AHEAD = 4 };

// Arrays that a kernel's tiles read in order. Any address is harmless, even one that has been freed.
typedef struct td_lookahead {
  int64_t tile_count;  // 0 for no kernel.
  td_bytes arrays[TD_MOST_ARRAYS_AHEAD];
} td_lookahead;

// Fetches a little from `first_tile` on, and then more for as long as `*news` is `old_news`. `news` may be NULL.
void td_fetch_ahead(const td_lookahead *ahead, int64_t first_tile, const atomic_size_t *news, size_t old_news);
