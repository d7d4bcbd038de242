// The kernels for one width. The includer defines `real`, `bits`, KERNELS, and the lists for shuffles of a vector.
#pragma once

#include <string.h>
#include <tgmath.h>

#include "core/base/arena.h"
#include "devices/cpu/algebra/kernels.h"

typedef real vector __attribute__((vector_size(64), aligned(sizeof(real)), may_alias));
enum { LANES = sizeof(vector) / sizeof(real), STRIP_VECTORS = TD_STRIP_BYTES / sizeof(vector) };

#ifdef __AVX512F__
enum { HAS_WHOLE_VECTORS = true };
#else
enum { HAS_WHOLE_VECTORS = false };
#endif

// Sizes compare as their bits do, which vectorizes. A NaN is above infinity.
TD_INLINE bits bits_of_size(real x) {
  bits code = 0;
  x = fabs(x);
  memcpy(&code, &x, sizeof code);
  return code;
}

static double largest(const void *reals, int64_t count) {
  bits most = 0;
  for (int64_t i = 0; i < count; i++) most = TD_MAX(most, bits_of_size(((const real *)reals)[i]));
  real size = 0;
  memcpy(&size, &most, sizeof size);
  return size;
}

static void average(void *to, const void *other, int64_t count) {
  real *restrict own = to;
  for (int64_t i = 0; i < count; i++) own[i] = (own[i] + ((const real *)other)[i]) / 2;
}

TD_INLINE void transpose_square(real *to, int64_t to_stride, const real *from, int64_t from_stride) {
  vector rows[LANES], next[LANES];
#pragma GCC unroll 16
  for (int i = 0; i < LANES; i++) rows[i] = *(const vector *)(from + i * from_stride);
#pragma GCC unroll 4
  for (int round = 1; round < LANES; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < LANES / 2; i++) {
      next[2 * i] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], ZIP_FIRST_HALVES);
      next[2 * i + 1] = __builtin_shufflevector(rows[i], rows[i + LANES / 2], ZIP_SECOND_HALVES);
    }
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < LANES; i++) *(vector *)(to + i * to_stride) = rows[i];
}

// The last square of a row or column overlaps the one before it.
static void transpose(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                      int64_t columns) {
  real *target = to;
  const real *source = from;
  if (rows < LANES || columns < LANES || !HAS_WHOLE_VECTORS) {
    for (int64_t first = 0; first < rows; first += LANES) {
      for (int64_t j = 0; j < columns; j++) {
        for (int64_t i = first; i < TD_MIN(first + LANES, rows); i++)
          memcpy(&target[j * to_stride + i], &source[i * from_stride + j], sizeof(real));
      }
    }
    return;
  }
  for (int64_t row = 0; row < rows; row += LANES) {
    for (int64_t column = 0; column < columns; column += LANES) {
      int64_t i = TD_MIN(row, rows - LANES), j = TD_MIN(column, columns - LANES);
      transpose_square(target + j * to_stride + i, to_stride, source + i * from_stride + j, from_stride);
    }
  }
}

// To divide by a complex number, divide by `size` and multiply by the rest. Nothing then leaves the range.
typedef struct divisor {
  real size, re, im;
} divisor;

TD_INLINE divisor split_divisor(real re, real im) {
  real size = fmax(fabs(re), fabs(im));
  if (size == 0 || isinf(size)) return (divisor){size, 1, 0};
  re /= size;
  im /= size;
  return (divisor){size, re / (re * re + im * im), -im / (re * re + im * im)};
}

TD_INLINE void substitute_vectors(const real *l, int64_t row_stride, int64_t column_stride, int64_t rows,
                                  bool is_complex, bool conjugates, bool has_unit_diagonal, vector *b, int count) {
  int64_t next = row_stride < 0 ? -STRIP_VECTORS : STRIP_VECTORS;
  vector signs = {0};
  for (int lane = 0; lane < LANES; lane++) signs[lane] = lane % 2 == conjugates ? -1 : 1;
  for (int64_t i = 0; i < rows; i++) {
    vector x[STRIP_VECTORS];
    for (int v = 0; v < count; v++) x[v] = b[i * next + v];
    const real *entry = l + i * row_stride;
    for (int64_t j = 0; j < i; j++, entry += column_stride) {
      for (int v = 0; v < count; v++) {
        vector known = b[j * next + v];
        x[v] -= entry[0] * known;
        if (is_complex) x[v] -= entry[1] * signs * __builtin_shufflevector(known, known, SWAP_PAIRS);
      }
    }
    divisor by = has_unit_diagonal ? (divisor){1} : is_complex ? split_divisor(entry[0], entry[1]) : (divisor){*entry};
    for (int v = 0; v < count && !has_unit_diagonal; v++) {
      x[v] /= by.size;
      if (is_complex) x[v] = by.re * x[v] + by.im * signs * __builtin_shufflevector(x[v], x[v], SWAP_PAIRS);
    }
    for (int v = 0; v < count; v++) b[i * next + v] = x[v];
  }
}

