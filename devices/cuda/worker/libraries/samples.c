#include "devices/cuda/worker/libraries/samples.h"

#include <stdlib.h>

#include "devices/cuda/worker/libraries/routine_samples.h"

enum { MOST_RANK = 5 };

// ---- Shrinking ----

static void shrink_product(td_arena *arena, td_gpu_sample *sample) {
  enum { ROWS = 48, DEPTH = 64, COLUMNS = 32 };
  Td__LibraryProduct *p = sample->call->product = TD_COPY(arena, Td__LibraryProduct, sample->call->product, 1);
  int64_t batch = TD_MIN(p->result->dimensions[0], 2);
  td_gpu_shrink_array(arena, sample, &p->lhs, (int64_t[]){batch, ROWS, DEPTH});
  td_gpu_shrink_array(arena, sample, &p->rhs, (int64_t[]){batch, DEPTH, COLUMNS});
  td_gpu_shrink_array(arena, sample, &p->result, (int64_t[]){batch, ROWS, COLUMNS});
  td_gpu_shrink_array(arena, sample, &p->bias, (int64_t[]){COLUMNS});
  td_gpu_shrink_array(arena, sample, &p->addend, (int64_t[]){batch, ROWS, COLUMNS});
  sample->is_written[p->result->slice] = true;
}

// `x`, `w` and `y` point at the sizes of the input, the filter and the output along this spatial dimension.
static void shrink_axis(Td__LibraryConvolution *c, size_t s, int64_t *x, int64_t *w, int64_t *y) {
  int64_t unevenness = c->padding_after[s] - c->padding_before[s];
  *w = TD_MIN(*w, 3);
  *y = TD_MIN(*y, 4);
  c->strides[s] = TD_MIN(c->strides[s], 2);
  c->dilations[s] = TD_MIN(c->dilations[s], 2);
  int64_t padded = (*y - 1) * c->strides[s] + (*w - 1) * c->dilations[s] + 1;
  int64_t both = TD_MIN(TD_MIN(c->padding_before[s], c->padding_after[s]), !unevenness);
  c->padding_before[s] = padded > 3 ? both + (unevenness < 0) : 0;
  c->padding_after[s] = padded > 3 ? both + (unevenness > 0) : 0;
  if (*x > 1) {
    *x = padded - c->padding_before[s] - c->padding_after[s];
  } else {
    c->padding_before[s] = (padded - 1) / 2;
    c->padding_after[s] = padded / 2;
  }
}

static void shrink_convolution(td_arena *arena, td_gpu_sample *sample) {
  Td__LibraryConvolution *c = TD_COPY(arena, Td__LibraryConvolution, sample->call->convolution, 1);
  sample->call->convolution = c;
  int64_t **lists[] = {&c->padding_before, &c->padding_after, &c->strides, &c->dilations};
  for (size_t i = 0; i < TD_COUNT(lists); i++) *lists[i] = TD_COPY(arena, int64_t, *lists[i], c->n_strides);
  size_t rank = c->input->n_dimensions;
  int64_t *x = TD_COPY(arena, int64_t, c->input->dimensions, rank);
  int64_t *w = TD_COPY(arena, int64_t, c->filter->dimensions, rank);
  int64_t *y = TD_COPY(arena, int64_t, c->output->dimensions, rank);
  int64_t groups = TD_MAX(x[1] / w[1], 1), group_outputs = TD_MIN(y[1] / groups, 16);
  x[0] = y[0] = TD_MIN(x[0], 2);
  w[1] = TD_MIN(w[1], 8);
  x[1] = TD_MIN(groups, 8) * w[1];
  w[0] = y[1] = TD_MIN(groups, 8) * TD_MAX(group_outputs, 1);
  for (size_t i = 2; i < rank; i++) shrink_axis(c, i - 2, &x[i], &w[i], &y[i]);
  td_gpu_shrink_array(arena, sample, &c->input, x);
  td_gpu_shrink_array(arena, sample, &c->filter, w);
  td_gpu_shrink_array(arena, sample, &c->output, y);
  const Td__LibraryArray *written[] = {c->output, c->input, c->filter};
  sample->is_written[written[c->kind]->slice] = true;
}

