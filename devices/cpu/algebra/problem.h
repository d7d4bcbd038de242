// One matrix of a batch, and the functions that solve it. library.proto says what each kind takes and gives.
#pragma once

#include "devices/cpu/algebra/matrix.h"

enum { TD_MOST_ARRAYS = 4, TD_MOST_ROTATED_ROWS = 24, TD_ROTATED_GROUP = 8 };

typedef struct td_problem {
  td_matrix in[TD_MOST_ARRAYS], out[TD_MOST_ARRAYS];  // By rows. A list is one row.
  bool left_side, lower, unit_diagonal, transposes, conjugates, lifts_pivots, symmetrizes;
  int64_t count;  // 1, but for rotations, which take so many matrices that follow each other.
  // What is left of the workspace. compiler/routines/lapack.c makes it large enough.
  char *work, *work_end;
} td_problem;

// These take from the workspace. The matrices lie by columns.
td_matrix td_take_matrix(td_problem *p, td_type type, int64_t rows, int64_t columns);
td_matrix td_take_copy(td_problem *p, td_matrix from);
// How many entries are left, for LAPACK's `lwork`.
int td_work_length(const td_problem *p, td_type type);
// A matrix that lies by columns, and the workspace, as LAPACK takes them.
#define TD_ARRAY(a) (a).data, TD_INT((a).stride)
#define TD_WORK(p, type) (p)->work, TD_INT(td_work_length(p, type))

// A power of two that brings a matrix with this largest entry so far from the ends of the range that squares are safe.
// 0 for most, and for one that is not finite.
int td_safe_exponent(td_type type, double largest);
// Fills every result but those of integers with NaN.
void td_spoil_results(const td_problem *p);

typedef void td_solver(td_problem *p);
td_solver td_solve_cholesky, td_solve_lu, td_solve_triangular;
td_solver td_solve_qr, td_solve_pivoted_qr, td_multiply_reflectors, td_apply_reflectors, td_reduce_to_hessenberg,
    td_reduce_to_tridiagonal;
td_solver td_solve_eigh, td_solve_svd, td_solve_eig, td_solve_schur;
td_solver td_solve_tridiagonal;
// These work in a thread's scratch.
td_solver TD_OF_ALL_LEVELS(td_rotate_to_eigh), TD_OF_ALL_LEVELS(td_rotate_to_svd);