static void substitute(const void *l, int64_t row_stride, int64_t column_stride, int64_t rows, bool is_complex,
                       bool conjugates, bool has_unit_diagonal, void *b, size_t bytes) {
  if (!is_complex && bytes > 2 * sizeof(vector)) {
    substitute_vectors(l, row_stride, column_stride, rows, false, false, has_unit_diagonal, b, STRIP_VECTORS);
    return;
  }
  for (size_t v = 0; v * sizeof(vector) < bytes; v++)
    substitute_vectors(l, row_stride, column_stride, rows, is_complex, conjugates, has_unit_diagonal, (vector *)b + v,
                       1);
}

// LAPACK's measure, but a NaN counts as infinite.
TD_INLINE bits pivot_size(const real *column, int64_t row, bool is_complex) {
  bits size = bits_of_size(is_complex ? fabs(column[2 * row]) + fabs(column[2 * row + 1]) : column[row]);
  return TD_MIN(size, bits_of_size(INFINITY));
}

TD_INLINE int64_t find_pivot(const real *column, int64_t first, int64_t rows, bool is_complex) {
  bits most = 0;
  for (int64_t i = first; i < rows; i++) most = TD_MAX(most, pivot_size(column, i, is_complex));
  bits place = (bits)rows;
  for (bits i = (bits)first; i < (bits)rows; i++) {
    bits candidate = pivot_size(column, i, is_complex) == most ? i : (bits)rows;
    place = TD_MIN(place, candidate);
  }
  return place;
}

TD_INLINE void divide_column(real *column, int64_t step, int64_t rows, bool is_complex) {
  divisor by = is_complex ? split_divisor(column[2 * step], column[2 * step + 1]) : (divisor){column[step]};
  if (by.size == 0) return;
  for (int64_t i = step + 1; i < rows && !is_complex; i++) column[i] /= by.size;
  for (int64_t i = step + 1; i < rows && is_complex; i++) {
    real re = column[2 * i] / by.size, im = column[2 * i + 1] / by.size;
    column[2 * i] = re * by.re - im * by.im;
    column[2 * i + 1] = re * by.im + im * by.re;
  }
}

TD_INLINE void subtract_multiple(real *restrict to, const real *restrict column, int64_t step, int64_t rows,
                                 bool is_complex) {
  real re = to[step << is_complex], im = is_complex ? to[2 * step + 1] : 0;
  for (int64_t i = step + 1; i < rows && !is_complex; i++) to[i] -= column[i] * re;
  for (int64_t i = step + 1; i < rows && is_complex; i++) {
    to[2 * i] -= column[2 * i] * re - column[2 * i + 1] * im;
    to[2 * i + 1] -= column[2 * i] * im + column[2 * i + 1] * re;
  }
}

TD_INLINE int64_t eliminate_as(real *panel, int64_t column_stride, int64_t rows, int64_t columns, int64_t step,
                               bool is_complex) {
  real *column = panel + step * column_stride;
  int64_t pivot = find_pivot(column, step, rows, is_complex);
  for (real *each = panel; pivot != step && each < panel + columns * column_stride; each += column_stride) {
    for (int part = 0; part <= is_complex; part++) {
      real old = each[(step << is_complex) + part];
      each[(step << is_complex) + part] = each[(pivot << is_complex) + part];
      each[(pivot << is_complex) + part] = old;
    }
  }
  divide_column(column, step, rows, is_complex);
  for (int64_t j = step + 1; j < columns; j++)
    subtract_multiple(panel + j * column_stride, column, step, rows, is_complex);
  return pivot;
}

static int64_t eliminate(void *panel, int64_t column_stride, int64_t rows, int64_t columns, int64_t step,
                         bool is_complex) {
  return is_complex ? eliminate_as(panel, column_stride, rows, columns, step, true)
                    : eliminate_as(panel, column_stride, rows, columns, step, false);
}

const td_algebra_kernels TD_OF_THIS_LEVEL(KERNELS) = {largest, average, transpose, substitute, eliminate};
