#include "devices/cpu/fft/tables.h"

#include <math.h>

static void *allocate(fft_tables *t, int64_t count, size_t size) {
  char *bytes = TD_NEW(t->arena, char, (size_t)count *size + TD_FFT_GROUP_BYTES);
  return bytes + (-(uintptr_t)bytes & (TD_FFT_GROUP_BYTES - 1));
}

static void *new_table(fft_tables *t, int64_t count) {
  return allocate(t, 2 * count, t->is_double ? sizeof(double) : sizeof(float));
}

static void put_real(const fft_tables *t, void *table, int64_t index, double value) {
  if (t->is_double) {
    ((double *)table)[index] = value;
  } else {
    ((float *)table)[index] = (float)value;
  }
}

static void put(const fft_tables *t, void *table, int64_t index, fft_complex value) {
  put_real(t, table, 2 * index, value.re);
  put_real(t, table, 2 * index + 1, value.im);
}

// exp(-2 pi i k / n), or its conjugate. The angle is reduced in integers, so quarter turns are exact.
static fft_complex root_of_unity(int64_t k, int64_t n, bool is_inverse) {
  int64_t scaled = 4 * (k % n), quarters = (scaled + n / 2) / n;
  double angle = M_PI_2 * ((double)(scaled - quarters * n) / (double)n);
  fft_complex root = {cos(angle), -sin(angle)};
  while (quarters--) root = (fft_complex){root.im, -root.re};
  return (fft_complex){root.re, is_inverse ? -root.im : root.im};
}

static fft_roots make_roots(fft_tables *t, int64_t n, bool is_inverse) {
  int shift = (63 - __builtin_clzll((uint64_t)n)) / 2;
  int64_t fine_count = INT64_C(1) << shift, coarse_count = (n >> shift) + 1;
  fft_complex *coarse = allocate(t, coarse_count + fine_count, sizeof *coarse), *fine = coarse + coarse_count;
  for (int64_t i = 0; i < coarse_count; i++) coarse[i] = root_of_unity(i << shift, n, is_inverse);
  for (int64_t i = 0; i < fine_count; i++) {
    fft_complex half = root_of_unity(i, 2 * n, is_inverse);
    fine[i] = (fft_complex){-2 * half.im * half.im, 2 * half.re * half.im};
  }
  return (fft_roots){shift, coarse, fine};
}

// Lanes beyond `used` belong to no line.
static const void *make_lane_twiddles(fft_tables *t, const fft_roots *roots, int64_t first, int64_t count,
                                      int64_t used) {
  int64_t lanes = t->kernels->lanes;
  void *table = new_table(t, count * lanes);
  for (int64_t k = 0; k < count; k++) {
    for (int64_t lane = 0; lane < TD_MIN(lanes, used); lane++) {
      fft_complex root = fft_root(roots, (first + k) * lane);
      put_real(t, table, 2 * k * lanes + lane, root.re - 1);
      put_real(t, table, (2 * k + 1) * lanes + lane, root.im);
    }
  }
  return table;
}

static fft_pass make_pass(fft_tables *t, int radix, int span) {
  void *twiddles = new_table(t, (int64_t)(radix - 1) * span), *roots = new_table(t, radix);
  for (int64_t k = 1; k < span; k++) {
    for (int r = 1; r < radix; r++)
      put(t, twiddles, k * (radix - 1) + r - 1, root_of_unity(k * r, (int64_t)radix * span, false));
  }
  for (int r = 0; radix % 2 && r < radix; r++) put(t, roots, r, root_of_unity(r, radix, false));
  return (fft_pass){radix, span, twiddles, roots};
}

static uint16_t *places_in_order(fft_tables *t, int length) {
  uint16_t *places = allocate(t, length + FFT_MAX_LANES, sizeof *places);
  for (int i = 0; i < length + FFT_MAX_LANES; i++) places[i] = (uint16_t)i;
  return places;
}

static fft_passes make_passes(fft_tables *t, int length) {
  int radices[TD_FFT_MAX_RADICES];
  uint16_t *forward = places_in_order(t, length), *inverse = places_in_order(t, length);
  fft_passes passes = {length, td_fft_radices(length, radices), .places = {forward, inverse}};
  for (int i = 0, span = 1; i < (int)passes.count; span *= radices[i++]) {
    passes.items[i] = make_pass(t, radices[i], span);
    for (int j = span; j--;) {
      for (int r = radices[i]; r--;) forward[j * radices[i] + r] = (uint16_t)(r * span + forward[j]);
    }
  }
  for (int j = 1; j < length; j++) inverse[j] = forward[length - j];
  return passes;
}

static void add_convolution(fft_tables *t, fft_sweep *sweep) {
  int64_t n = sweep->length, padded = sweep->passes.length;
  void *chirp = new_table(t, n), *filter = new_table(t, padded);
  for (int64_t k = 0; k < n; k++) {
    fft_complex root = root_of_unity(k * k, 2 * n, sweep->plan.is_inverse);
    fft_complex scaled = {root.re / (double)padded, -root.im / (double)padded};
    put(t, chirp, k, root);
    put(t, filter, k, scaled);
    put(t, filter, (padded - k) % padded, scaled);
  }
  // The narrowest vectors need the least room, and only one lane counts.
  const fft_kernels *narrow = t->is_double ? &fft_kernels_f64_16 : &fft_kernels_f32_16;
  narrow->transform_table(&sweep->passes, filter, new_table(t, padded * narrow->lanes));
  sweep->chirp = chirp;
  sweep->filter = filter;
  sweep->places = places_in_order(t, sweep->length);
}

static void prepare_block(fft_tables *t, fft_sweep *sweep) {
  const td_fft_sweep *plan = &sweep->plan;
  sweep->length = (int)td_fft_block_length(plan);
  sweep->passes = make_passes(t, plan->padded ? (int)plan->padded : sweep->length);
  sweep->places = sweep->passes.places[plan->is_inverse];
  sweep->pairs_groups = !plan->padded && plan->to.strides[2] == 2 && plan->to.step % (t->is_double ? 256 : 512) == 0;
  if (plan->padded) add_convolution(t, sweep);
  if (sweep->length < plan->length) {
    void *twiddles = new_table(t, sweep->length / 2 + 1);
    for (int k = 0; k <= sweep->length / 2; k++) put(t, twiddles, k, root_of_unity(k, plan->length, plan->is_inverse));
    sweep->pair_twiddles = twiddles;
  }
  if (!plan->twiddle) return;
  sweep->roots = make_roots(t, plan->length * plan->lines[plan->twiddled], plan->is_inverse);
  sweep->lane_twiddles =
      make_lane_twiddles(t, &sweep->roots, 0, plan->length, plan->twiddled == 2 ? plan->lines[2] : 0);
}

fft_sweep fft_prepare_sweep(fft_tables *tables, const td_fft_sweep *plan) {
  fft_sweep sweep = {*plan};
  if (td_fft_is_by_groups(plan)) prepare_block(tables, &sweep);
  if (plan->action == TD_FFT_CHIRP) sweep.roots = make_roots(tables, 2 * plan->length, plan->is_inverse);
  if (plan->action == TD_FFT_UNTANGLE) {
    sweep.roots = make_roots(tables, plan->length, plan->is_inverse);
    sweep.lane_twiddles = make_lane_twiddles(tables, &sweep.roots, 1, 1, plan->length);
  }
  return sweep;
}
