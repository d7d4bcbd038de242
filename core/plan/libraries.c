#include "core/plan/libraries.h"

#define KIND(name) [TD__LIBRARY_ROUTINE__KIND__##name]
static const struct {
  const char *name;
  td_gpu_library_id library;
} routines[] = {
    KIND(CHOLESKY) = {"Cholesky decomposition", TD_CUSOLVER},
    KIND(LU) = {"LU decomposition", TD_CUSOLVER},
    KIND(QR) = {"QR decomposition", TD_CUSOLVER},
    KIND(HOUSEHOLDER_PRODUCT) = {"product of reflectors", TD_CUSOLVER},
    KIND(EIGH) = {"eigendecomposition", TD_CUSOLVER},
    KIND(TRIANGULAR_SOLVE) = {"triangular solve", TD_CUBLAS},
    KIND(FFT) = {"Fourier transform", TD_CUFFT},
    KIND(INVERSE_FFT) = {"inverse Fourier transform", TD_CUFFT},
    KIND(ATTENTION) = {"attention", TD_CUDNN},
    // Only the CPU has these.
    KIND(SVD) = {"singular value decomposition"},
    KIND(EIG) = {"general eigendecomposition"},
    KIND(SCHUR) = {"Schur decomposition"},
    KIND(HESSENBERG) = {"reduction to Hessenberg form"},
    KIND(TRIDIAGONAL) = {"reduction to tridiagonal form"},
    KIND(PIVOTED_QR) = {"QR decomposition with pivoting"},
    KIND(APPLY_REFLECTORS) = {"product with reflectors"},
    KIND(TRIDIAGONAL_SOLVE) = {"tridiagonal solve"},
    KIND(CONCATENATE) = {"concatenation"},
};

td_gpu_library_id td_gpu_library_of(const Td__LibraryCall *call) {
  if (call->kind_case == TD__LIBRARY_CALL__KIND_ROUTINE) return routines[call->routine->kind].library;
  return call->kind_case == TD__LIBRARY_CALL__KIND_PRODUCT ? TD_CUBLASLT : TD_CUDNN;
}

const char *td_gpu_library_name(const Td__LibraryCall *call) {
  static const char *const names[] = {[TD_CUBLASLT] = "cuBLASLt",
                                      [TD_CUDNN] = "cuDNN",
                                      [TD_CUBLAS] = "cuBLAS",
                                      [TD_CUSOLVER] = "cuSOLVER",
                                      [TD_CUFFT] = "cuFFT"};
  return names[td_gpu_library_of(call)];
}

bool td_gpu_library_waits(const Td__LibraryCall *call) {
  return td_gpu_library_of(call) == TD_CUSOLVER;
}

const char *td_routine_name(const Td__LibraryRoutine *routine) {
  return routines[routine->kind].name;
}
