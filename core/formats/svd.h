// The singular value decomposition, which HLO lacks, from QR and a Hermitian eigenproblem.
#pragma once

#include "core/formats/replace.h"

// A = U diag(values) V^H, with the values in descending order.
typedef struct td_svd {
  td_instruction *u, *values, *v;
} td_svd;

// `a` is an array of float or complex matrices. With `is_full`, U and V are square.
td_svd td_replace_svd(td_replacer r, td_instruction *a, bool is_full);
// The conjugate transpose of each matrix.
td_instruction *td_replace_adjoint(td_replacer r, td_instruction *x);
