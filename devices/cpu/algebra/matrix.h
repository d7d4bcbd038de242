// Views of matrices of any of LAPACK's types, and the work on them that is not arithmetic.
#pragma once

#include "devices/cpu/algebra/coroutine.h"
#include "devices/cpu/algebra/kernels.h"

// A line is a row if the matrix lies by rows, and otherwise a column. Its entries follow each other in memory.
typedef struct td_matrix {
  char *data;
  int64_t rows, columns;
  int64_t stride;  // From line to line, in entries.
  td_type type;
  uint8_t entry_bytes;
  bool is_by_rows;
  bool is_conjugate;  // The memory holds the entries' conjugates. Only for matrices that are read.
} td_matrix;

// The triangles have the diagonal.
typedef enum td_matrix_part { TD_WHOLE, TD_LOWER, TD_UPPER } td_matrix_part;

static inline bool td_is_complex(td_type type) {
  return type == TD_C64 || type == TD_C128;
}
static inline td_type td_real_type(td_type type) {
  return type == TD_C64 ? TD_F32 : type == TD_C128 ? TD_F64 : type;
}
static inline const td_algebra_kernels *td_kernels_for(td_type type) {
  return td_real_type(type) == TD_F32 ? TD_OF_BEST_LEVEL(td_single_kernels) : TD_OF_BEST_LEVEL(td_double_kernels);
}

// As LAPACK has it. The type may be s32 too.
static inline td_matrix td_by_columns(td_type type, const void *data, int64_t rows, int64_t columns, int64_t stride) {
  uint8_t bytes = (td_real_type(type) == TD_F64 ? 8 : 4) << td_is_complex(type);
  return (td_matrix){(char *)data, rows, columns, stride, type, bytes};
}

static inline td_matrix td_transposed(td_matrix a) {
  return (td_matrix){a.data, a.columns, a.rows, a.stride, a.type, a.entry_bytes, !a.is_by_rows, a.is_conjugate};
}
static inline td_matrix_part td_transposed_part(td_matrix_part part) {
  return part == TD_WHOLE ? part : part == TD_LOWER ? TD_UPPER : TD_LOWER;
}
static inline td_matrix td_conjugated(td_matrix a) {
  a.is_conjugate ^= td_is_complex(a.type);
  return a;
}
static inline td_matrix td_adjoint(td_matrix a) {
  return td_conjugated(td_transposed(a));
}

static inline void *td_entry(td_matrix a, int64_t row, int64_t column) {
  return a.data + (a.is_by_rows ? row * a.stride + column : column * a.stride + row) * a.entry_bytes;
}
static inline td_matrix td_block(td_matrix a, int64_t row, int64_t column, int64_t rows, int64_t columns) {
  if (rows && columns) a.data = td_entry(a, row, column);
  a.rows = rows;
  a.columns = columns;
  return a;
}

// Entry `index` of an array of reals of this type, or of the parts of complex numbers.
static inline double td_get_real(td_type type, const void *reals, int64_t index) {
  return td_real_type(type) == TD_F32 ? ((const float *)reals)[index] : ((const double *)reals)[index];
}
static inline void td_set_real(td_type type, void *reals, int64_t index, double value) {
  if (td_real_type(type) == TD_F32) {
    ((float *)reals)[index] = (float)value;
  } else {
    ((double *)reals)[index] = value;
  }
}

// Both have one size and type. They may lie either way.
void td_copy_matrix(td_matrix to, td_matrix from);
// Leaves the other triangle as it is, or clears it. Both matrices lie the same way.
void td_copy_triangle(td_matrix to, td_matrix from, td_matrix_part part, bool clears_rest);
// Sets a triangle to that of (A + A^T) / 2, and clears the other. A is real, and lies by rows.
void td_symmetrize(td_matrix to, td_matrix a, td_matrix_part part);
void td_fill_with_nan(td_matrix a, td_matrix_part part);
// Of the real and imaginary parts. It is NaN if one is.
double td_largest_part(td_matrix a, td_matrix_part part);
// The same for a triangle, whose diagonal it first makes real.
double td_largest_of_hermitian(td_matrix a, bool is_lower);
// Multiplies by 2 to this power.
void td_scale_matrix(td_matrix a, td_matrix_part part, int exponent);
