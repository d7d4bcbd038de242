// Eigenvalues and singular values of small real matrices, by Jacobi rotations in 64 bits. Each element of a vector
// belongs to another matrix. The methods are those of compiler/expand/eigh.c and svd.c, which take long to compile.
#include <float.h>
#include <math.h>

#include "devices/cpu/algebra/problem.h"

enum { SIDE = TD_MOST_ROTATED_ROWS, GROUP = TD_ROTATED_GROUP, MOST_SWEEPS = 100 };

typedef double vector __attribute__((vector_size(GROUP * sizeof(double))));
typedef int64_t mask __attribute__((vector_size(sizeof(vector))));
typedef vector square[SIDE][SIDE];

#define CHOOSE(condition, x, y) ((vector)(((condition) & (mask)(x)) | (~(condition) & (mask)(y))))
#define SIZE(x) ((vector)((mask)(x) & INT64_MAX))
#define ALL(x) ((vector){0} + (x))

TD_INLINE void take_root(vector *x) {
  for (int i = 0; i < GROUP; i++) (*x)[i] = sqrt((*x)[i]);
}

TD_INLINE bool is_any(const mask *flags) {
  int64_t all = 0;
  for (int i = 0; i < GROUP; i++) all |= (*flags)[i];
  return all;
}

typedef struct group {
  square a, basis;  // The rows of both are rotated. `basis` starts as the identity.
  vector scale;     // A power of two, by which `a` was divided.
  mask is_finite;
  int64_t rows, length;
  bool has_basis, is_single;
} group;

static td_matrix member(td_matrix a, int64_t number) {
  a.data += number * a.rows * a.columns * a.entry_bytes;
  return a;
}

TD_INLINE void load(vector *to, td_matrix from, int64_t row, int64_t column, int64_t count) {
  const void *first = td_entry(from, row, column);
  for (int i = 0; i < GROUP; i++)
    (*to)[i] = td_get_real(from.type, first, TD_MIN(i, count - 1) * from.rows * from.columns);
}

// Brings the largest entry of doubles to 2^256, so that the squares of small ones do not vanish.
TD_INLINE void begin(group *g) {
  mask largest = {0};
  for (int64_t i = 0; i < g->rows; i++) {
    for (int64_t j = 0; j < g->length; j++) {
      mask size = (mask)SIZE(g->a[i][j]);
      largest = (mask)CHOOSE(size > largest, size, largest);
    }
  }
  g->is_finite = (vector)largest <= DBL_MAX;
  vector scale = (vector)(largest & (mask)ALL(INFINITY)) * 0x1p-256;
  g->scale = g->is_single ? ALL(1) : CHOOSE(scale > DBL_MIN, scale, ALL(DBL_MIN));
  vector factor = 1 / g->scale;
  for (int64_t i = 0; i < g->rows; i++) {
    for (int64_t j = 0; j < g->length; j++) g->a[i][j] = CHOOSE(g->is_finite, g->a[i][j] * factor, ALL(0));
    for (int64_t j = 0; g->has_basis && j < g->rows; j++) g->basis[i][j] = ALL(i == j ? 1.0 : 0.0);
  }
}

typedef struct rotation {
  vector tangent, cosine, sine;
} rotation;

// The smaller of the two that clear `entry`, given half of the difference of its diagonal entries.
TD_INLINE void find_rotation(const vector *entry, const vector *half, const mask *turns, rotation *r) {
  vector ratio = *half / *entry, root = 1 + ratio * ratio;
  take_root(&root);
  root = CHOOSE(SIZE(ratio) > 1e100, SIZE(ratio), root);
  r->tangent = CHOOSE(*turns, 1 / CHOOSE(ratio < 0, ratio - root, ratio + root), ALL(0));
  vector secant = 1 + r->tangent * r->tangent;
  take_root(&secant);
  r->cosine = 1 / secant;
  r->sine = r->tangent * r->cosine;
}

TD_INLINE void rotate_rows(square x, int64_t p, int64_t q, int64_t length, const rotation *r) {
  vector cosine = r->cosine, sine = r->sine;
  for (int64_t k = 0; k < length; k++) {
    vector first = x[p][k], second = x[q][k];
    x[p][k] = cosine * first + sine * second;
    x[q][k] = cosine * second - sine * first;
  }
}

// A round has the pairs whose sum is `sum` modulo the rows. They are disjoint, so their rotations are all found before
// any is made, and the divisions overlap.
typedef struct round_of_pairs {
  int64_t count, first[SIDE / 2], second[SIDE / 2];
  rotation rotations[SIDE / 2];
} round_of_pairs;

TD_INLINE int64_t partner(const group *g, int64_t sum, int64_t row) {
  return sum < row ? sum - row + g->rows : sum - row;
}

TD_INLINE void add_pair(round_of_pairs *pairs, int64_t p, int64_t q, const vector *entry, const vector *half,
                        const mask *turns) {
  if (!is_any(turns)) return;
  find_rotation(entry, half, turns, &pairs->rotations[pairs->count]);
  pairs->first[pairs->count] = p;
  pairs->second[pairs->count++] = q;
}

