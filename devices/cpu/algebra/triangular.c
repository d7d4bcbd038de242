// Triangular solves, Cholesky and LU. Each halves its matrix again and again, so that most of the work is large
// products. They work in their results, however those lie.
#include <string.h>

#include "devices/cpu/algebra/openblas.h"
#include "devices/cpu/algebra/problem.h"
#include "devices/cpu/algebra/product.h"

enum { SIDE = TD_TRIANGLE_SIDE, CHOLESKY_SIDE = 2 * SIDE, MOST_ROWS_FOR_STRIPS = 128, SWAPPED_BYTES = 4096 };

static int64_t first_half(int64_t n) {
  return TD_ROUND_UP(n / 2, SIDE);
}

// A X = B, where X takes the place of B.
typedef struct system {
  td_matrix a, b;
  bool is_lower, has_unit_diagonal;
} system;

static void substitute(const system *s) {
  _Alignas(64) char entries[SIDE * TD_STRIP_BYTES];
  td_matrix a = s->a, b = s->b;
  int64_t width = TD_STRIP_BYTES / b.entry_bytes, start = s->is_lower ? 0 : a.rows - 1;
  int64_t next = (s->is_lower ? 1 : -1) * (td_is_complex(a.type) ? 2 : 1), next_line = next * a.stride;
  for (int64_t first = 0; first < b.columns; first += width) {
    td_matrix own = td_block(b, 0, first, b.rows, TD_MIN(width, b.columns - first));
    td_matrix strip = td_transposed(td_by_columns(b.type, entries, own.columns, own.rows, width));
    if (own.columns < width) memset(entries, 0, (size_t)b.rows * TD_STRIP_BYTES);
    td_copy_matrix(strip, own);
    td_kernels_for(a.type)->substitute(td_entry(a, start, start), a.is_by_rows ? next_line : next,
                                       a.is_by_rows ? next : next_line, a.rows, td_is_complex(a.type), a.is_conjugate,
                                       s->has_unit_diagonal, td_entry(strip, start, 0),
                                       (size_t)own.columns * b.entry_bytes);
    td_copy_matrix(own, strip);
  }
}

static void solve(system s);

static void solve_strip(const void *context, td_rectangle tile) {
  system s = *(const system *)context;
  s.b = td_block(s.b, 0, tile.column, s.b.rows, tile.columns);
  solve(s);
}

static void solve(system s) {
  int64_t n = s.a.rows, columns = s.b.columns;
  if (!columns) return;
  double ns = td_product_ns(s.a.type, n, columns, n / 2 + 2 * SIDE);
  int64_t width = td_is_in_coroutine() ? td_strip_width(columns, ns) : 0;
  if (width && n <= TD_MAX(MOST_ROWS_FOR_STRIPS, 2 * width)) {
    td_run_grid((td_grid){1, columns, 1, width, ns * (double)width / (double)columns}, solve_strip, &s);
    return;
  }
  if (n <= SIDE) {
    substitute(&s);
    return;
  }
  int64_t count = first_half(n), rest = n - count, early = s.is_lower ? 0 : rest, late = s.is_lower ? count : 0;
  td_matrix known = td_block(s.b, early, 0, count, columns), unknown = td_block(s.b, late, 0, rest, columns);
  solve((system){td_block(s.a, early, early, count, count), known, s.is_lower, s.has_unit_diagonal});
  td_subtract_product(unknown, TD_WHOLE, td_block(s.a, late, early, rest, count), known);
  solve((system){td_block(s.a, late, late, rest, rest), unknown, s.is_lower, s.has_unit_diagonal});
}

// X A = B is A^T X^T = B^T.
void td_solve_triangular(td_problem *p) {
  bool transposes = p->transposes == p->left_side;
  td_matrix a = p->conjugates ? td_conjugated(p->in[0]) : p->in[0];
  td_copy_matrix(p->out[0], p->in[1]);
  solve((system){transposes ? td_transposed(a) : a, p->left_side ? p->out[0] : td_transposed(p->out[0]),
                 p->lower != transposes, p->unit_diagonal});
}

// Read by columns, a lower factor that lies by rows is the upper factor of the transposed matrix.
static bool factor_corner(td_matrix l) {
  _Alignas(64) double entries[(CHOLESKY_SIDE + 1) * CHOLESKY_SIDE * 2];
  td_matrix own = l;
  own.data = (char *)entries;
  own.stride = CHOLESKY_SIDE;
  td_copy_triangle(own, l, TD_LOWER, true);
  int info = 0;
  TD_LAPACK(potrf, l.type, l.is_by_rows ? "U" : "L", TD_INT(l.rows), entries, TD_INT(own.stride), &info);
  td_copy_triangle(l, own, TD_LOWER, false);
  for (int64_t i = 0; i < l.rows; i++) info |= !(td_get_real(l.type, td_entry(own, i, i), 0) > 0);
  return !info;
}

