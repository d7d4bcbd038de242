// What LAPACK does by Householder reflections.
#include <math.h>

#include "devices/cpu/algebra/openblas.h"
#include "devices/cpu/algebra/problem.h"

static td_matrix column_of(td_matrix a, int64_t column, int64_t rows) {
  return td_block(a, 0, column, rows, 1);
}

// The reflectors do not depend on the scale of a column, so each has its own.
void td_solve_qr(td_problem *p) {
  td_matrix a = td_take_copy(p, p->in[0]);
  int32_t *exponents = (int32_t *)td_take_matrix(p, TD_S32, a.columns, 1).data;
  for (int64_t j = 0; j < a.columns; j++) {
    exponents[j] =
        td_safe_exponent(a.type, td_kernels_for(a.type)->largest(td_entry(a, 0, j), a.rows << td_is_complex(a.type)));
    td_pause_point(a.rows / 8);
    if (exponents[j]) td_scale_matrix(column_of(a, j, a.rows), TD_WHOLE, exponents[j]);
  }
  TD_LAPACK(geqrf, a.type, TD_INT(a.rows), TD_INT(a.columns), TD_ARRAY(a), p->out[1].data, TD_WORK(p, a.type),
            TD_INT(0));
  for (int64_t j = 0; j < a.columns; j++) {
    if (exponents[j]) td_scale_matrix(column_of(a, j, TD_MIN(j + 1, a.rows)), TD_WHOLE, -exponents[j]);
  }
  td_copy_matrix(p->out[0], a);
}

void td_solve_pivoted_qr(td_problem *p) {
  td_matrix a = td_take_copy(p, p->in[0]), norms = td_take_matrix(p, td_real_type(a.type), 2, a.columns);
  double largest = td_largest_part(a, TD_WHOLE);
  int32_t *order = (int32_t *)p->out[1].data;
  if (!isfinite(largest)) {
    for (int32_t j = 0; j < a.columns; j++) order[j] = j + 1;
    td_spoil_results(p);
    return;
  }
  int exponent = td_safe_exponent(a.type, largest), info = 0;
  td_scale_matrix(a, TD_WHOLE, exponent);
  td_copy_matrix(p->out[1], p->in[1]);
  TD_LAPACK(geqp3, a.type, TD_INT(a.rows), TD_INT(a.columns), TD_ARRAY(a), order, p->out[2].data, TD_WORK(p, a.type),
            td_is_complex(a.type) ? (void *)norms.data : &info, &info);
  td_scale_matrix(a, TD_UPPER, -exponent);
  td_copy_matrix(p->out[0], a);
}

void td_multiply_reflectors(td_problem *p) {
  td_matrix q = td_take_copy(p, p->in[0]), taus = p->in[1];
  TD_LAPACK(orgqr, q.type, TD_INT(q.rows), TD_INT(q.columns), TD_INT(taus.columns), TD_ARRAY(q), taus.data,
            TD_WORK(p, q.type), TD_INT(0));
  td_copy_matrix(p->out[0], q);
}

void td_apply_reflectors(td_problem *p) {
  td_matrix packed = td_take_copy(p, p->in[0]), taus = p->in[1], c = td_take_copy(p, p->in[2]);
  const char *trans = !p->transposes ? "N" : td_is_complex(c.type) ? "C" : "T";
  TD_LAPACK(ormqr, c.type, p->left_side ? "L" : "R", trans, TD_INT(c.rows), TD_INT(c.columns), TD_INT(taus.columns),
            TD_ARRAY(packed), taus.data, TD_ARRAY(c), TD_WORK(p, c.type), TD_INT(0));
  td_copy_matrix(p->out[0], c);
}

// As a row.
static td_matrix diagonal_from(td_matrix a, int64_t row, int64_t column) {
  return td_by_columns(a.type, td_entry(a, row, column), 1, a.rows - row - column, a.stride + 1);
}

void td_reduce_to_hessenberg(td_problem *p) {
  td_matrix a = td_take_copy(p, p->in[0]);
  int exponent = td_safe_exponent(a.type, td_largest_part(a, TD_WHOLE));
  td_scale_matrix(a, TD_WHOLE, exponent);
  TD_LAPACK(gehrd, a.type, TD_INT(a.rows), TD_INT(1), TD_INT(a.rows), TD_ARRAY(a), p->out[1].data, TD_WORK(p, a.type),
            TD_INT(0));
  td_scale_matrix(a, TD_UPPER, -exponent);
  td_scale_matrix(diagonal_from(a, 1, 0), TD_WHOLE, -exponent);
  td_copy_matrix(p->out[0], a);
}

void td_reduce_to_tridiagonal(td_problem *p) {
  td_matrix a = td_take_copy(p, p->in[0]);
  int exponent = td_safe_exponent(a.type, td_largest_of_hermitian(a, p->lower));
  td_scale_matrix(a, p->lower ? TD_LOWER : TD_UPPER, exponent);
  TD_LAPACK(sytrd, a.type, p->lower ? "L" : "U", TD_INT(a.rows), TD_ARRAY(a), p->out[1].data, p->out[2].data,
            p->out[3].data, TD_WORK(p, a.type), TD_INT(0));
  td_matrix grown[] = {diagonal_from(a, 0, 0), diagonal_from(a, p->lower, !p->lower), p->out[1], p->out[2]};
  for (size_t i = 0; i < TD_COUNT(grown); i++) td_scale_matrix(grown[i], TD_WHOLE, -exponent);
  td_copy_matrix(p->out[0], a);
}
