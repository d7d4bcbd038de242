// What JAX puts around a decomposition. A routine does the same while it copies, and so no kernel is compiled.
#pragma once

#include "compiler/rewrite/rewrite.h"

// The real matrices A, if `x` is (A + A^T) / 2. Otherwise NULL.
hlo_value td_find_symmetrized(hlo_value x);
// What `x` selects from, if it keeps the lower triangles of that and has zeros above them. Otherwise NULL.
hlo_value td_find_lower_triangle(hlo_value x);
// Whether this pred is true in just the lower triangles.
bool td_is_lower_mask(hlo_value mask);
