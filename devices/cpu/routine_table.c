#include "devices/cpu/routine_table.h"

#include "devices/cpu/algebra/batch.h"
#include "devices/cpu/library/attention.h"
#include "devices/cpu/library/concatenate.h"
#include "devices/cpu/library/fft.h"

#define KIND(name) [TD__LIBRARY_ROUTINE__KIND__##name]
static const td_cpu_routine *const routines[] = {
    KIND(CHOLESKY) = &td_algebra_routine,
    KIND(LU) = &td_algebra_routine,
    KIND(QR) = &td_algebra_routine,
    KIND(HOUSEHOLDER_PRODUCT) = &td_algebra_routine,
    KIND(EIGH) = &td_algebra_routine,
    KIND(TRIANGULAR_SOLVE) = &td_algebra_routine,
    KIND(ATTENTION) = &td_attention_routine,
    KIND(CONCATENATE) = &td_concatenate_routine,
    KIND(FFT) = &td_fft_routine,
    KIND(INVERSE_FFT) = &td_fft_routine,
    KIND(SVD) = &td_algebra_routine,
    KIND(EIG) = &td_algebra_routine,
    KIND(SCHUR) = &td_algebra_routine,
    KIND(HESSENBERG) = &td_algebra_routine,
    KIND(TRIDIAGONAL) = &td_algebra_routine,
    KIND(PIVOTED_QR) = &td_algebra_routine,
    KIND(APPLY_REFLECTORS) = &td_algebra_routine,
    KIND(TRIDIAGONAL_SOLVE) = &td_algebra_routine,
};

const td_cpu_routine *td_find_cpu_routine(Td__LibraryRoutine__Kind kind) {
  return (size_t)kind < TD_COUNT(routines) ? routines[kind] : NULL;
}