// False if the rows of all pairs were orthogonal already, as far as the given type can tell.
TD_INLINE bool orthogonalize_pairs(group *g, int64_t sum, double least_square) {
  double tolerance = g->is_single ? FLT_EPSILON / 16 : sqrt((double)g->length) * DBL_EPSILON;
  round_of_pairs pairs;
  pairs.count = 0;
  for (int64_t p = 0; p < g->rows; p++) {
    int64_t q = partner(g, sum, p);
    if (q <= p) continue;
    vector first = {0}, second = {0}, overlap = {0};
    for (int64_t k = 0; k < g->length; k++) {
      first += g->a[p][k] * g->a[p][k];
      second += g->a[q][k] * g->a[q][k];
      overlap += g->a[p][k] * g->a[q][k];
    }
    mask turns = (first > least_square) & (second > least_square);
    turns &= (overlap / first) * (overlap / second) > tolerance * tolerance;
    add_pair(&pairs, p, q, &overlap, (vector[]){(first - second) / 2}, &turns);
  }
  for (int64_t i = 0; i < pairs.count; i++) {
    rotate_rows(g->a, pairs.first[i], pairs.second[i], g->length, &pairs.rotations[i]);
    if (g->has_basis) rotate_rows(g->basis, pairs.first[i], pairs.second[i], g->rows, &pairs.rotations[i]);
  }
  return pairs.count;
}

// An entry is measured against the diagonal of its row and column, so that a graded matrix keeps its small eigenvalues.
// One that only became small by cancellation is rounding noise, so the given diagonal counts too.
TD_INLINE bool diagonalize_pairs(group *g, int64_t sum, const vector *given) {
  double tolerance = g->is_single ? FLT_EPSILON / 1024 : DBL_EPSILON / 8;
  round_of_pairs pairs;
  pairs.count = 0;
  for (int64_t p = 0; p < g->rows; p++) {
    int64_t q = partner(g, sum, p);
    if (q <= p) continue;
    vector entry = g->a[p][q], first = SIZE(g->a[p][p]) + given[p], second = SIZE(g->a[q][q]) + given[q];
    mask turns = entry * entry > tolerance * tolerance * first * second + DBL_MIN / DBL_EPSILON;
    add_pair(&pairs, p, q, &entry, (vector[]){(g->a[p][p] - g->a[q][q]) / 2}, &turns);
  }
  for (int64_t i = 0; i < pairs.count; i++) {
    int64_t p = pairs.first[i], q = pairs.second[i];
    const rotation *r = &pairs.rotations[i];
    vector entry = g->a[p][q], first = g->a[p][p] + r->tangent * entry, second = g->a[q][q] - r->tangent * entry;
    rotate_rows(g->a, p, q, g->rows, r);
    for (int64_t k = 0; k < g->rows; k++) {
      g->a[k][p] = g->a[p][k];
      g->a[k][q] = g->a[q][k];
    }
    g->a[p][p] = first;
    g->a[q][q] = second;
    g->a[p][q] = g->a[q][p] = CHOOSE(r->tangent == 0, entry, ALL(0));
    if (g->has_basis) rotate_rows(g->basis, p, q, g->rows, r);
  }
  return pairs.count;
}

// Gives rows that are not zero the length 1, and notes the lengths that they had.
TD_INLINE void normalize(square x, int64_t rows, int64_t length, vector *lengths) {
  for (int64_t i = 0; i < rows; i++) {
    lengths[i] = ALL(0);
    for (int64_t k = 0; k < length; k++) lengths[i] += x[i][k] * x[i][k];
    take_root(&lengths[i]);
    vector factor = CHOOSE(lengths[i] > 0, 1 / lengths[i], ALL(0));
    for (int64_t k = 0; k < length; k++) x[i][k] *= factor;
  }
}

// The place of each value in a stable sort.
TD_INLINE void find_places(const vector *values, int64_t count, bool descends, mask *places) {
  for (int64_t i = 0; i < count; i++) places[i] = (mask){0};
  for (int64_t i = 0; i < count; i++) {
    for (int64_t j = 0; j < i; j++) {
      mask overtakes = descends ? values[i] > values[j] : values[i] < values[j];
      places[j] -= overtakes;
      places[i] -= ~overtakes;
    }
  }
}

TD_INLINE void store_row(td_matrix to, int64_t row, const vector *from, int lane, double factor) {
  for (int64_t k = 0; k < to.columns; k++) td_set_real(to.type, td_entry(to, row, k), 0, factor * from[k][lane]);
}

// Makes row `next` orthonormal to the rows that are done. It starts from the axis that they cover least.
static void complete_row(square x, int lane, const bool *is_done, int64_t next, int64_t length) {
  double row[SIDE] = {0}, least = INFINITY, square_length = 0;
  int64_t axis = 0;
  for (int64_t k = 0; k < length; k++) {
    double covered = 0;
    for (int64_t i = 0; i < length; i++) covered += is_done[i] ? x[i][k][lane] * x[i][k][lane] : 0;
    if (covered < least) axis = k;
    least = fmin(least, covered);
  }
  row[axis] = 1;
  for (int64_t i = 0; i < 2 * length; i++) {
    if (!is_done[i % length]) continue;
    double along = 0;
    for (int64_t k = 0; k < length; k++) along += row[k] * x[i % length][k][lane];
    for (int64_t k = 0; k < length; k++) row[k] -= along * x[i % length][k][lane];
  }
  for (int64_t k = 0; k < length; k++) square_length += row[k] * row[k];
  for (int64_t k = 0; k < length; k++) x[next][k][lane] = row[k] / sqrt(square_length);
}

