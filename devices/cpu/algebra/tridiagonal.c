// Tridiagonal systems, by elimination with partial pivoting. LAPACK's gtsv could not pause, and wants columns.
#include <float.h>
#include <tgmath.h>

#include "devices/cpu/algebra/problem.h"

enum { ROWS_BETWEEN_PAUSES = 64 };

static void count_row(int64_t row, int64_t width) {
  if (row % ROWS_BETWEEN_PAUSES == 0 || width > 4096) td_pause_point(ROWS_BETWEEN_PAUSES * (10 + width));
}

#define REAL_SIZE(x) fabs(x)
#define COMPLEX_SIZE(x) (fabs(creal(x)) + fabs(cimag(x)))

// Each row of `upper` is three coefficients, from the diagonal on. Elimination gives false if a pivot is 0.
#define DEFINE_SOLVER(name, T, SIZE, EPSILON, TINY)                                                          \
  typedef T name##_number;                                                                                   \
  static void name##_eliminate(const td_problem *p, name##_number(*upper)[3]) {                              \
    const name##_number *below = (void *)p->in[0].data, *on = (void *)p->in[1].data;                         \
    const name##_number *above = (void *)p->in[2].data, *b = (void *)p->in[3].data;                          \
    int64_t n = p->out[0].rows, width = p->out[0].columns;                                                   \
    name##_number *x = (void *)p->out[0].data, first = on[0], second = n > 1 ? above[0] : 0;                 \
    for (int64_t j = 0; j < width; j++) x[j] = b[j];                                                         \
    for (int64_t i = 1; i < n; i++, x += width) {                                                            \
      const name##_number rest[] = {first, second, 0}, next[] = {below[i], on[i], i + 1 < n ? above[i] : 0}; \
      bool swaps = SIZE(next[0]) > SIZE(rest[0]);                                                            \
      name##_number pivot[3], other[3];                                                                      \
      for (int k = 0; k < 3; k++) {                                                                          \
        upper[i - 1][k] = pivot[k] = swaps ? next[k] : rest[k];                                              \
        other[k] = swaps ? rest[k] : next[k];                                                                \
      }                                                                                                      \
      name##_number factor = pivot[0] == 0 ? other[0] : other[0] / pivot[0];                                 \
      first = other[1] - factor * pivot[1];                                                                  \
      second = other[2] - factor * pivot[2];                                                                 \
      for (int64_t j = 0; j < width; j++) {                                                                  \
        name##_number old = x[j], given = b[i * width + j];                                                  \
        x[j] = swaps ? given : old;                                                                          \
        x[width + j] = (swaps ? old : given) - factor * x[j];                                                \
      }                                                                                                      \
      count_row(i, width);                                                                                   \
    }                                                                                                        \
    upper[n - 1][0] = first;                                                                                 \
    upper[n - 1][1] = upper[n - 1][2] = 0;                                                                   \
  }                                                                                                          \
  static bool name(const td_problem *p, td_matrix rows) {                                                    \
    name##_number(*upper)[3] = (void *)rows.data;                                                            \
    name##_eliminate(p, upper);                                                                              \
    int64_t n = p->out[0].rows, width = p->out[0].columns;                                                   \
    double least = p->lifts_pivots ? fmax((EPSILON) * td_largest_part(rows, TD_WHOLE), (double)(TINY)) : 0;  \
    for (int64_t i = n - 1; i >= 0; i--) {                                                                   \
      name##_number pivot = upper[i][0], *x = td_entry(p->out[0], i, 0);                                     \
      if (SIZE(pivot) < least) pivot = (pivot == 0 ? 1 : pivot / fabs(pivot)) * (name##_number)least;        \
      if (pivot == 0) return false;                                                                          \
      for (int64_t j = 0; j < width; j++) {                                                                  \
        name##_number known = i + 2 < n ? x[j] - upper[i][2] * x[2 * width + j] : x[j];                      \
        x[j] = (i + 1 < n ? known - upper[i][1] * x[width + j] : known) / pivot;                             \
      }                                                                                                      \
      count_row(i, width);                                                                                   \
    }                                                                                                        \
    return true;                                                                                             \
  }

DEFINE_SOLVER(solve_f32, float, REAL_SIZE, FLT_EPSILON, FLT_MIN)
DEFINE_SOLVER(solve_f64, double, REAL_SIZE, DBL_EPSILON, DBL_MIN)
DEFINE_SOLVER(solve_c64, float complex, COMPLEX_SIZE, FLT_EPSILON, FLT_MIN)
DEFINE_SOLVER(solve_c128, double complex, COMPLEX_SIZE, DBL_EPSILON, DBL_MIN)

void td_solve_tridiagonal(td_problem *p) {
  static bool (*const solvers[])(const td_problem *, td_matrix) = {
      [TD_F32] = solve_f32, [TD_F64] = solve_f64, [TD_C64] = solve_c64, [TD_C128] = solve_c128};
  td_matrix x = p->out[0];
  if (!solvers[x.type](p, td_take_matrix(p, x.type, 3, x.rows))) td_spoil_results(p);
}
