// No matrix is decomposed here. Factors are chosen that no other answer could have, and multiplied to make the
// question.
#include "devices/cuda/worker/libraries/routine_samples.h"

#include <math.h>
#include <stdlib.h>

#define KIND(name) TD__LIBRARY_ROUTINE__KIND__##name

// Large enough for a library to work in blocks.
enum { BATCH = 2, SHORT_SIDE = 72, LONG_SIDE = 80 };

static bool is_complex(const Td__LibraryArray *array) {
  return td_type_is(td_gpu_array_type(array), TD_CLASS_COMPLEX);
}

static bool is_transform(const Td__LibraryRoutine *s) {
  return s->kind == KIND(FFT) || s->kind == KIND(INVERSE_FFT);
}

// ---- Shrinking ----

// `other` is the transform's other array.
static void shrink_signal(td_arena *arena, td_gpu_sample *sample, Td__LibraryArray **array,
                          const Td__LibraryArray *other) {
  int64_t sizes[1 + TD_GPU_MOST_FFT_RANK] = {BATCH, 12, 5, 6};
  if (!is_complex(other)) sizes[other->n_dimensions - 1] = sizes[other->n_dimensions - 1] / 2 + 1;
  td_gpu_shrink_array(arena, sample, array, sizes);
}

static void shrink_matrices(td_arena *arena, td_gpu_sample *sample, Td__LibraryRoutine *s) {
  bool is_square = s->kind == KIND(CHOLESKY) || s->kind == KIND(EIGH);
  int64_t rows = is_square ? SHORT_SIDE : LONG_SIDE, side = s->left_side ? rows : SHORT_SIDE;
  for (size_t i = 0; i < s->n_operands + s->n_results; i++) {
    Td__LibraryArray **array = i < s->n_operands ? &s->operands[i] : &s->results[i - s->n_operands];
    int64_t sizes[] = {BATCH, SHORT_SIDE, rows};
    if (s->kind == KIND(TRIANGULAR_SOLVE) && i == 0) sizes[1] = sizes[2] = side;
    if (s->kind == KIND(LU) && i == 3) sizes[1] = rows;
    td_gpu_shrink_array(arena, sample, array, sizes);
  }
}

// The positions fill no whole number of tiles. The width stays, as each has a kernel of its own.
static void shrink_attention(td_arena *arena, td_gpu_sample *sample, Td__LibraryRoutine *s) {
  enum { QUERIES = 264, MORE_KEYS = 328 };
  const int64_t *q = s->operands[0]->dimensions, *k = s->operands[1]->dimensions;
  int64_t batch = TD_MIN(q[0], BATCH), heads = TD_MIN(k[1], 2), group = TD_MIN(q[1] / k[1], 2);
  int64_t queries[] = {batch, heads * group, QUERIES, q[3]},
          keys[] = {batch, heads, k[2] == q[2] ? QUERIES : MORE_KEYS, q[3]};
  for (size_t i = 0; i < s->n_operands; i++) td_gpu_shrink_array(arena, sample, &s->operands[i], i ? keys : queries);
  td_gpu_shrink_array(arena, sample, &s->results[0], queries);
  s->scale = 3 / sqrtf((float)q[3]);
}

void td_gpu_shrink_routine(td_arena *arena, td_gpu_sample *sample) {
  Td__LibraryRoutine *s = sample->call->routine = TD_COPY(arena, Td__LibraryRoutine, sample->call->routine, 1);
  s->operands = TD_COPY(arena, Td__LibraryArray *, s->operands, s->n_operands);
  s->results = TD_COPY(arena, Td__LibraryArray *, s->results, s->n_results);
  if (is_transform(s)) {
    shrink_signal(arena, sample, &s->operands[0], s->results[0]);
    shrink_signal(arena, sample, &s->results[0], s->operands[0]);
  } else if (s->kind == KIND(ATTENTION)) {
    shrink_attention(arena, sample, s);
  } else {
    shrink_matrices(arena, sample, s);
  }
  for (size_t i = s->n_operands; i < sample->count; i++) sample->is_written[i] = true;
  td_type type = td_gpu_array_type(s->operands[0]);
  // TF32 would be too coarse for f32.
  sample->tolerance = td_type_size(type) == 2 ? 2e-2 : type == TD_F32 || type == TD_C64 ? 1e-4 : 1e-11;
  sample->has_free_phases = s->kind == KIND(EIGH);
}