// False unless the matrix is positive definite.
static bool factor_definite(td_matrix l) {
  if (l.rows <= CHOLESKY_SIDE) return factor_corner(l);
  int64_t count = first_half(l.rows), rest = l.rows - count;
  td_matrix corner = td_block(l, 0, 0, count, count), below = td_block(l, count, 0, rest, count);
  if (!factor_definite(corner)) return false;
  solve((system){td_conjugated(corner), td_transposed(below), .is_lower = true});
  td_subtract_product(td_block(l, count, count, rest, rest), TD_LOWER, below, td_adjoint(below));
  return factor_definite(td_block(l, count, count, rest, rest));
}

void td_solve_cholesky(td_problem *p) {
  td_matrix_part part = p->lower ? TD_LOWER : TD_UPPER;
  if (p->symmetrizes) {
    td_symmetrize(p->out[0], p->in[0], part);
  } else {
    td_copy_triangle(p->out[0], p->in[0], part, true);
  }
  if (!factor_definite(p->lower ? p->out[0] : td_transposed(p->out[0]))) td_fill_with_nan(p->out[0], part);
}

typedef struct elimination {
  td_matrix a, panel;  // The panel lies by columns, in the workspace.
  int32_t *pivots;
  int64_t first, count;  // Of the steps that are being done.
} elimination;

static void swap_rows(const void *context, td_rectangle tile) {
  const elimination *e = context;
  char spare[SWAPPED_BYTES];
  size_t bytes = (size_t)tile.columns * e->a.entry_bytes;
  for (int64_t row = e->first; row < e->first + e->count; row++) {
    if (e->pivots[row] == row) continue;
    void *own = td_entry(e->a, row, tile.column), *other = td_entry(e->a, e->pivots[row], tile.column);
    memcpy(spare, own, bytes);
    memcpy(own, other, bytes);
    memcpy(other, spare, bytes);
  }
}

static void eliminate_panel(const elimination *e) {
  td_matrix own = td_block(e->a, e->first, e->first, e->a.rows - e->first, e->count);
  td_matrix panel = td_block(e->panel, 0, 0, own.rows, own.columns);
  bool is_complex = td_is_complex(own.type);
  td_copy_matrix(panel, own);
  for (int64_t step = 0; step < e->count; step++) {
    int64_t pivot = td_kernels_for(own.type)->eliminate(panel.data, panel.stride << is_complex, panel.rows,
                                                        panel.columns, step, is_complex);
    e->pivots[e->first + step] = (int32_t)(e->first + pivot);
    td_pause_point(panel.rows);
  }
  td_run_grid((td_grid){1, e->a.columns, 1, SWAPPED_BYTES / own.entry_bytes, 200 * (double)e->count}, swap_rows, e);
  td_copy_matrix(own, panel);
}

// Brings these columns up to date with the steps that `e` has done.
static void catch_up(const elimination *e, int64_t column, int64_t columns) {
  int64_t next = e->first + e->count, rest = e->a.rows - next;
  td_matrix top = td_block(e->a, e->first, column, e->count, columns);
  solve((system){td_block(e->a, e->first, e->first, e->count, e->count), top, true, true});
  td_subtract_product(td_block(e->a, next, column, rest, columns), TD_WHOLE,
                      td_block(e->a, next, e->first, rest, e->count), top);
}

static void eliminate(elimination e) {
  if (e.count <= e.panel.columns) {
    eliminate_panel(&e);
    return;
  }
  int64_t half = TD_ROUND_UP(e.count / 2, e.panel.columns);
  elimination left = {e.a, e.panel, e.pivots, e.first, half};
  eliminate(left);
  catch_up(&left, e.first + half, e.count - half);
  eliminate((elimination){e.a, e.panel, e.pivots, e.first + half, e.count - half});
}

void td_solve_lu(td_problem *p) {
  td_matrix a = p->out[0];
  int64_t steps = TD_MIN(a.rows, a.columns);
  elimination whole = {a, td_take_matrix(p, a.type, a.rows, TD_MIN(steps, SIDE)), (int32_t *)p->out[1].data, 0, steps};
  td_copy_matrix(a, p->in[0]);
  eliminate(whole);
  catch_up(&whole, steps, a.columns - steps);
  int32_t *order = (int32_t *)p->out[2].data;
  for (int32_t row = 0; row < a.rows; row++) order[row] = row;
  for (int64_t step = 0; step < steps; step++) {
    int32_t old = order[step];
    order[step] = order[whole.pivots[step]];
    order[whole.pivots[step]] = old;
  }
}
