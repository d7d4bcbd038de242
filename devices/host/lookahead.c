#include "devices/host/lookahead.h"

enum { LINE_BYTES = 64, ROUND_BYTES = 2 << 10, LEAST_BYTES = 8 << 10, MOST_BYTES = 64 << 10 };

// Each round takes the same share of every array.
void td_fetch_ahead(const td_lookahead *ahead, int64_t first_tile, const atomic_size_t *news, size_t old_news) {
  if (first_tile >= ahead->tile_count) return;
  size_t bytes = 0, offsets[TD_MOST_ARRAYS_AHEAD], strides[TD_MOST_ARRAYS_AHEAD];
  for (size_t i = 0; i < TD_MOST_ARRAYS_AHEAD; i++) bytes += ahead->arrays[i].size;
  for (size_t i = 0; i < TD_MOST_ARRAYS_AHEAD; i++) {
    offsets[i] = ahead->arrays[i].size / (size_t)ahead->tile_count * (size_t)first_tile;
    strides[i] = TD_ROUND_UP(ahead->arrays[i].size / (bytes / ROUND_BYTES + 1), LINE_BYTES);
  }
  for (size_t done = 0; done < MOST_BYTES; done += ROUND_BYTES) {
    if (done >= LEAST_BYTES && (!news || atomic_load_explicit(news, memory_order_relaxed) != old_news)) return;
    for (size_t i = 0; i < TD_MOST_ARRAYS_AHEAD; i++) {
      size_t end = TD_MIN(offsets[i] + strides[i], ahead->arrays[i].size);
      for (; offsets[i] < end; offsets[i] += LINE_BYTES)
        __builtin_prefetch((const char *)ahead->arrays[i].data + offsets[i], 0, 2);
    }
  }
}
