// Moves a group of lines between an array and a block.
#pragma once

#include "devices/cpu/fft/points.h"
#include "devices/cpu/fft/tables.h"

// The lanes beyond `count` repeat the last line.
typedef struct group {
  real *lines[LANES];
  int count;
  int64_t step;
  bool is_one_run;  // All lanes are neighbouring columns.
} group;

INLINE void find_group(const td_fft_sweep *plan, const td_fft_view *view, void *const *arrays, const int64_t *index,
                       int count, group *g) {
  const int64_t *strides = view->strides;
  real *outer = (real *)arrays[view->array] + view->offset + index[0] * strides[0];
  int64_t middle = index[1], inner = index[2];
  g->count = count;
  g->step = view->step;
  bool is_flat = plan->lines[1] * plan->lines[2] == 1;
  g->is_one_run = count == LANES && inner + LANES <= plan->lines[2] && strides[2] == 2;
  if (count == LANES && (is_flat || inner + LANES <= plan->lines[2])) {
    real *line = outer + middle * strides[1] + inner * strides[2];
    UNROLLED for (int lane = 0; lane < LANES; lane++) g->lines[lane] = line + lane * strides[is_flat ? 0 : 2];
    return;
  }
  for (int lane = 0; lane < LANES; lane++) {
    g->lines[lane] = outer + middle * strides[1] + inner * strides[2];
    if (lane + 1 >= count || ++inner < plan->lines[2]) continue;
    inner = 0;
    if (++middle < plan->lines[1]) continue;
    middle = 0;
    outer += strides[0];
  }
}

INLINE uint32_t low_bits(int64_t count) {
  return (uint32_t)((UINT64_C(1) << count) - 1);
}

// ---- Rows: the points of a line are neighbours, so squares are transposed. A point has one part or two. ----

INLINE void load_rows(const group *g, int64_t count, int parts, const uint16_t *places, point *block) {
  for (int64_t at = 0; at < count * parts; at += LANES) {
    vector v[LANES];
    if (at + LANES <= count * parts) {
      UNROLLED for (int i = 0; i < LANES; i++) v[i] = load(g->lines[i] + at);
    } else {
      UNROLLED for (int i = 0; i < LANES; i++) v[i] =
          load_lanes(g->lines[i] + at, low_bits(count * parts - at), splat(0));
    }
    transpose(v);
    UNROLLED for (int i = 0; i < LANES; i += parts) {
      int64_t k = (at + i) / parts;
      block[places ? places[k] : k] = (point){v[i], parts == 2 ? v[i | 1] : splat(0)};
    }
  }
}

// Real numbers [at, at + LANES) of each row.
INLINE void take_square(const point *block, int64_t at, int parts, real factor, vector *rows) {
  const point *z = block + at / parts;
  UNROLLED for (int i = 0; i < LANES; i++) rows[i] = (i % parts ? z[i / parts].im : z[i / parts].re) * factor;
  transpose(rows);
}

// Rows that are whole pages apart share their sets of the cache, so each gets a longer run at a time. Returns how many
// real numbers are done.
static int64_t store_paged_rows(const group *g, int64_t count, real factor, const point *block) {
  enum { RUN = 4 };
  int64_t at = 0;
  for (; at + RUN * LANES <= 2 * count; at += RUN * LANES) {
    vector squares[RUN][LANES];
    for (int j = 0; j < RUN; j++) take_square(block, at + j * LANES, 2, factor, squares[j]);
    for (int i = 0; i < LANES; i++) {
      UNROLLED for (int j = 0; j < RUN; j++) store(g->lines[i] + at + j * LANES, squares[j][i]);
    }
  }
  return at;
}

// The last lanes go first, as they may repeat a line.
INLINE void store_rows(const group *g, int64_t count, int parts, real factor, const point *block) {
  enum { PAGE_REALS = 4096 / sizeof(real) };
  bool is_paged = parts == 2 && g->count == LANES && (g->lines[1] - g->lines[0]) % PAGE_REALS == 0;
  for (int64_t at = is_paged ? store_paged_rows(g, count, factor, block) : 0; at < count * parts; at += LANES) {
    vector v[LANES];
    take_square(block, at, parts, factor, v);
    if (at + LANES <= count * parts) {
      UNROLLED for (int i = LANES - 1; i >= 0; i--) store(g->lines[i] + at, v[i]);
    } else {
      UNROLLED for (int i = LANES - 1; i >= 0; i--) store_lanes(g->lines[i] + at, low_bits(count * parts - at), v[i]);
    }
  }
}

// ---- Columns: the lines come in runs of neighbours. ----

typedef struct run {
  real *start;  // Where the first lane would be.
  uint32_t bits;
} run;

static int find_runs(const group *g, run *runs) {
  int count = 0;
  for (int lane = 0; lane < g->count; lane++) {
    if (!lane || g->lines[lane] != g->lines[lane - 1] + 2) runs[count++] = (run){g->lines[lane] - 2 * lane};
    runs[count - 1].bits |= UINT32_C(3) << 2 * lane;
  }
  return count;
}

static void load_columns(const group *g, int64_t count, const uint16_t *places, point *block) {
  int64_t step = g->step;
  if (g->is_one_run) {
    const real *from = g->lines[0];
    for (int64_t k = 0; k < count; k++) block[places[k]] = load_point(from + k * step);
    return;
  }
  run runs[LANES];
  int run_count = find_runs(g, runs);
  for (int64_t k = 0; k < count; k++) {
    vector low = {0}, high = {0};
    for (const run *r = runs; r < runs + run_count; r++) {
      low = load_lanes(r->start + k * step, r->bits, low);
      high = load_lanes(r->start + k * step + LANES, r->bits >> LANES, high);
    }
    block[places[k]] = unzip(low, high);
  }
}

static void store_columns(const group *g, int64_t count, real factor, const point *block) {
  int64_t step = g->step;
  if (g->is_one_run) {
    real *to = g->lines[0];
    for (int64_t k = 0; k < count; k++) store_point(to + k * step, scale(block[k], factor));
    return;
  }
  run runs[LANES];
  int run_count = find_runs(g, runs);
  for (int64_t k = 0; k < count; k++) {
    vector pair[2];
    zip(scale(block[k], factor), pair);
    for (const run *r = runs; r < runs + run_count; r++) {
      store_lanes(r->start + k * step, r->bits, pair[0]);
      store_lanes(r->start + k * step + LANES, r->bits >> LANES, pair[1]);
    }
  }
}

// Whole groups, of which the second follows the first in one run.
static void store_two_groups(const group *g, int64_t count, real factor, const point *first, const point *second) {
  real *to = g->lines[0];
  for (int64_t k = 0, step = g->step; k < count; k++) {
    store_point(to + k * step, scale(first[k], factor));
    store_point(to + k * step + 2 * LANES, scale(second[k], factor));
  }
}

// ---- Either. Only rows have a step of less than 4, or may have no `places`, and then stay in order. ----

static void load_group(const group *g, int64_t count, const uint16_t *places, point *block) {
  if (g->step > 2) {
    load_columns(g, count, places, block);
  } else {
    load_rows(g, count, 2, places, block);
  }
}

static void store_group(const group *g, int64_t count, real factor, const point *block) {
  if (g->step > 2) {
    store_columns(g, count, factor, block);
  } else {
    store_rows(g, count, 2, factor, block);
  }
}
