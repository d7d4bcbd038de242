// OpenBLAS, which has the BLAS and LAPACK. It is loaded on first use, since that takes some milliseconds.
#pragma once

#include "core/base/status.h"

// Each function by its name for real matrices, without the letter of the type, and then that for complex ones.
// clang-format off
#define TD_LAPACK_FUNCTIONS(F) \
  F(gees, gees) F(geev, geev) F(gehrd, gehrd) F(gemm, gemm) F(gemv, gemv) F(geqp3, geqp3) F(geqrf, geqrf) F(ger, gerc) \
  F(gesdd, gesdd) F(larfb, larfb) F(orgqr, ungqr) F(ormqr, unmqr) F(potrf, potrf) F(syevd, heevd) F(symv, hemv) \
  F(syr2k, her2k) F(sytrd, hetrd)
// clang-format on
#define TD_NUMBER_FUNCTION(real, complex) TD_LAPACK_##real,
typedef enum td_lapack_name { TD_LAPACK_FUNCTIONS(TD_NUMBER_FUNCTION) TD_LAPACK_COUNT } td_lapack_name;

// All else here and in this folder needs this to have succeeded.
TD_MUST_USE td_status td_load_openblas(void);

// Fortran takes every argument by its address, so one call serves all four types.
typedef void td_fortran_function(const void *first, ...);
td_fortran_function *td_lapack_function(td_lapack_name name, td_type type);
// The library's own function of this name, even if hooks.c has one. It works as soon as loading has begun.
void *td_openblas_symbol(const char *name);

// After the arguments come the lengths of the strings among them.
#define TD_LAPACK(name, type, ...) td_lapack_function(TD_LAPACK_##name, type)(__VA_ARGS__, 1L, 1L, 1L, 1L)
#define TD_INT(value) (&(int){(int)(value)})