td_gpu_sample td_gpu_shrink_call(td_arena *arena, const Td__LibraryCall *call) {
  td_gpu_sample sample = {TD_COPY(arena, Td__LibraryCall, call, 1)};
  (td_gpu_is_routine(call)   ? td_gpu_shrink_routine
   : td_gpu_is_product(call) ? shrink_product
                             : shrink_convolution)(arena, &sample);
  return sample;
}

// ---- Solving ----

static void multiply(const Td__LibraryProduct *p, const td_gpu_sample *sample) {
  for (int64_t number = 0, at[3] = {0}; number < td_gpu_array_count(p->result); number++) {
    td_gpu_unravel(p->result, number, at);
    double complex sum = (p->bias ? *td_gpu_sample_element(sample, p->bias, at + 2) : 0) +
                         (p->addend ? *td_gpu_sample_element(sample, p->addend, at) : 0);
    for (int64_t k = 0; k < p->lhs->dimensions[2]; k++) {
      sum += *td_gpu_sample_element(sample, p->lhs, (int64_t[]){at[0], at[1], k}) *
             *td_gpu_sample_element(sample, p->rhs, (int64_t[]){at[0], k, at[2]});
    }
    *td_gpu_sample_element(sample, p->result, at) = sum;
  }
}

// The place in the input that this tap of the filter reads for this output. False for padding.
static bool find_input(const Td__LibraryConvolution *c, const int64_t *y, const int64_t *w, int64_t *x) {
  int64_t depth = c->filter->dimensions[1],
          group_outputs = c->output->dimensions[1] / (c->input->dimensions[1] / depth);
  x[0] = y[0];
  x[1] = y[1] / group_outputs * depth + w[1];
  for (size_t s = 0; s < c->n_strides; s++) {
    x[2 + s] = y[2 + s] * c->strides[s] + w[2 + s] * c->dilations[s] - c->padding_before[s];
    if (x[2 + s] < 0 || x[2 + s] >= c->input->dimensions[2 + s]) return false;
  }
  return true;
}

// All three kinds sum over the same triples of elements, and differ in which of the three is the sum.
static void convolve(const Td__LibraryConvolution *c, const td_gpu_sample *sample, size_t written) {
  int64_t taps = td_gpu_array_count(c->filter) / c->filter->dimensions[0];
  int64_t x[MOST_RANK] = {0}, w[MOST_RANK] = {0}, y[MOST_RANK] = {0};
  for (int64_t number = 0; number < td_gpu_array_count(c->output); number++) {
    td_gpu_unravel(c->output, number, y);
    for (int64_t tap = 0; tap < taps; tap++) {
      td_gpu_unravel(c->filter, y[1] * taps + tap, w);
      if (!find_input(c, y, w, x)) continue;
      double complex *at[] = {td_gpu_sample_element(sample, c->input, x), td_gpu_sample_element(sample, c->filter, w),
                              td_gpu_sample_element(sample, c->output, y)};
      *at[written] += *at[(written + 1) % 3] * *at[(written + 2) % 3];
    }
  }
}

// The sums are exact in any order.
static void solve_contraction(td_gpu_sample *sample) {
  size_t written = 0;
  while (!sample->is_written[written]) written++;
  unsigned seed = 1;
  for (size_t a = 0; a < sample->count; a++) {
    const Td__LibraryArray *array = sample->arrays[a];
    // One factor gets a bit that TF32 would lose.
    bool is_fine = a == !written && td_type_size(td_gpu_array_type(array)) >= 4 && !sample->call->allows_tf32;
    for (int64_t i = 0; a != written && i < td_gpu_array_count(array); i++)
      sample->values[a][i] = (rand_r(&seed) % 5 - 2) * (is_fine ? 1 + 0x1p-12 : 1);
  }
  if (td_gpu_is_product(sample->call)) {
    multiply(sample->call->product, sample);
  } else {
    convolve(sample->call->convolution, sample, written);
  }
}

void td_gpu_solve_sample(td_arena *arena, td_gpu_sample *sample) {
  for (size_t a = 0; a < sample->count; a++)
    sample->values[a] = TD_NEW(arena, double complex, (size_t)td_gpu_array_count(sample->arrays[a]));
  if (td_gpu_is_routine(sample->call)) {
    td_gpu_solve_routine(arena, sample);
  } else {
    solve_contraction(sample);
  }
}