// ---- Matrices ----

// A list is one row.
typedef struct matrix {
  double complex *columns;
  int64_t row_count, column_count;
} matrix;

typedef struct maker {
  td_arena *arena;
  const Td__LibraryRoutine *routine;
  unsigned seed;
  matrix arrays[TD_GPU_MOST_SAMPLE_ARRAYS];  // Of one entry of the batch.
} maker;

static double complex *at(matrix x, int64_t row, int64_t column) {
  return &x.columns[column * x.row_count + row];
}

static matrix new_matrix(const maker *m, int64_t rows, int64_t columns) {
  return (matrix){TD_NEW(m->arena, double complex, (size_t)(rows * columns)), rows, columns};
}

// Each part is from -1 to 1.
static double complex draw(maker *m, bool is_wanted_complex) {
  double real = (rand_r(&m->seed) % 2001 - 1000) / 1000.0;
  return is_wanted_complex ? real + I * draw(m, false) : real;
}

// Far from singular: the diagonal is real, and the rest is small beside it.
static matrix draw_triangle(maker *m, int64_t rows, int64_t columns, bool is_lower, bool has_unit_diagonal) {
  matrix x = new_matrix(m, rows, columns);
  for (int64_t j = 0; j < columns; j++) {
    for (int64_t i = is_lower ? j : 0; i < (is_lower ? rows : j + 1); i++)
      *at(x, i, j) = i != j              ? draw(m, is_complex(m->routine->operands[0])) / 16
                     : has_unit_diagonal ? 1
                                         : 3 + draw(m, false);
  }
  return x;
}

static matrix transposed(const maker *m, matrix x, bool conjugates) {
  matrix y = new_matrix(m, x.column_count, x.row_count);
  for (int64_t j = 0; j < x.column_count; j++) {
    for (int64_t i = 0; i < x.row_count; i++) *at(y, j, i) = conjugates ? conj(*at(x, i, j)) : *at(x, i, j);
  }
  return y;
}

static void add_product(matrix sum, matrix x, matrix y) {
  for (int64_t j = 0; j < sum.column_count; j++) {
    for (int64_t k = 0; k < x.column_count; k++) {
      for (int64_t i = 0; i < sum.row_count; i++) *at(sum, i, j) += *at(x, i, k) * *at(y, k, j);
    }
  }
}

// The upper triangle of the one, and what lies below the diagonal of the other.
static void pack(matrix packed, matrix upper, matrix lower) {
  for (int64_t j = 0; j < packed.column_count; j++) {
    for (int64_t i = 0; i < packed.row_count; i++) *at(packed, i, j) = *at(i > j ? lower : upper, i, j);
  }
}

// What a library must not read, or may leave as it likes.
static void fill_upper_triangle(matrix x, double value) {
  for (int64_t j = 0; j < x.column_count; j++) {
    for (int64_t i = 0; i < j; i++) *at(x, i, j) = value;
  }
}

static void make_cholesky(maker *m) {
  matrix a = m->arrays[0], l = draw_triangle(m, a.row_count, a.row_count, true, false);
  add_product(a, l, transposed(m, l, true));
  pack(m->arrays[1], l, l);
  fill_upper_triangle(a, 0);
  fill_upper_triangle(m->arrays[1], NAN);
}

// L is small below its diagonal, so each step has only one row to choose.
static void make_lu(maker *m) {
  matrix a = m->arrays[0], product = new_matrix(m, a.row_count, a.column_count);
  matrix l = draw_triangle(m, a.row_count, a.column_count, true, true);
  matrix u = draw_triangle(m, a.column_count, a.column_count, false, false);
  add_product(product, l, u);
  pack(m->arrays[1], u, l);
  double complex *swaps = m->arrays[2].columns, *order = m->arrays[3].columns;
  for (int64_t i = 0; i < a.row_count; i++) order[i] = (double)i;
  for (int64_t step = 0; step < a.column_count; step++) {
    int64_t row = step + rand_r(&m->seed) % (a.row_count - step);
    double complex displaced = order[step];
    order[step] = order[row];
    order[row] = displaced;
    swaps[step] = (double)row;
  }
  for (int64_t j = 0; j < a.column_count; j++) {
    for (int64_t i = 0; i < a.row_count; i++) *at(a, (int64_t)creal(order[i]), j) = *at(product, i, j);
  }
}

