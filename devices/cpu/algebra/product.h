// Matrix products, as tiles that each call the BLAS.
#pragma once

#include "devices/cpu/algebra/matrix.h"

// C = alpha A B + beta C, on a part of C. If that is a triangle, C is square.
typedef struct td_product {
  td_matrix a, b, c;
  const void *alpha, *beta;  // Of the matrices' type.
  td_matrix_part part;
  bool has_slack;  // The arrays lie in a workspace. OpenBLAS's gemv for complex numbers may read past the end of one.
} td_product;

void td_multiply(const td_product *product);
// C -= A B.
void td_subtract_product(td_matrix c, td_matrix_part part, td_matrix a, td_matrix b);

// The numbers -1, 0 and 1 in this type.
const void *td_small_number(td_type type, int value);
// An estimate for one thread.
double td_product_ns(td_type type, int64_t rows, int64_t columns, int64_t depth);
// Into how wide strips to cut work on `columns` that takes so long in all. 0 if even narrow ones would be too long.
int64_t td_strip_width(int64_t columns, double total_ns);
