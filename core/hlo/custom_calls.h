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
} td_custom_call;

typedef struct td_eigh_options {
  bool lower;   // Which triangle is read.
  bool sorted;  // Ascending. If not, a row that has only its diagonal entry keeps its place.
} td_eigh_options;

td_custom_call td_custom_call_of(const td_attributes *attributes);
bool td_has_eigh_options(const td_attributes *attributes);
// Only if it has them, as an Eigh that has been verified does.
td_eigh_options td_eigh_options_of(const td_attributes *attributes);
// For readers: drops what cannot change a result. What is left does not point into the given text.
void td_trim_backend_config(td_attributes *attributes);