// Sets `q`, which is zero, to the first columns of a product of reflectors. The real parts of their scales are
// above 1, as LAPACK's are. Complex scales are not real, so that a reflector differs from its adjoint.
static matrix draw_reflectors(maker *m, matrix q, double complex *scales) {
  matrix v = draw_triangle(m, q.row_count, q.column_count, true, true);
  for (int64_t k = q.column_count; k--;) {
    double square = 0;
    for (int64_t i = 0; i < q.row_count; i++) square += creal(*at(v, i, k) * conj(*at(v, i, k)));
    scales[k] = (1 + cexp(is_complex(m->routine->operands[0]) ? 0.5 * I : 0)) / square;
    *at(q, k, k) = 1;
    for (int64_t j = k; j < q.column_count; j++) {
      double complex along = 0;
      for (int64_t i = k; i < q.row_count; i++) along += conj(*at(v, i, k)) * *at(q, i, j);
      for (int64_t i = k; i < q.row_count; i++) *at(q, i, j) -= scales[k] * along * *at(v, i, k);
    }
  }
  return v;
}

static void make_qr(maker *m) {
  matrix a = m->arrays[0], q = new_matrix(m, a.row_count, a.column_count);
  matrix v = draw_reflectors(m, q, m->arrays[2].columns);
  matrix r = draw_triangle(m, a.column_count, a.column_count, false, false);
  add_product(a, q, r);
  pack(m->arrays[1], r, v);
}

static void make_householder_product(maker *m) {
  matrix packed = m->arrays[0], v = draw_reflectors(m, m->arrays[2], m->arrays[1].columns);
  pack(packed, draw_triangle(m, packed.column_count, packed.column_count, false, false), v);
}

static void make_eigh(maker *m) {
  matrix a = m->arrays[0], q = m->arrays[1], scaled = new_matrix(m, a.row_count, a.row_count);
  double complex *values = m->arrays[2].columns;
  draw_reflectors(m, q, values);
  for (int64_t j = 0; j < a.row_count; j++) {
    values[j] = (double)j - (double)a.row_count / 2;
    for (int64_t i = 0; i < a.row_count; i++) *at(scaled, i, j) = *at(q, i, j) * values[j];
  }
  add_product(a, scaled, transposed(m, q, true));
  for (int64_t j = 0; j < a.row_count; j++) *at(a, j, j) = creal(*at(a, j, j));
  fill_upper_triangle(a, 0);
}

static void make_triangular_solve(maker *m) {
  const Td__LibraryRoutine *s = m->routine;
  matrix given = m->arrays[0], b = m->arrays[1], x = m->arrays[2];
  matrix a = draw_triangle(m, given.row_count, given.row_count, s->lower, s->unit_diagonal);
  for (int64_t i = 0; i < a.row_count * a.row_count; i++) {
    int64_t row = i % a.row_count, column = i / a.row_count;
    bool is_read = row == column ? !s->unit_diagonal : s->lower == (row > column);
    given.columns[i] = is_read ? a.columns[i] : 7;
  }
  for (int64_t i = 0; i < x.row_count * x.column_count; i++) x.columns[i] = draw(m, is_complex(s->results[0]));
  if (s->transposes) a = transposed(m, a, s->conjugates);
  add_product(b, s->left_side ? a : x, s->left_side ? x : a);
}

