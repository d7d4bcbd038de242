// Eigenvalues and singular values. LAPACK's iterations may never end on a matrix that is not finite, so they get none.
#include <math.h>

#include "devices/cpu/algebra/openblas.h"
#include "devices/cpu/algebra/problem.h"

// False if it is not finite, and the results are then NaN.
static bool scale_for_safety(const td_problem *p, td_matrix a, td_matrix_part part, int *exponent) {
  double largest = part == TD_WHOLE ? td_largest_part(a, part) : td_largest_of_hermitian(a, part == TD_LOWER);
  *exponent = td_safe_exponent(a.type, largest);
  td_scale_matrix(a, part, *exponent);
  if (!isfinite(largest)) td_spoil_results(p);
  return isfinite(largest);
}

static const char *job_for(td_matrix vectors) {
  return vectors.columns ? "V" : "N";
}

static void make_first_entry_positive(td_type type, void *vector, int64_t count) {
  double re = td_get_real(type, vector, 0), im = td_is_complex(type) ? td_get_real(type, vector, 1) : 0;
  if (!td_is_complex(type)) {
    for (int64_t i = 0; re < 0 && i < count; i++) td_set_real(type, vector, i, -td_get_real(type, vector, i));
    return;
  }
  double larger = fmax(fabs(re), fabs(im));
  if (larger == 0) return;
  double size = hypot(re / larger, im / larger), cosine = re / larger / size, sine = im / larger / size;
  for (int64_t i = 0; i < 2 * count; i += 2) {
    double x = td_get_real(type, vector, i), y = td_get_real(type, vector, i + 1);
    td_set_real(type, vector, i, x * cosine + y * sine);
    td_set_real(type, vector, i + 1, i ? y * cosine - x * sine : 0);
  }
}

void td_solve_eigh(td_problem *p) {
  int64_t n = p->in[0].rows;
  td_matrix a = p->symmetrizes ? td_take_matrix(p, p->in[0].type, n, n) : td_take_copy(p, p->in[0]);
  td_matrix vectors = p->out[0], values = p->out[1];
  if (p->symmetrizes) td_symmetrize(a, p->in[0], p->lower ? TD_LOWER : TD_UPPER);
  int exponent = 0, info = 0;
  if (!scale_for_safety(p, a, p->lower ? TD_LOWER : TD_UPPER, &exponent)) return;
  td_matrix integers = td_take_matrix(p, TD_S32, 5 * n + 3, 1);
  const char *uplo = p->lower ? "L" : "U";
  if (td_is_complex(a.type)) {
    td_matrix reals = td_take_matrix(p, values.type, 2 * n * vectors.columns + 5 * n + 1, 1);
    TD_LAPACK(syevd, a.type, job_for(vectors), uplo, TD_INT(n), TD_ARRAY(a), values.data, TD_WORK(p, a.type),
              TD_ARRAY(reals), TD_ARRAY(integers), &info);
  } else {
    TD_LAPACK(syevd, a.type, job_for(vectors), uplo, TD_INT(n), TD_ARRAY(a), values.data, TD_WORK(p, a.type),
              TD_ARRAY(integers), &info);
  }
  for (int64_t j = 0; j < vectors.columns; j++) {
    make_first_entry_positive(a.type, td_entry(a, 0, j), n);
    td_pause_point(n);
  }
  td_scale_matrix(values, TD_WHOLE, -exponent);
  td_copy_matrix(vectors, td_block(a, 0, 0, n, vectors.columns));
  if (info) td_spoil_results(p);
}

// LAPACK is faster on a tall matrix, so a wide one is transposed.
void td_solve_svd(td_problem *p) {
  bool is_tall = p->in[0].rows >= p->in[0].columns;
  td_matrix a = td_take_copy(p, is_tall ? p->in[0] : td_transposed(p->in[0])), values = p->out[0];
  td_matrix left = is_tall ? p->out[1] : td_transposed(p->out[2]);
  td_matrix right = is_tall ? p->out[2] : td_transposed(p->out[1]);
  int64_t m = a.rows, n = a.columns;
  int exponent = 0, info = 0;
  if (!scale_for_safety(p, a, TD_WHOLE, &exponent)) return;
  td_matrix u = td_take_matrix(p, a.type, m, left.columns);
  bool is_in_place =
      right.rows && !td_is_complex(a.type);  // For complex numbers, the BLAS may read past an array's end.
  td_matrix vh = is_in_place ? td_by_columns(a.type, right.data, n, n, n) : td_take_matrix(p, a.type, right.rows, n);
  void *integers = td_take_matrix(p, TD_S32, 8, n).data, *last[] = {integers, &info, NULL};
  if (td_is_complex(a.type)) {
    int64_t count = n * (!left.columns ? 7 : TD_MAX(5 * n + 7, m < 2 * n ? 2 * m + 2 * n + 1 : 0));
    last[0] = td_take_matrix(p, values.type, count, 1).data;
    last[1] = integers;
    last[2] = &info;
  }
  TD_LAPACK(gesdd, a.type,
            !left.columns       ? "N"
            : left.columns == n ? "S"
                                : "A",
            TD_INT(m), TD_INT(n), TD_ARRAY(a), values.data, TD_ARRAY(u), TD_ARRAY(vh), TD_WORK(p, a.type), last[0],
            last[1], last[2]);
  td_scale_matrix(values, TD_WHOLE, -exponent);
  td_copy_matrix(left, u);
  if (is_in_place) td_copy_matrix(td_block(a, 0, 0, n, n), vh);
  td_copy_matrix(right, is_in_place ? td_block(a, 0, 0, n, n) : vh);
  if (info) td_spoil_results(p);
}

