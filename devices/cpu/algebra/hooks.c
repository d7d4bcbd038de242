// LAPACK spends its time in the BLAS and a few helpers, which it calls by name. The program exports these functions of
// the same names (see meson.build), so the dynamic linker sends the calls here. In a coroutine they pause, and cut long
// work into tiles. A few replace a slow loop.
#include "devices/cpu/algebra/hooks.h"

#include <ctype.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "devices/cpu/algebra/openblas.h"
#include "devices/cpu/algebra/product.h"
#include "devices/cpu/algebra/secular.h"

// Shorter calls are not cut. The cut forms of symv and ger are slower, so those are only cut to pause.
// A helper is taken to stand for this much work around it.
enum { LONGEST_CALL_NS = 20000, HELPER_NS = 500, LONGEST_LEVEL_2_NS = 500000, SYMV_PANEL = 128 };

static bool is(const char *option, char letter) {
  return toupper(*option) == letter;
}

static bool must_cut(double ns, double longest_ns) {
  if (ns > longest_ns) return td_is_in_coroutine();
  td_pause_point((int64_t)ns);
  return false;
}

// The matrix as `trans` has it, with so many rows and columns.
static td_matrix operand(td_type type, const char *trans, const void *data, int rows, int columns, int stride) {
  if (is(trans, 'N')) return td_by_columns(type, data, rows, columns, stride);
  td_matrix stored = td_by_columns(type, data, columns, rows, stride);  // NOLINT(readability-suspicious-call-argument)
  return is(trans, 'C') ? td_adjoint(stored) : td_transposed(stored);
}

static td_matrix column_vector(td_type type, const void *data, int count, int step) {
  return step == 1 ? td_by_columns(type, data, count, 1, count) : operand(type, "T", data, count, 1, step);
}

// Each hook has a list of parameters, and the same list as arguments.
#define GEMM_PARAMETERS                                                                                  \
  const char *trans_a, const char *trans_b, const int *m, const int *n, const int *k, const void *alpha, \
      const void *a, const int *lda, const void *b, const int *ldb, const void *beta, void *c, const int *ldc
#define GEMM_ARGUMENTS trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc
static void gemm(td_type type, GEMM_PARAMETERS) {
  if (!*k || !must_cut(td_product_ns(type, *m, *n, *k), LONGEST_CALL_NS)) {
    TD_LAPACK(gemm, type, GEMM_ARGUMENTS);
    return;
  }
  td_multiply(&(td_product){operand(type, trans_a, a, *m, *k, *lda), operand(type, trans_b, b, *k, *n, *ldb),
                            td_by_columns(type, c, *m, *n, *ldc), alpha, beta});
}

#define GEMV_PARAMETERS                                                                                           \
  const char *trans, const int *m, const int *n, const void *alpha, const void *a, const int *lda, const void *x, \
      const int *incx, const void *beta, void *y, const int *incy
#define GEMV_ARGUMENTS trans, m, n, alpha, a, lda, x, incx, beta, y, incy
static void gemv(td_type type, GEMV_PARAMETERS) {
  if (!*m || !*n || *incx < 1 || *incy < 1 || !must_cut(td_product_ns(type, *m, 1, *n), LONGEST_CALL_NS)) {
    TD_LAPACK(gemv, type, GEMV_ARGUMENTS);
    return;
  }
  int rows = is(trans, 'N') ? *m : *n, depth = is(trans, 'N') ? *n : *m;
  td_multiply(&(td_product){operand(type, trans, a, rows, depth, *lda), column_vector(type, x, depth, *incx),
                            column_vector(type, y, rows, *incy), alpha, beta, .has_slack = true});
}

// For real numbers, the library's product is faster than its own version.
#define GER_PARAMETERS                                                                                           \
  const int *m, const int *n, const void *alpha, const void *x, const int *incx, const void *y, const int *incy, \
      void *a, const int *lda
#define GER_ARGUMENTS m, n, alpha, x, incx, y, incy, a, lda
static void ger(td_type type, GER_PARAMETERS) {
  if (*incx > 0 && *incy > 0 && must_cut(td_product_ns(type, *m, *n, 1), LONGEST_LEVEL_2_NS)) {
    td_multiply(&(td_product){column_vector(type, x, *m, *incx), td_adjoint(column_vector(type, y, *n, *incy)),
                              td_by_columns(type, a, *m, *n, *lda), alpha, td_small_number(type, 1)});
  } else if (*incx == 1 && *incy > 0 && !td_is_complex(type)) {
    TD_LAPACK(gemm, type, "N", *incy == 1 ? "T" : "N", m, n, TD_INT(1), alpha, x, lda, y,
              *incy == 1 ? TD_INT(TD_MAX(*n, 1)) : incy, td_small_number(type, 1), a, lda);
  } else {
    TD_LAPACK(ger, type, GER_ARGUMENTS);
  }
}