// It rotates the rows, or the columns if those are fewer.
void TD_OF_THIS_LEVEL(td_rotate_to_svd)(td_problem *p) {
  bool is_tall = p->in[0].rows > p->in[0].columns;
  td_matrix from = is_tall ? td_transposed(p->in[0]) : p->in[0];
  td_matrix to_basis = td_transposed(is_tall ? td_transposed(p->out[2]) : p->out[1]);
  td_matrix to_rows = is_tall ? td_transposed(p->out[1]) : p->out[2];
  group *g = (group *)p->work;
  g->rows = from.rows;
  g->length = from.columns;
  g->has_basis = to_basis.rows;
  g->is_single = from.type == TD_F32;
  for (int64_t i = 0; i < g->rows; i++) {
    for (int64_t j = 0; j < g->length; j++) load(&g->a[i][j], from, i, j, p->count);
  }
  begin(g);
  // A row counts as zero where the given type cannot hold it, or its square has lost digits.
  double least_square = g->is_single ? (double)FLT_TRUE_MIN * FLT_TRUE_MIN : DBL_MIN / DBL_EPSILON / DBL_EPSILON;
  for (int64_t turn = 0, sum = 0, idle = 0; turn < MOST_SWEEPS * g->rows && idle < g->rows; turn++) {
    idle = orthogonalize_pairs(g, sum, least_square) ? 0 : idle + 1;
    sum = sum + 1 < g->rows ? sum + 1 : 0;
  }
  vector values[SIDE], unused[SIDE];
  mask places[SIDE];
  normalize(g->a, g->rows, g->length, values);
  if (g->has_basis) normalize(g->basis, g->rows, g->rows, unused);
  find_places(values, g->rows, true, places);
  for (int lane = 0; lane < p->count; lane++) {
    double one = g->is_finite[lane] ? 1 : NAN;
    bool is_done[SIDE] = {0};
    for (int64_t i = 0; i < g->rows; i++) {
      td_set_real(from.type, member(p->out[0], lane).data, places[i][lane], one * values[i][lane] * g->scale[lane]);
      if (g->has_basis) store_row(member(to_basis, lane), places[i][lane], g->basis[i], lane, one);
      is_done[i] = values[i][lane] > 2 * sqrt(least_square);
    }
    for (int64_t i = 0; i < to_rows.rows; i++) {
      if (!is_done[i]) complete_row(g->a, lane, is_done, i, g->length);
      is_done[i] = true;
      store_row(member(to_rows, lane), i < g->rows ? places[i][lane] : i, g->a[i], lane, one);
    }
  }
}

void TD_OF_THIS_LEVEL(td_rotate_to_eigh)(td_problem *p) {
  td_matrix from = p->lower ? p->in[0] : td_transposed(p->in[0]), to_basis = td_transposed(p->out[0]);
  group *g = (group *)p->work;
  g->rows = g->length = from.rows;
  g->has_basis = to_basis.rows;
  g->is_single = from.type == TD_F32;
  for (int64_t i = 0; i < g->rows; i++) {
    for (int64_t j = 0; j <= i; j++) {
      load(&g->a[i][j], from, i, j, p->count);
      if (p->symmetrizes) load(&g->a[j][i], from, j, i, p->count);
      g->a[j][i] = g->a[i][j] = p->symmetrizes ? (g->a[i][j] + g->a[j][i]) / 2 : g->a[i][j];
    }
  }
  begin(g);
  vector values[SIDE], unused[SIDE];
  for (int64_t i = 0; i < g->rows; i++) values[i] = SIZE(g->a[i][i]);
  for (int64_t turn = 0, sum = 0, idle = 0; turn < MOST_SWEEPS * g->rows && idle < g->rows; turn++) {
    idle = diagonalize_pairs(g, sum, values) ? 0 : idle + 1;
    sum = sum + 1 < g->rows ? sum + 1 : 0;
  }
  mask places[SIDE];
  for (int64_t i = 0; i < g->rows; i++) values[i] = g->a[i][i];
  if (g->has_basis) normalize(g->basis, g->rows, g->rows, unused);
  find_places(values, g->rows, false, places);
  for (int lane = 0; lane < p->count; lane++) {
    double one = g->is_finite[lane] ? 1 : NAN;
    for (int64_t i = 0; i < g->rows; i++) {
      td_set_real(from.type, member(p->out[1], lane).data, places[i][lane], one * values[i][lane] * g->scale[lane]);
      if (g->has_basis)
        store_row(member(to_basis, lane), places[i][lane], g->basis[i], lane, g->basis[i][0][lane] < 0 ? -one : one);
    }
  }
}
