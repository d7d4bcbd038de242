// Jacobi rotations, in 64 bits. A sweep has n rounds, and round s rotates at once every pair of indices whose sum is s
// modulo n.
#pragma once

#include "compiler/expand/matrices.h"

// Two lists of s64. An index may be its own partner.
typedef struct mat_pairs {
  hlo_value self, partner;
} mat_pairs;
mat_pairs mat_pair_up(td_rewriter *r, hlo_value round, int64_t n);
// Entry i along the dimension is entry order[i] of `x`.
hlo_value mat_take(td_rewriter *r, hlo_value x, int64_t dimension, hlo_value order);
// Spreads such a list over the rows of matrices like `model`.
hlo_value mat_for_each_row(td_rewriter *r, hlo_value list, hlo_value model);

// Columns. The diagonal entry of each row grows by the square of the entry that is cleared, over `divisor`.
typedef struct mat_rotation {
  hlo_value cosine, sine, divisor;
} mat_rotation;
// Clears `entry`, which joins each row to its partner, wherever `turns`. `half` is half of how far the row's diagonal
// entry is above its partner's. Squares of both must be safe.
mat_rotation mat_find_rotation(td_rewriter *r, hlo_value entry, hlo_value half, hlo_value is_first, hlo_value turns);
hlo_value mat_rotate(td_rewriter *r, hlo_value x, int64_t dimension, hlo_value partner, hlo_value cosine,
                     hlo_value sine);

// Sorts a column of f64 stably, so that each entry compares so with the next. Gives the order, for mat_take_rows.
hlo_value mat_sort(td_rewriter *r, hlo_value *values, td_direction direction);