// Each panel of the triangle is used twice while it is in the cache. The first takes care of beta.
#define SYMV_PARAMETERS                                                                                             \
  const char *uplo, const int *n, const void *alpha, const void *a, const int *lda, const void *x, const int *incx, \
      const void *beta, void *y, const int *incy
#define SYMV_ARGUMENTS uplo, n, alpha, a, lda, x, incx, beta, y, incy
static void symv(td_type type, SYMV_PARAMETERS) {
  if (*incx != 1 || *incy != 1 || !must_cut(td_product_ns(type, *n, 1, *n / 2), LONGEST_LEVEL_2_NS)) {
    TD_LAPACK(symv, type, SYMV_ARGUMENTS);
    return;
  }
  td_matrix whole = td_by_columns(type, a, *n, *n, *lda), from = column_vector(type, x, *n, 1),
            to = column_vector(type, y, *n, 1);
  const void *one = td_small_number(type, 1);
  for (int64_t first = 0; first < *n; first += SYMV_PANEL, beta = one) {
    int64_t width = TD_MIN(SYMV_PANEL, *n - first), next = first + width, rest = *n - next;
    td_matrix own_x = td_block(from, first, 0, width, 1), own_y = td_block(to, first, 0, width, 1);
    TD_LAPACK(symv, type, uplo, TD_INT(width), alpha, td_entry(whole, first, first), lda, own_x.data, incx, beta,
              own_y.data, incy);
    if (!rest) return;
    td_matrix below = td_block(is(uplo, 'L') ? whole : td_adjoint(whole), next, first, rest, width);
    td_multiply(&(td_product){below, own_x, td_block(to, next, 0, rest, 1), alpha, beta, .has_slack = true});
    td_multiply(
        &(td_product){td_adjoint(below), td_block(from, next, 0, rest, 1), own_y, alpha, one, .has_slack = true});
  }
}

// Only the reduction to tridiagonal form calls this, with an alpha of -1 and a beta of 1. It ignores the imaginary
// parts of the diagonal.
#define SYR2K_PARAMETERS                                                                                             \
  const char *uplo, const char *trans, const int *n, const int *k, const void *alpha, const void *a, const int *lda, \
      const void *b, const int *ldb, const void *beta, void *c, const int *ldc
#define SYR2K_ARGUMENTS uplo, trans, n, k, alpha, a, lda, b, ldb, beta, c, ldc
static void syr2k(td_type type, SYR2K_PARAMETERS) {
  bool subtracts = is(trans, 'N') && td_get_real(type, alpha, 0) == -1 && td_get_real(type, beta, 0) == 1 &&
                   (!td_is_complex(type) || td_get_real(type, alpha, 1) == 0);
  if (!subtracts || !must_cut(td_product_ns(type, *n, *n, *k), 2 * LONGEST_CALL_NS)) {
    TD_LAPACK(syr2k, type, SYR2K_ARGUMENTS);
    return;
  }
  td_matrix factors[] = {td_by_columns(type, a, *n, *k, *lda), td_by_columns(type, b, *n, *k, *ldb)};
  for (size_t i = 0; i < 2; i++)
    td_subtract_product(td_by_columns(type, c, *n, *n, *ldc), is(uplo, 'L') ? TD_LOWER : TD_UPPER, factors[i],
                        td_adjoint(factors[1 - i]));
}

// A block of reflectors changes each column of C by itself, or from the right each row. Each has a row of `work`.
#define LARFB_PARAMETERS                                                                                               \
  const char *side, const char *trans, const char *direct, const char *storev, const int *m, const int *n,             \
      const int *k, const void *v, const int *ldv, const void *t, const int *ldt, void *c, const int *ldc, void *work, \
      const int *ldwork
#define LARFB_ARGUMENTS side, trans, direct, storev, m, n, k, v, ldv, t, ldt, c, ldc, work, ldwork
typedef struct reflection {
  const char *side, *trans, *direct, *storev;
  const int *k, *ldv, *ldt;
  const void *v, *t;
  td_matrix c, work;
} reflection;