// `parts` has the real parts in its first column, and the imaginary ones in its second.
static void join_parts(td_matrix values, td_matrix parts) {
  td_copy_matrix(td_transposed(td_by_columns(parts.type, values.data, 2, values.columns, 2)), parts);
}

// Of a conjugate pair, LAPACK gives the real and the imaginary part of the first vector.
static void unpack_vectors(td_matrix to, td_matrix packed, td_matrix values) {
  for (int64_t i = 0; i < to.rows && to.columns; i++) {
    void *row = td_entry(to, i, 0);
    for (int64_t j = 0; j < to.columns; j++) {
      bool is_pair = td_get_real(to.type, values.data, 2 * j + 1) != 0 && j + 1 < to.columns;
      double re = td_get_real(to.type, td_entry(packed, i, j), 0);
      double im = is_pair ? td_get_real(to.type, td_entry(packed, i, j + 1), 0) : 0;
      td_set_real(to.type, row, 2 * j, re);
      td_set_real(to.type, row, 2 * j + 1, im);
      if (!is_pair) continue;
      td_set_real(to.type, row, 2 * ++j, re);
      td_set_real(to.type, row, 2 * j + 1, -im);
    }
    td_pause_point(4 * to.columns);
  }
}

void td_solve_eig(td_problem *p) {
  td_matrix a = td_take_copy(p, p->in[0]), values = p->out[0];
  int64_t n = a.rows;
  int exponent = 0, info = 0;
  if (!scale_for_safety(p, a, TD_WHOLE, &exponent)) return;
  td_matrix left = td_take_matrix(p, a.type, n, p->out[1].columns),
            right = td_take_matrix(p, a.type, n, p->out[2].columns);
  td_matrix reals = td_take_matrix(p, td_real_type(a.type), n, 2);
  if (td_is_complex(a.type)) {
    TD_LAPACK(geev, a.type, job_for(left), job_for(right), TD_INT(n), TD_ARRAY(a), values.data, TD_ARRAY(left),
              TD_ARRAY(right), TD_WORK(p, a.type), reals.data, &info);
    td_copy_matrix(p->out[1], left);
    td_copy_matrix(p->out[2], right);
  } else {
    TD_LAPACK(geev, a.type, job_for(left), job_for(right), TD_INT(n), TD_ARRAY(a), reals.data, td_entry(reals, 0, 1),
              TD_ARRAY(left), TD_ARRAY(right), TD_WORK(p, a.type), &info);
    join_parts(values, reals);
    unpack_vectors(p->out[1], left, values);
    unpack_vectors(p->out[2], right, values);
  }
  td_scale_matrix(values, TD_WHOLE, -exponent);
  if (info) td_spoil_results(p);
}

void td_solve_schur(td_problem *p) {
  td_matrix a = td_take_copy(p, p->in[0]), values = p->out[2];
  int64_t n = a.rows;
  int exponent = 0, info = 0;
  if (!scale_for_safety(p, a, TD_WHOLE, &exponent)) return;
  td_matrix vectors = td_take_matrix(p, a.type, n, p->out[1].columns),
            reals = td_take_matrix(p, td_real_type(a.type), n, 2);
  if (td_is_complex(a.type)) {
    TD_LAPACK(gees, a.type, job_for(vectors), "N", NULL, TD_INT(n), TD_ARRAY(a), TD_INT(0), values.data,
              TD_ARRAY(vectors), TD_WORK(p, a.type), reals.data, NULL, &info);
  } else {
    TD_LAPACK(gees, a.type, job_for(vectors), "N", NULL, TD_INT(n), TD_ARRAY(a), TD_INT(0), reals.data,
              td_entry(reals, 0, 1), TD_ARRAY(vectors), TD_WORK(p, a.type), NULL, &info);
    join_parts(values, reals);
  }
  td_scale_matrix(a, TD_WHOLE, -exponent);
  td_scale_matrix(values, TD_WHOLE, -exponent);
  td_copy_matrix(p->out[0], a);
  td_copy_matrix(p->out[1], vectors);
  if (info) td_spoil_results(p);
}
