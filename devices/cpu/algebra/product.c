#include "devices/cpu/algebra/product.h"

#include "devices/cpu/algebra/openblas.h"

enum {
  SHORTEST_TILE_NS = 5000,
  LONGEST_TILE_NS = 1000000,
  WANTED_TILES = 8,
  GRAIN = 16,  // Sides are multiples of this.
  LEAST_SIDE = 2 * GRAIN,
};

const void *td_small_number(td_type type, int value) {
  static const float singles[][2] = {{-1}, {0}, {1}};
  static const double doubles[][2] = {{-1}, {0}, {1}};
  return td_real_type(type) == TD_F32 ? (const void *)singles[value + 1] : doubles[value + 1];
}

double td_product_ns(td_type type, int64_t rows, int64_t columns, int64_t depth) {
  const double ns_for_term = 0.01, ns_for_entry = 0.06;  // In f32.
  double m = (double)rows, n = (double)columns, k = (double)depth, parts = td_is_complex(type) ? 2 : 1;
  double width = td_real_type(type) == TD_F64 ? 2 : 1;
  return width * parts * (ns_for_term * parts * m * n * k + ns_for_entry * (m * k + k * n + m * n));
}

static int64_t halve(int64_t side) {
  return TD_ROUND_UP((side + 1) / 2, side > LEAST_SIDE ? GRAIN : 1);
}

int64_t td_strip_width(int64_t columns, double total_ns) {
  double column_ns = total_ns / (double)columns;
  int64_t width = columns;
  while (width >= 2 * LEAST_SIDE - GRAIN &&
         ((double)width * column_ns > LONGEST_TILE_NS ||
          (width * WANTED_TILES > 3 * columns / 2 && (double)width * column_ns > 2 * SHORTEST_TILE_NS)))
    width = halve(width);
  return (double)width * column_ns > 2 * LONGEST_TILE_NS ? 0 : width;
}

// OpenBLAS has `R` for a conjugate that is not transposed.
static const char *letter_for(td_matrix a) {
  return a.is_by_rows ? a.is_conjugate ? "C" : "T" : a.is_conjugate ? "R" : "N";
}

static int64_t step_down(td_matrix a) {
  return a.is_by_rows ? a.stride : 1;
}

static void call_library(const td_product *p, td_matrix a, td_matrix b, td_matrix c) {
  const void *alpha = p->alpha, *beta = p->beta;
  bool is_real = !td_is_complex(c.type);
  if (c.columns == 1 && (is_real || p->has_slack)) {
    td_matrix stored = a.is_by_rows ? td_transposed(a) : a;
    TD_LAPACK(gemv, c.type, letter_for(a), TD_INT(stored.rows), TD_INT(stored.columns), alpha, a.data, TD_INT(a.stride),
              b.data, TD_INT(step_down(b)), beta, c.data, TD_INT(step_down(c)));
  } else if (c.is_by_rows || (is_real && c.rows == 1)) {
    call_library(p, td_transposed(b), td_transposed(a), td_transposed(c));
  } else {
    TD_LAPACK(gemm, c.type, letter_for(a), letter_for(b), TD_INT(c.rows), TD_INT(c.columns), TD_INT(a.columns), alpha,
              a.data, TD_INT(a.stride), b.data, TD_INT(b.stride), beta, c.data, TD_INT(c.stride));
  }
}

// A tile is on the diagonal, or does not touch it.
static void multiply_tile(const void *context, td_rectangle tile) {
  const td_product *p = context;
  if (p->part == TD_LOWER ? tile.column > tile.row : p->part == TD_UPPER && tile.column < tile.row) return;
  td_matrix a = td_block(p->a, tile.row, 0, tile.rows, p->a.columns);
  td_matrix b = td_block(p->b, 0, tile.column, p->b.rows, tile.columns);
  td_matrix c = td_block(p->c, tile.row, tile.column, tile.rows, tile.columns);
  if (p->part == TD_WHOLE || tile.row != tile.column) {
    call_library(p, a, b, c);
  } else if (tile.rows > LEAST_SIDE) {
    int64_t side = halve(tile.rows);
    td_run_grid((td_grid){tile.rows, tile.rows, side, side}, multiply_tile,
                &(td_product){a, b, c, p->alpha, p->beta, p->part});
  } else {
    _Alignas(64) double entries[LEAST_SIDE * LEAST_SIDE * 2];
    td_matrix square = c;
    square.data = (char *)entries;
    square.stride = LEAST_SIDE;
    td_copy_triangle(square, c, p->part, true);
    call_library(p, a, b, square);
    td_copy_triangle(c, square, p->part, false);
  }
}

// Gives the tiles, and how many terms a pass of them sums.
static td_grid cut(const td_product *p, int64_t *depth) {
  td_grid grid = {p->c.rows, p->c.columns, p->c.rows, p->c.columns};
  int64_t tiles = 1;
  for (*depth = p->a.columns;;) {
    grid.tile_ns = td_product_ns(p->c.type, grid.tile_rows, grid.tile_columns, *depth);
    int64_t side = TD_MAX(grid.tile_rows, grid.tile_columns);
    bool is_long = grid.tile_ns > LONGEST_TILE_NS;
    if (!is_long && (tiles >= WANTED_TILES || grid.tile_ns < 2 * SHORTEST_TILE_NS || side < 2 * LEAST_SIDE))
      return grid;
    if (is_long && *depth > 2 * side) {
      *depth = halve(*depth);
      continue;
    }
    if (p->part != TD_WHOLE) grid.tile_rows = grid.tile_columns = halve(side);
    if (p->part == TD_WHOLE) *(grid.tile_rows == side ? &grid.tile_rows : &grid.tile_columns) = halve(side);
    tiles *= p->part == TD_WHOLE ? 2 : 3;
  }
}

void td_multiply(const td_product *product) {
  td_product pass = *product;
  if (!pass.c.rows || !pass.c.columns) return;
  if (!td_is_in_coroutine() ||
      td_product_ns(pass.c.type, pass.c.rows, pass.c.columns, pass.a.columns) < SHORTEST_TILE_NS) {
    multiply_tile(product, (td_rectangle){0, 0, pass.c.rows, pass.c.columns});
    return;
  }
  int64_t depth = 0, first = 0;
  td_grid grid = cut(product, &depth);
  do {
    int64_t terms = TD_MIN(depth, product->a.columns - first);
    pass.a = td_block(product->a, 0, first, pass.a.rows, terms);
    pass.b = td_block(product->b, first, 0, terms, pass.b.columns);
    td_run_grid(grid, multiply_tile, &pass);
    pass.beta = td_small_number(pass.c.type, 1);
  } while ((first += depth) < product->a.columns);
}

void td_subtract_product(td_matrix c, td_matrix_part part, td_matrix a, td_matrix b) {
  td_multiply(&(td_product){a, b, c, td_small_number(c.type, -1), td_small_number(c.type, 1), part});
}
