#include "tests/simulator/libraries/decompositions.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MATRIX, INFO, LIST };

typedef struct matrix {
  double complex *columns;
  int64_t m, n;
} matrix;
#define AT(x, row, column) (x).columns[(column) * (x).m + (row)]

static matrix matrix_of(const sim_routine *job, double complex *const *values, size_t number) {
  return (matrix){values[number], job->arrays[number].dimensions[1], job->arrays[number].dimensions[0]};
}

// NVIDIA does not say what comes of other numbers.
static const char *require_finite(matrix a, bool is_triangle) {
  for (int64_t j = 0; j < a.n; j++) {
    for (int64_t i = is_triangle ? j : 0; i < a.m; i++) {
      if (!isfinite(creal(AT(a, i, j))) || !isfinite(cimag(AT(a, i, j)))) return "a matrix that is not finite";
    }
  }
  return NULL;
}

// It stops at the first pivot that is not positive. The other triangle is the library's to use.
const char *sim_cholesky(const sim_routine *job, double complex *const *values) {
  matrix a = matrix_of(job, values, MATRIX);
  const char *fault = require_finite(a, true);
  *values[INFO] = 0;
  for (int64_t k = 0; k < a.n; k++) {
    if (!(creal(AT(a, k, k)) > 0)) {
      *values[INFO] = (double)k + 1;
      AT(a, k, k) = 1;  // So that only `info` tells.
      break;
    }
    double root = sqrt(creal(AT(a, k, k)));
    for (int64_t i = 0; i < a.m; i++) AT(a, i, k) = i < k ? NAN : i == k ? root : AT(a, i, k) / root;
    for (int64_t j = k + 1; j < a.n; j++) {
      for (int64_t i = j; i < a.m; i++) AT(a, i, j) -= AT(a, i, k) * conj(AT(a, j, k));
    }
  }
  return fault;
}

static double pivot_size(double complex x) {
  return fabs(creal(x)) + fabs(cimag(x));
}

const char *sim_lu(const sim_routine *job, double complex *const *values) {
  matrix a = matrix_of(job, values, MATRIX);
  const char *fault = require_finite(a, false);
  *values[INFO] = 0;
  for (int64_t k = 0; k < TD_MIN(a.m, a.n); k++) {
    int64_t best = k;
    for (int64_t i = k; i < a.m; i++) best = pivot_size(AT(a, i, k)) > pivot_size(AT(a, best, k)) ? i : best;
    values[LIST][k] = (double)best + 1;
    for (int64_t j = 0; j < a.n; j++) {
      double complex displaced = AT(a, k, j);
      AT(a, k, j) = AT(a, best, j);
      AT(a, best, j) = displaced;
    }
    if (AT(a, k, k) == 0 && *values[INFO] == 0) *values[INFO] = (double)k + 1;
    // Even by zero, as users of the real one have seen it do.
    for (int64_t i = k + 1; i < a.m; i++) AT(a, i, k) /= AT(a, k, k);
    for (int64_t j = k + 1; j < a.n; j++) {
      for (int64_t i = k + 1; i < a.m; i++) AT(a, i, j) -= AT(a, i, k) * AT(a, k, j);
    }
  }
  return fault;
}

// Applies I - scale v v^H to the columns from `first` on. v is zeros, a 1 at k, and then the rest of `tail`.
static void reflect(matrix a, int64_t first, int64_t k, const double complex *tail, double complex scale) {
  for (int64_t j = first; j < a.n; j++) {
    double complex along = AT(a, k, j);
    for (int64_t i = k + 1; i < a.m; i++) along += conj(tail[i]) * AT(a, i, j);
    for (int64_t i = k; i < a.m; i++) AT(a, i, j) -= scale * along * (i == k ? 1 : tail[i]);
  }
}

const char *sim_qr(const sim_routine *job, double complex *const *values) {
  matrix a = matrix_of(job, values, MATRIX);
  const char *fault = require_finite(a, false);
  *values[INFO] = 0;
  for (int64_t k = 0; k < TD_MIN(a.m, a.n); k++) {
    double complex alpha = AT(a, k, k);
    double rest = 0;
    for (int64_t i = k + 1; i < a.m; i++) rest = hypot(rest, cabs(AT(a, i, k)));
    values[LIST][k] = 0;
    if (rest == 0 && cimag(alpha) == 0) continue;
    double beta = -copysign(hypot(cabs(alpha), rest), creal(alpha));
    values[LIST][k] = (beta - alpha) / beta;
    for (int64_t i = k; i < a.m; i++) AT(a, i, k) = i == k ? beta : AT(a, i, k) / (alpha - beta);
    reflect(a, k + 1, k, &AT(a, 0, k), conj(values[LIST][k]));
  }
  return fault;
}