// Strips have their `work` one after another, so that threads do not share cache lines.
static void reflect_strip(const void *context, td_rectangle tile) {
  const reflection *r = context;
  td_matrix c = td_block(r->c, tile.row, tile.column, tile.rows, tile.columns);
  int64_t first = tile.row + tile.column, count = is(r->side, 'L') ? tile.columns : tile.rows;
  bool is_dense = r->work.stride == r->work.rows;
  TD_LAPACK(larfb, c.type, r->side, r->trans, r->direct, r->storev, TD_INT(c.rows), TD_INT(c.columns), r->k, r->v,
            r->ldv, r->t, r->ldt, c.data, TD_INT(c.stride), td_entry(r->work, is_dense ? first * *r->k : first, 0),
            TD_INT(is_dense ? count : r->work.stride));
}

static void larfb(td_type type, LARFB_PARAMETERS) {
  bool is_left = is(side, 'L');
  int64_t count = is_left ? *n : *m;
  double ns = 2 * td_product_ns(type, *m, *n, *k);
  int64_t width = count > 0 && must_cut(ns, LONGEST_CALL_NS) ? td_strip_width(count, ns) : 0;
  if (!width) {
    TD_LAPACK(larfb, type, LARFB_ARGUMENTS);
    return;
  }
  reflection job = {side,
                    trans,
                    direct,
                    storev,
                    k,
                    ldv,
                    ldt,
                    v,
                    t,
                    td_by_columns(type, c, *m, *n, *ldc),
                    td_by_columns(type, work, count, *k, *ldwork)};
  td_run_grid((td_grid){*m, *n, is_left ? *m : width, is_left ? width : *n, ns * (double)width / (double)count},
              reflect_strip, &job);
}

#define EXPORT(result, name, ...) \
  result name(__VA_ARGS__);       \
  result name(__VA_ARGS__)
