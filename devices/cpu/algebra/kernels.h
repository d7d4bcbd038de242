// The innermost loops that are ours. Those of OpenBLAS multiply by a reciprocal where these divide, which overflows for
// a subnormal pivot. Its triangular solve is also several times slower.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "devices/cpu/simd/levels.h"

enum { TD_TRIANGLE_SIDE = 16, TD_STRIP_BYTES = 256 };

// For f32 and c64, or for f64 and c128. A complex number is two reals, and all strides count reals.
typedef struct td_algebra_kernels {
  // The largest size of these reals. It is NaN if one is.
  double (*largest)(const void *reals, int64_t count);
  // Makes each of the first reals the mean of itself and the other.
  void (*average)(void *to, const void *other, int64_t count);
  // Transposes `rows` by `columns` reals.
  void (*transpose)(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows, int64_t columns);
  // Solves L X = B in place. The rows of B are TD_STRIP_BYTES apart, and `bytes` of each are wanted. With negative
  // strides both start at their last row, and L is an upper triangle.
  void (*substitute)(const void *l, int64_t row_stride, int64_t column_stride, int64_t rows, bool is_complex,
                     bool conjugates, bool has_unit_diagonal, void *b, size_t bytes);
  // One step of LU on `rows` entries of `columns` columns, of which column `step` starts at row `step`. Gives the
  // pivot.
  int64_t (*eliminate)(void *panel, int64_t column_stride, int64_t rows, int64_t columns, int64_t step,
                       bool is_complex);
} td_algebra_kernels;

extern const td_algebra_kernels TD_OF_ALL_LEVELS(td_single_kernels), TD_OF_ALL_LEVELS(td_double_kernels);
