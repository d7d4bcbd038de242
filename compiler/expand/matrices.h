// What the expansions of linear algebra share. Matrices are [batch, row, column].
#pragma once

#include "compiler/expand/rules.h"

enum { ROWS = 1, COLUMNS = 2, MAX_BLOCK = 32 };

hlo_value mat_from(td_rewriter *r, hlo_value x);
hlo_value mat_as_result(td_rewriter *r, hlo_value x, const td_instruction *instruction);
hlo_value mat_widen(td_rewriter *r, hlo_value x);
hlo_value mat_transpose_if(td_rewriter *r, bool wanted, hlo_value x);
hlo_value mat_conjugate(td_rewriter *r, hlo_value x);
hlo_value mat_real_part(td_rewriter *r, hlo_value x);
// Sums over the columns of `x` and the given dimension of `y`.
hlo_value mat_multiply(td_rewriter *r, hlo_value x, hlo_value y, int64_t dimension);
// Takes one value for each matrix.
hlo_value mat_spread(td_rewriter *r, hlo_value x, td_ints dims);
// How each element's row or column compares with `index`.
hlo_value mat_place_is(td_rewriter *r, hlo_value x, int64_t dimension, td_direction direction, hlo_value index);
hlo_value mat_zero_unless(td_rewriter *r, hlo_value wanted, hlo_value x);
// Blocks have one size. The padding that this needs comes last, so nothing that is kept depends on it.
int64_t mat_block_size(int64_t n);
// Row i of the result is row order[i] of `x`. Lists such as `order` are matrices of one column.
hlo_value mat_take_rows(td_rewriter *r, hlo_value x, hlo_value order);
// Repeats each dimension of size 1 until it has the size in `dims`.
hlo_value mat_stretch(td_rewriter *r, hlo_value x, td_ints dims);
// Multiplies or divides by real numbers, which are stretched to fit. A complex number's parts are done one by one.
hlo_value mat_by_real(td_rewriter *r, td_opcode opcode, hlo_value x, hlo_value real);
hlo_value mat_squared_size(td_rewriter *r, hlo_value x);
// A sum, or a maximum of numbers that are not negative. The reduced dimensions stay, with size 1.
hlo_value mat_total(td_rewriter *r, td_opcode opcode, hlo_value x, td_ints dimensions);
// A power of two for each of these sizes, to divide by. It is 1 but near the ends of the range, where it leaves room
// for sums above and for all digits below.
hlo_value mat_safe_scale(td_rewriter *r, hlo_value size);
// The larger of the sizes of a number's parts. Unlike `abs`, it cannot overflow.
hlo_value mat_larger_part(td_rewriter *r, hlo_value x);
hlo_value mat_is_zero(td_rewriter *r, hlo_value x);
hlo_value mat_compare(td_rewriter *r, td_direction direction, hlo_value x, double number);
// `wanted` is stretched to fit.
hlo_value mat_nan_unless(td_rewriter *r, hlo_value wanted, hlo_value x);
// The power of two at or below it, but no subnormal one, so that scaling is exact.
hlo_value mat_round_to_power(td_rewriter *r, hlo_value x);
hlo_value mat_identity(td_rewriter *r, td_type type, td_ints dims);
// As in XLA, a Cholesky factor whose diagonal is not all positive becomes NaN throughout.
hlo_value mat_spoil_failures(td_rewriter *r, hlo_value l);
// Each row gets length 1, and a first entry that is real and not negative.
hlo_value mat_normalize_rows(td_rewriter *r, hlo_value rows);