static void solve_matrices(td_arena *arena, td_gpu_sample *sample) {
  static void (*const makers[])(maker *) = {[KIND(CHOLESKY)] = make_cholesky,
                                            [KIND(LU)] = make_lu,
                                            [KIND(QR)] = make_qr,
                                            [KIND(HOUSEHOLDER_PRODUCT)] = make_householder_product,
                                            [KIND(EIGH)] = make_eigh,
                                            [KIND(TRIANGULAR_SOLVE)] = make_triangular_solve};
  maker m = {arena, sample->call->routine, 1};
  for (int64_t entry = 0; entry < BATCH; entry++) {
    for (size_t i = 0; i < sample->count; i++) {
      const Td__LibraryArray *array = sample->arrays[i];
      m.arrays[i] = (matrix){sample->values[i] + entry * array->strides[0], array->strides[1], array->dimensions[1]};
    }
    makers[m.routine->kind](&m);
  }
}

// ---- Transforms ----

// The spectrum is made from the signal in either direction, so that it is Hermitian where it has to be.
static void solve_transform(td_arena *arena, td_gpu_sample *sample) {
  size_t is_inverse = sample->call->routine->kind == KIND(INVERSE_FFT);
  const Td__LibraryArray *signal = sample->arrays[is_inverse], *spectrum = sample->arrays[!is_inverse];
  double complex *x = sample->values[is_inverse], *y = sample->values[!is_inverse];
  maker m = {arena, sample->call->routine, 1};
  int64_t length = signal->strides[0], place[1 + TD_GPU_MOST_FFT_RANK], frequency[1 + TD_GPU_MOST_FFT_RANK];
  for (int64_t i = 0; i < BATCH * length; i++) x[i] = draw(&m, is_complex(signal));
  for (int64_t k = 0; k < td_gpu_array_count(spectrum); k++) {
    td_gpu_unravel(spectrum, k, frequency);
    for (int64_t i = frequency[0] * length; i < (frequency[0] + 1) * length; i++) {
      td_gpu_unravel(signal, i, place);
      double turns = 0;
      for (size_t d = 1; d < signal->n_dimensions; d++)
        turns += (double)(place[d] * frequency[d]) / (double)signal->dimensions[d];
      y[k] += x[i] * cexp(-2 * M_PI * I * turns) / (is_inverse ? (double)length : 1);
    }
  }
}

// ---- Attention ----

// `index` is that of a row of the output.
static void attend(const td_gpu_sample *sample, const int64_t *index) {
  const Td__LibraryRoutine *s = sample->call->routine;
  const Td__LibraryArray *queries = s->operands[0], *keys = s->operands[1];
  int64_t width = queries->dimensions[3], seen = s->is_causal ? index[2] + 1 : keys->dimensions[2];
  int64_t place[] = {index[0], index[1] / (queries->dimensions[1] / keys->dimensions[1]), 0, 0};
  double complex *query = td_gpu_sample_element(sample, queries, index);
  double complex *output = td_gpu_sample_element(sample, s->results[0], index);
  double total = 0;
  for (; place[2] < seen; place[2]++) {
    const double complex *key = td_gpu_sample_element(sample, keys, place);
    const double complex *value = td_gpu_sample_element(sample, s->operands[2], place);
    double score = 0;
    for (int64_t i = 0; i < width; i++) score += creal(query[i]) * creal(key[i]);
    double weight = exp(s->scale * score);
    total += weight;
    for (int64_t i = 0; i < width; i++) output[i] += weight * value[i];
  }
  for (int64_t i = 0; i < width; i++) output[i] /= total;
}

// The operands are eighths, which both types hold.
static void solve_attention(td_gpu_sample *sample) {
  const Td__LibraryRoutine *s = sample->call->routine;
  unsigned seed = 1;
  for (size_t a = 0; a < s->n_operands; a++) {
    for (int64_t i = 0; i < td_gpu_array_count(s->operands[a]); i++)
      sample->values[a][i] = (rand_r(&seed) % 17 - 8) / 8.0;
  }
  const Td__LibraryArray *output = s->results[0];
  for (int64_t first = 0, index[4] = {0}; first < td_gpu_array_count(output); first += output->dimensions[3]) {
    td_gpu_unravel(output, first, index);
    attend(sample, index);
  }
}

void td_gpu_solve_routine(td_arena *arena, td_gpu_sample *sample) {
  if (sample->call->routine->kind == KIND(ATTENTION)) {
    solve_attention(sample);
  } else {
    (is_transform(sample->call->routine) ? solve_transform : solve_matrices)(arena, sample);
  }
}
