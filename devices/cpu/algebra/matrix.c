#include "devices/cpu/algebra/matrix.h"

#include <math.h>
#include <string.h>

enum { TILE_BYTES = 64 << 10, TILE_NS = 3000, TRANSPOSED_ROWS = 64, SYMMETRIZED_SIDE = 128 };

// Here every matrix is first turned so that it lies by rows.
typedef struct copy {
  td_matrix to, from;
  td_matrix_part part;
  bool clears_rest;
} copy;

static copy copy_by_rows(td_matrix to, td_matrix from, td_matrix_part part, bool clears_rest) {
  return to.is_by_rows ? (copy){to, from, part, clears_rest}
                       : (copy){td_transposed(to), td_transposed(from), td_transposed_part(part), clears_rest};
}

static void run_over(td_matrix a, int64_t least_rows, void (*work)(const void *, td_rectangle), const void *context) {
  if (!td_is_in_coroutine()) {
    work(context, (td_rectangle){0, 0, a.rows, a.columns});
    return;
  }
  int64_t entries = TILE_BYTES / a.entry_bytes, columns = TD_MAX(TD_MIN(a.columns, entries / least_rows), 1);
  td_run_grid((td_grid){a.rows, a.columns, TD_ROUND_UP(entries / columns, least_rows), columns, TILE_NS}, work,
              context);
}

// The entries of a row that are in the part and in the tile.
static td_matrix part_of_row(td_matrix a, td_matrix_part part, td_rectangle tile, int64_t row) {
  int64_t first = part == TD_UPPER ? TD_MAX(tile.column, row) : tile.column;
  int64_t end = TD_MIN(tile.column + tile.columns, part == TD_LOWER ? row + 1 : INT64_MAX);
  return td_block(a, row, first, 1, TD_MAX(end - first, 0));
}

static void transpose(td_matrix to, td_matrix from) {
  if (to.entry_bytes <= sizeof(double) &&
      (uintptr_t)to.data % to.entry_bytes + (uintptr_t)from.data % to.entry_bytes == 0) {
    td_kernels_for(to.entry_bytes == sizeof(float) ? TD_F32 : TD_F64)
        ->transpose(to.data, to.stride, from.data, from.stride, to.columns, to.rows);
    return;
  }
  for (int64_t i = 0; i < to.rows; i++) {
    for (int64_t j = 0; j < to.columns; j++) {
      for (size_t at = 0; at < to.entry_bytes; at += sizeof(double))
        memcpy((char *)td_entry(to, i, j) + at, (const char *)td_entry(from, i, j) + at, sizeof(double));
    }
  }
}

// Clears the entries of `row` that `line` does not have.
static void clear_around(td_matrix line, td_matrix row) {
  if (line.columns == row.columns) return;
  char *first = line.columns ? line.data : row.data, *last = first + line.columns * line.entry_bytes;
  memset(row.data, 0, (size_t)(first - row.data));
  memset(last, 0, (size_t)(row.data + row.columns * row.entry_bytes - last));
}

static void copy_tile(const void *context, td_rectangle tile) {
  const copy *job = context;
  td_matrix to = td_block(job->to, tile.row, tile.column, tile.rows, tile.columns);
  if (!job->from.is_by_rows) transpose(to, td_block(job->from, tile.row, tile.column, tile.rows, tile.columns));
  for (int64_t i = 0; job->from.is_by_rows && i < tile.rows; i++) {
    td_matrix line = part_of_row(job->to, job->part, tile, tile.row + i);
    memcpy(line.data, part_of_row(job->from, job->part, tile, tile.row + i).data,
           (size_t)line.columns * to.entry_bytes);
    if (job->clears_rest) clear_around(line, td_block(to, i, 0, 1, tile.columns));
  }
}

void td_copy_matrix(td_matrix to, td_matrix from) {
  if (!to.rows || !to.columns) return;
  copy job = copy_by_rows(to, from, TD_WHOLE, false);
  run_over(job.to, job.from.is_by_rows ? 1 : TRANSPOSED_ROWS, copy_tile, &job);
}

void td_copy_triangle(td_matrix to, td_matrix from, td_matrix_part part, bool clears_rest) {
  copy job = copy_by_rows(to, from, part, clears_rest);
  run_over(job.to, 1, copy_tile, &job);
}

static void symmetrize_tile(const void *context, td_rectangle tile) {
  const copy *job = context;
  td_matrix to = td_block(job->to, tile.row, tile.column, tile.rows, tile.columns);
  if (job->part == TD_LOWER ? tile.column <= tile.row : tile.column >= tile.row)
    transpose(to, td_block(td_transposed(job->from), tile.row, tile.column, tile.rows, tile.columns));
  for (int64_t i = 0; i < tile.rows; i++) {
    td_matrix line = part_of_row(job->to, job->part, tile, tile.row + i);
    if (line.columns)
      td_kernels_for(to.type)->average(line.data, part_of_row(job->from, job->part, tile, tile.row + i).data,
                                       line.columns);
    clear_around(line, td_block(to, i, 0, 1, tile.columns));
  }
}

void td_symmetrize(td_matrix to, td_matrix a, td_matrix_part part) {
  copy job = copy_by_rows(to, a, part, true);
  job.from = a;
  td_run_grid((td_grid){a.rows, a.rows, SYMMETRIZED_SIDE, SYMMETRIZED_SIDE, TILE_NS}, symmetrize_tile, &job);
}

typedef struct scaling {
  td_matrix a;
  td_matrix_part part;
  int exponent;
  bool spoils;
} scaling;

static void scale_tile(const void *context, td_rectangle tile) {
  const scaling *job = context;
  td_type type = job->a.type;
  for (int64_t row = tile.row; row < tile.row + tile.rows; row++) {
    td_matrix line = part_of_row(job->a, job->part, tile, row);
    for (int64_t i = 0; i < line.columns << td_is_complex(type); i++)
      td_set_real(type, line.data, i, job->spoils ? NAN : ldexp(td_get_real(type, line.data, i), job->exponent));
  }
}

void td_fill_with_nan(td_matrix a, td_matrix_part part) {
  scaling job = {a.is_by_rows ? a : td_transposed(a), a.is_by_rows ? part : td_transposed_part(part), .spoils = true};
  run_over(job.a, 1, scale_tile, &job);
}

void td_scale_matrix(td_matrix a, td_matrix_part part, int exponent) {
  scaling job = {a.is_by_rows ? a : td_transposed(a), a.is_by_rows ? part : td_transposed_part(part), exponent};
  if (exponent) run_over(job.a, 1, scale_tile, &job);
}

double td_largest_part(td_matrix a, td_matrix_part part) {
  if (!a.is_by_rows) return td_largest_part(td_transposed(a), td_transposed_part(part));
  double largest = 0;
  for (int64_t row = 0; row < a.rows; row++) {
    td_matrix line = part_of_row(a, part, (td_rectangle){0, 0, a.rows, a.columns}, row);
    double own = td_kernels_for(a.type)->largest(line.data, line.columns << td_is_complex(a.type));
    if (isnan(own)) return own;
    largest = TD_MAX(largest, own);
    td_pause_point(1 + line.columns / 8);
  }
  return largest;
}

double td_largest_of_hermitian(td_matrix a, bool is_lower) {
  for (int64_t i = 0; td_is_complex(a.type) && i < a.rows; i++) td_set_real(a.type, td_entry(a, i, i), 1, 0);
  return td_largest_part(a, is_lower ? TD_LOWER : TD_UPPER);
}
