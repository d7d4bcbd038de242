#include "devices/cpu/library/concatenate.h"

#include <string.h>

#include "core/base/types.h"

// A tile is a rectangle of the result's bytes.
enum { TILE_BYTES = 64 << 10, LEAST_TILE_ROWS = 16, TILE_NS = 3000 };

typedef struct layout {
  size_t count;
  int64_t *starts;  // Of each part within a row of the result, and then the row's length.
  int64_t rows, tile_rows, tile_width, tiles_across;
} layout;

static td_status prepare(td_arena *arena, const Td__LibraryRoutine *call, const void **prepared) {
  layout *l = TD_NEW(arena, layout, 1);
  *l = (layout){call->n_operands, TD_NEW(arena, int64_t, call->n_operands + 1), call->results[0]->dimensions[0]};
  int64_t size = (int64_t)td_type_size((td_type)call->results[0]->element_type);
  for (size_t i = 0; i < l->count; i++) l->starts[i + 1] = l->starts[i] + size * call->operands[i]->dimensions[1];
  int64_t width = l->starts[l->count];
  l->tile_width = TD_MIN(width, TILE_BYTES / TD_MIN(l->rows, LEAST_TILE_ROWS));
  l->tile_rows = TILE_BYTES / l->tile_width;
  l->tiles_across = (width + l->tile_width - 1) / l->tile_width;
  *prepared = l;
  return NULL;
}

typedef struct rectangle {
  char *to;
  const char *from;
  int64_t to_stride, from_stride, rows;
  size_t width;
} rectangle;

// For a width from `piece` to twice that. Two copies of a constant size cost far less than a call.
static inline void copy_ends(rectangle r, size_t piece) {
  for (int64_t row = 0; row < r.rows; row++) {
    char *to = r.to + row * r.to_stride;
    const char *from = r.from + row * r.from_stride;
    memcpy(to, from, piece);
    memcpy(to + r.width - piece, from + r.width - piece, piece);
  }
}

static void copy_rectangle(rectangle r) {
  switch (63 - __builtin_clzll(r.width)) {
  case 0: copy_ends(r, 1); break;
  case 1: copy_ends(r, 2); break;
  case 2: copy_ends(r, 4); break;
  case 3: copy_ends(r, 8); break;
  case 4: copy_ends(r, 16); break;
  case 5: copy_ends(r, 32); break;
  default:
    for (int64_t row = 0; row < r.rows; row++) memcpy(r.to + row * r.to_stride, r.from + row * r.from_stride, r.width);
  }
}

typedef struct job {
  const layout *layout;
  void *const *slices;
} job;

static size_t find_part(const layout *l, int64_t column) {
  size_t part = 0;
  for (size_t end = l->count; end - part > 1;) {
    size_t middle = (part + end) / 2;
    *(l->starts[middle] <= column ? &part : &end) = middle;
  }
  return part;
}

static void copy_tiles(const void *context, int64_t first_tile, int64_t end_tile, void *scratch) {
  (void)scratch;
  const job *j = context;
  const layout *l = j->layout;
  int64_t width = l->starts[l->count];
  for (int64_t tile = first_tile; tile < end_tile; tile++) {
    int64_t row = tile / l->tiles_across * l->tile_rows, column = tile % l->tiles_across * l->tile_width;
    int64_t end = TD_MIN(column + l->tile_width, width);
    for (size_t part = find_part(l, column); column < end; column = l->starts[++part]) {
      int64_t own_width = l->starts[part + 1] - l->starts[part];
      copy_rectangle((rectangle){(char *)j->slices[l->count] + row * width + column,
                                 (char *)j->slices[part] + row * own_width + column - l->starts[part], width, own_width,
                                 TD_MIN(l->tile_rows, l->rows - row),
                                 (size_t)(TD_MIN(l->starts[part + 1], end) - column)});
    }
  }
}

static bool advance(const void *prepared, td_routine_run *run) {
  const layout *l = prepared;
  int64_t tile_count = (l->rows + l->tile_rows - 1) / l->tile_rows * l->tiles_across;
  return td_run_pass(run, copy_tiles, &(job){l, run->slices}, tile_count, TILE_NS);
}

const td_cpu_routine td_concatenate_routine = {prepare, advance};