static matrix new_identity(int64_t m, int64_t n) {
  matrix x = {sim_allocate(m * n * sizeof(double complex)), m, n};
  for (int64_t k = 0; k < n; k++) AT(x, k, k) = 1;
  return x;
}

const char *sim_multiply_reflectors(const sim_routine *job, double complex *const *values) {
  matrix a = matrix_of(job, values, 1 + MATRIX), q = new_identity(a.m, a.n);
  bool conjugates = sim_injected_error("conjugate-scales", 1) != 0;
  for (int64_t k = job->arrays[0].dimensions[0]; k--;)
    reflect(q, k, k, &AT(a, 0, k), conjugates ? conj(values[0][k]) : values[0][k]);
  memcpy(a.columns, q.columns, a.m * a.n * sizeof *a.columns);
  free(q.columns);
  *values[1 + INFO] = 0;
  return NULL;
}

// ---- Eigenvalues ----

static void rotate_columns(matrix x, int64_t p, int64_t q, double cosine, double complex sine) {
  for (int64_t i = 0; i < x.m; i++) {
    double complex left = AT(x, i, p), right = AT(x, i, q);
    AT(x, i, p) = cosine * left - conj(sine) * right;
    AT(x, i, q) = sine * left + cosine * right;
  }
}

// One sweep of Jacobi's method. False if no entry was larger than `least`.
static bool sweep(matrix a, matrix vectors, double least) {
  bool has_turned = false;
  for (int64_t q = 1; q < a.n; q++) {
    for (int64_t p = 0; p < q; p++) {
      double size = cabs(AT(a, p, q)), first = creal(AT(a, p, p)), second = creal(AT(a, q, q));
      if (size <= least) continue;
      double half = (second - first) / 2, tangent = size / (half + copysign(hypot(half, size), half));
      double cosine = 1 / hypot(1, tangent);
      double complex sine = tangent * cosine * AT(a, p, q) / size;
      rotate_columns(a, p, q, cosine, sine);
      rotate_columns(vectors, p, q, cosine, sine);
      AT(a, p, p) = first - tangent * size;
      AT(a, q, q) = second + tangent * size;
      AT(a, p, q) = AT(a, q, p) = 0;
      for (int64_t j = 0; j < a.n; j++) AT(a, p, j) = conj(AT(a, j, p)), AT(a, q, j) = conj(AT(a, j, q));
      has_turned = true;
    }
  }
  return has_turned;
}

// Each vector gets a phase of its own, as none is promised.
const char *sim_eigh(const sim_routine *job, double complex *const *values) {
  matrix a = matrix_of(job, values, MATRIX);
  const char *fault = require_finite(a, true);
  if (fault) return fault;
  double largest = 0;
  for (int64_t j = 0; j < a.n; j++) {
    for (int64_t i = j; i < a.m; i++) largest = fmax(largest, cabs(AT(a, j, i) = conj(AT(a, i, j))));
  }
  matrix vectors = new_identity(a.n, a.n);
  while (sweep(a, vectors, 1e-16 * largest)) continue;
  double *diagonal = sim_allocate(a.n * sizeof *diagonal);
  for (int64_t j = 0; j < a.n; j++) diagonal[j] = creal(AT(a, j, j));
  double complex turn = td_type_is(job->arrays[MATRIX].type, TD_CLASS_COMPLEX) ? cexp(I) : -1, phase = 1;
  for (int64_t j = 0; j < a.n; j++, phase *= turn) {
    int64_t rank = 0;
    for (int64_t k = 0; k < a.n; k++) rank += diagonal[k] < diagonal[j] || (diagonal[k] == diagonal[j] && k < j);
    values[LIST][rank] = diagonal[j];
    for (int64_t i = 0; i < a.n; i++) AT(a, i, rank) = phase * AT(vectors, i, j);
  }
  free(diagonal);
  free(vectors.columns);
  *values[INFO] = sim_fails_at("no-convergence", &job->arrays[MATRIX]);
  return NULL;
}
