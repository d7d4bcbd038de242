#include "core/base/strided.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/arena.h"

// A tile stays in the first-level cache while it is transposed. A loop shorter than the last is not worth starting.
enum { TILE_ROWS = 64, TILE_COLUMNS = 64, SHORT_LOOP = 8 };

// Inlined for each element size, which turns memcpy into one move.
__attribute__((always_inline)) static inline void copy_plane(char *to, const char *from, td_copy_axis outer,
                                                             td_copy_axis inner, size_t element_bytes) {
  int64_t columns =
      llabs(outer.from) < llabs(inner.from) || llabs(outer.to) < llabs(inner.to) ? TILE_COLUMNS : inner.size;
  for (int64_t top = 0; top < outer.size; top += TILE_ROWS) {
    for (int64_t left = 0; left < inner.size; left += columns) {
      int64_t count = TD_MIN(columns, inner.size - left);
      for (int64_t i = top; i < TD_MIN(top + TILE_ROWS, outer.size); i++) {
        char *row = to + i * outer.to + left * inner.to;
        const char *source = from + i * outer.from + left * inner.from;
#pragma GCC unroll 4
        for (int64_t j = 0; j < count; j++) memcpy(row + j * inner.to, source + j * inner.from, element_bytes);
      }
    }
  }
}

static void copy_axes(char *to, const char *from, const td_copy_axis *axes, size_t count, size_t element_bytes) {
  if (count > 2) {
    const td_copy_axis *last = &axes[count - 1];
    for (int64_t i = 0; i < last->size; i++) {
      copy_axes(to + i * last->to, from + i * last->from, axes, count - 1, element_bytes);
    }
    return;
  }
  td_copy_axis inner = axes[0], outer = count > 1 ? axes[1] : (td_copy_axis){1, inner.to, inner.from};
  if (inner.size < SHORT_LOOP && outer.size > inner.size) {
    inner = outer;
    outer = axes[0];
  }
  switch (element_bytes) {
  case 1: copy_plane(to, from, outer, inner, 1); break;
  case 2: copy_plane(to, from, outer, inner, 2); break;
  case 4: copy_plane(to, from, outer, inner, 4); break;
  case 8: copy_plane(to, from, outer, inner, 8); break;
  case 16: copy_plane(to, from, outer, inner, 16); break;
  default: copy_plane(to, from, outer, inner, element_bytes);
  }
}

// Drops axes of one element, and joins those that go on where the one before ends. Returns how many are left.
static size_t join_axes(td_copy_axis *axes, size_t count) {
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    if (axes[i].size == 1) continue;
    td_copy_axis *last = kept ? &axes[kept - 1] : NULL;
    if (last && axes[i].to == last->to * last->size && axes[i].from == last->from * last->size) {
      last->size *= axes[i].size;
    } else {
      axes[kept++] = axes[i];
    }
  }
  return kept;
}

void td_copy_strided(void *to, const void *from, td_copy_axis *axes, size_t count, size_t element_bytes) {
  count = join_axes(axes, count);
  // A row that is dense on both sides is one long element.
  if (count && axes->to == (int64_t)element_bytes && axes->from == axes->to) {
    element_bytes *= (size_t)axes->size;
    axes++;
    count--;
  }
  if (!count) {
    memcpy(to, from, element_bytes);
    return;
  }
  // The first two axes are to be the fastest of each side.
  for (size_t i = count - 1; i > 1; i--) {
    td_copy_axis later = axes[i];
    if (llabs(later.from) >= TD_MIN(llabs(axes[i - 1].from), llabs(axes[0].from))) continue;
    axes[i] = axes[i - 1];
    axes[i - 1] = later;
  }
  copy_axes(to, from, axes, count, element_bytes);
}
