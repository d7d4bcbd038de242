// The custom-calls that have a meaning here.
#pragma once

#include "core/hlo/graph.h"

typedef enum td_custom_call {
  TD_CUSTOM_UNKNOWN,     // Or no custom-call at all.
  TD_CUSTOM_ANNOTATION,  // On one device, it gives its operand.
  TD_CUSTOM_ALLOCATE,    // An array whose contents are left open. Here they are zeros.
  TD_CUSTOM_ROUTINE,     // A routine with no fallback. Only the compiler makes one.
  TD_CUSTOM_LU,  // As LAPACK's getrf: the factors, the row that each step swapped in, and the rows' permutation.
  TD_CUSTOM_QR,  // As LAPACK's geqrf: R with the reflectors below it, and their factors.
  TD_CUSTOM_HOUSEHOLDER_PRODUCT,  // As LAPACK's orgqr: the first columns of the product of such reflectors.
  // The eigenvectors, as columns, and the eigenvalues of Hermitian matrices. Each vector's first entry is real and not
  // negative. A matrix that is not finite gives NaN throughout.
  TD_CUSTOM_EIGH,
  // As LAPACK's gtsv, of three diagonals from the lowest and the right side. A pivot of 0 gives NaN throughout.
  TD_CUSTOM_TRIDIAGONAL_SOLVE,
  // The singular values in descending order, U and V^H. Here and in the next two, the declared shape says which vectors
  // are wanted, and the others are empty. A matrix that is not finite gives NaN throughout.
  TD_CUSTOM_SVD,
  // Only the CPU has those from here on. They are as in LAPACK.
  TD_CUSTOM_EIG,               // geev: the eigenvalues, and the left and right eigenvectors, all complex.
  TD_CUSTOM_SCHUR,             // gees: the Schur form, its vectors, and the complex eigenvalues.
  TD_CUSTOM_HESSENBERG,        // gehrd: the form with the reflectors below it, and their factors.
  TD_CUSTOM_TRIDIAGONAL,       // sytrd: the same, the diagonal, the entries beside it, and the factors.
  TD_CUSTOM_PIVOTED_QR,        // geqp3, of matrices and the marks of fixed columns: R, the order from 1, the factors.
  TD_CUSTOM_APPLY_REFLECTORS,  // ormqr, of reflectors, their factors, and matrices to multiply.
} td_custom_call;

// What a target's name says beside its kind.
typedef enum td_custom_option {
  TD_BY_ROTATIONS = 1,  // Jacobi's method at any size, which keeps the small values of a graded matrix.
  TD_READS_LOWER = 2,
  TD_FROM_THE_LEFT = 4,
  TD_TRANSPOSES = 8,     // And conjugates.
  TD_LIFTS_PIVOTS = 16,  // Tiny ones become larger, so that a singular matrix gives finite results.
  // Of annotations. See sharding.h.
  TD_CONSTRAINS = 32,
  TD_ENTERS_MANUAL = 64,
  TD_LEAVES_MANUAL = 128,
} td_custom_option;

typedef struct td_eigh_options {
  bool lower;   // Which triangle is read.
  bool sorted;  // Ascending. If not, a row that has only its diagonal entry keeps its place.
} td_eigh_options;

td_custom_call td_custom_call_of(const td_attributes *attributes);
bool td_custom_call_has(const td_attributes *attributes, td_custom_option option);
// The target for this kind with exactly these options, which must exist.
const char *td_custom_target(td_custom_call kind, unsigned options);
static inline bool td_is_only_for_cpu(td_custom_call kind) {
  return kind >= TD_CUSTOM_EIG;
}
// The error for such a call on another device.
TD_MUST_USE td_status td_refuse_cpu_call(const td_attributes *attributes);
bool td_has_eigh_options(const td_attributes *attributes);
// Only if it has them, as an Eigh that has been verified does.
td_eigh_options td_eigh_options_of(const td_attributes *attributes);
// For readers: drops what cannot change a result. What is left does not point into the given text.
void td_trim_backend_config(td_attributes *attributes);