#define HOOK(name, type, function, LIST)     \
  EXPORT(void, name##_, LIST##_PARAMETERS) { \
    function(type, LIST##_ARGUMENTS);        \
  }
#define HOOKS(real, complex, LIST)  \
  HOOK(s##real, TD_F32, real, LIST) \
  HOOK(d##real, TD_F64, real, LIST) HOOK(c##complex, TD_C64, real, LIST) HOOK(z##complex, TD_C128, real, LIST)
HOOKS(gemm, gemm, GEMM)
HOOKS(gemv, gemv, GEMV)
HOOKS(ger, gerc, GER)
HOOKS(symv, hemv, SYMV)
HOOKS(syr2k, her2k, SYR2K)
HOOKS(larfb, larfb, LARFB)

static struct {
  float (*slamch)(const char *, size_t);
  double (*dlamch)(const char *, size_t), (*dlapy2)(const double *, const double *);
  float (*slange)(const char *, const int *, const int *, const float *, const int *, float *, size_t);
  float (*slansy)(const char *, const char *, const int *, const float *, const int *, float *, size_t, size_t);
  td_fortran_function *slaed4, *slasd4;
  int (*ilaenv)(const int *, const char *, const char *, const int *, const int *, const int *, const int *, size_t,
                size_t);
  void *(*allocate)(int);
  void (*release)(void *);
} own;

// The iterations that find eigenvalues and singular values call no BLAS, but one of these in each round.
EXPORT(float, slamch_, const char *query, size_t length) {
  td_pause_point(HELPER_NS);
  return own.slamch(query, length);
}

EXPORT(double, dlamch_, const char *query, size_t length) {
  td_pause_point(HELPER_NS);
  return own.dlamch(query, length);
}

EXPORT(float, slapy2_, const float *x, const float *y) {
  td_pause_point(HELPER_NS);
  return (float)sqrt((double)*x * *x + (double)*y * *y);
}

EXPORT(double, dlapy2_, const double *x, const double *y) {
  td_pause_point(HELPER_NS);
  return own.dlapy2(x, y);
}

EXPORT(void, slaed4_, const int *n, const int *i, const float *d, const float *z, float *delta, const float *rho,
       float *root, int *info) {
  td_pause_point(*n);
  *info = 0;
  if (!TD_OF_BEST_LEVEL(td_solve_secular)(*n, *i - 1, d, z, *rho, root, delta, NULL))
    own.slaed4(n, i, d, z, delta, rho, root, info);
}

EXPORT(void, slasd4_, const int *n, const int *i, const float *d, const float *z, float *delta, const float *rho,
       float *root, float *sums, int *info) {
  td_pause_point(*n);
  *info = 0;
  if (!TD_OF_BEST_LEVEL(td_solve_secular)(*n, *i - 1, d, z, *rho, root, delta, sums))
    own.slasd4(n, i, d, z, delta, rho, root, sums, info);
}

// LAPACK finds the largest entry with two calls for each one.
EXPORT(float, slange_, const char *norm, const int *m, const int *n, const float *a, const int *lda, float *work,
       size_t length) {
  if (!is(norm, 'M')) return own.slange(norm, m, n, a, lda, work, length);
  return (float)td_largest_part(td_by_columns(TD_F32, a, *m, *n, *lda), TD_WHOLE);
}

EXPORT(float, slansy_, const char *norm, const char *uplo, const int *n, const float *a, const int *lda, float *work,
       size_t length, size_t uplo_length) {
  if (!is(norm, 'M')) return own.slansy(norm, uplo, n, a, lda, work, length, uplo_length);
  return (float)td_largest_part(td_by_columns(TD_F32, a, *n, *n, *lda), is(uplo, 'L') ? TD_LOWER : TD_UPPER);
}

// LAPACK's place for tuning. Its own answers leave much to loops that are not vectorized, or run on one thread.
EXPORT(int, ilaenv_, const int *question, const char *name, const char *options, const int *n1, const int *n2,
       const int *n3, const int *n4, size_t name_length, size_t options_length) {
  enum {
    BLOCK = 1,
    CROSSOVER = 3,
    LEAF = 9,
    UNBLOCKED_COLUMNS = 32,
    LEAF_ROWS = 14,
    SMALL_SIDE = 700,
    SMALL_BLOCK = 16
  };
  int answer = own.ilaenv(question, name, options, n1, n2, n3, n4, name_length, options_length);
  if (*question == BLOCK && name_length == 6 && TD_MIN(*n1, *n2) <= SMALL_SIDE &&
      (memcmp(name + 1, "GEQRF", 5) == 0 || memcmp(name + 3, "GQR", 3) == 0))
    return SMALL_BLOCK;
  return *question == CROSSOVER ? TD_MIN(answer, UNBLOCKED_COLUMNS) : *question == LEAF ? LEAF_ROWS : answer;
}

// The BLAS takes a buffer from one table for each call. Some builds do not lock that, and the buffers would wander
// between cores. So each thread keeps one.
static pthread_mutex_t buffers_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t kept_buffer;

static void release_buffer(void *buffer) {
  pthread_mutex_lock(&buffers_mutex);
  own.release(buffer);
  pthread_mutex_unlock(&buffers_mutex);
}

static void connect(void) {
#define FIND(field, name) own.field = (__typeof__(own.field))td_openblas_symbol(name)
  FIND(slamch, "slamch_");
  FIND(dlamch, "dlamch_");
  FIND(slange, "slange_");
  FIND(slansy, "slansy_");
  FIND(slaed4, "slaed4_");
  FIND(slasd4, "slasd4_");
  FIND(dlapy2, "dlapy2_");
  FIND(ilaenv, "ilaenv_");
  FIND(allocate, "blas_memory_alloc");
  FIND(release, "blas_memory_free");
  pthread_key_create(&kept_buffer, release_buffer);
}

static pthread_once_t is_connected = PTHREAD_ONCE_INIT;

// Some builds call this while they are still being loaded.
EXPORT(void *, blas_memory_alloc, int position) {
  pthread_once(&is_connected, connect);
  void *buffer = pthread_getspecific(kept_buffer);
  if (buffer && pthread_setspecific(kept_buffer, NULL) == 0) return buffer;
  pthread_mutex_lock(&buffers_mutex);
  buffer = own.allocate(position);
  pthread_mutex_unlock(&buffers_mutex);
  return buffer;
}

EXPORT(void, blas_memory_free, void *buffer) {
  if (pthread_getspecific(kept_buffer) || pthread_setspecific(kept_buffer, buffer) != 0) release_buffer(buffer);
}

td_status td_load_lapack(void) {
  TD_TRY(td_load_openblas());
  pthread_once(&is_connected, connect);
  return NULL;
}
