// A product with few rows whose B lies along its steps, such as x @ w.T. Transposing B would cost more than
// multiplying.
#pragma once

#include "compiler/cpu/product_tile.h"

// Sums the present block for the rows in registers, which are packed, and for one vector of columns.
void cpu_multiply_along(const cpu_tile *t, const ll_scope *s, ll_value sums);
