// The transform of a block: as many lines as a vector has lanes, in the cache.
#pragma once

#include <math.h>

#include "devices/cpu/fft/points.h"
#include "devices/cpu/fft/tables.h"

INLINE void butterfly_2(point *a, point *b) {
  point sum = add(*a, *b);
  *b = subtract(*a, *b);
  *a = sum;
}

INLINE void butterfly_4(point a, point b, point c, point d, point *out) {
  butterfly_2(&a, &c);
  butterfly_2(&b, &d);
  out[0] = add(a, b);
  out[1] = add(c, over_i(d));
  out[2] = subtract(a, b);
  out[3] = subtract(c, over_i(d));
}

INLINE point input(const point *x, int64_t span, const real *twiddles, int r) {
  return twiddles && r ? multiply(x[r * span], splat_entry(twiddles, r - 1)) : x[r * span];
}

INLINE void even_butterfly(point *x, int64_t span, const real *twiddles, int radix) {
  point in[8], even[4], odd[4];
  UNROLLED for (int r = 0; r < radix; r++) in[r] = input(x, span, twiddles, r);
  if (radix == 2) {
    x[0] = add(in[0], in[1]);
    x[span] = subtract(in[0], in[1]);
  } else if (radix == 4) {
    butterfly_4(in[0], in[1], in[2], in[3], even);
    UNROLLED for (int r = 0; r < 4; r++) x[r * span] = even[r];
  } else {
    butterfly_4(in[0], in[2], in[4], in[6], even);
    butterfly_4(in[1], in[3], in[5], in[7], odd);
    odd[1] = scale(add(odd[1], over_i(odd[1])), (real)M_SQRT1_2);
    odd[2] = over_i(odd[2]);
    odd[3] = scale(subtract(over_i(odd[3]), odd[3]), (real)M_SQRT1_2);
    UNROLLED for (int r = 0; r < 4; r++) {
      x[r * span] = add(even[r], odd[r]);
      x[(r + 4) * span] = subtract(even[r], odd[r]);
    }
  }
}

// Points r and radix - r meet conjugate roots, so their sum takes the cosines and their difference the sines.
INLINE void odd_butterfly(point *x, int64_t span, const real *twiddles, int radix, const real *roots, point *sums,
                          point *differences) {
  point first = x[0], total = first;
  _Pragma("GCC unroll 3") for (int r = 1; r <= radix / 2; r++) {
    sums[r] = input(x, span, twiddles, r);
    differences[r] = input(x, span, twiddles, radix - r);
    butterfly_2(&sums[r], &differences[r]);
    total = add(total, sums[r]);
  }
  x[0] = total;
  _Pragma("GCC unroll 3") for (int64_t k = 1; k <= radix / 2; k++) {
    point even = add(first, scale(sums[1], roots[2 * k])), odd = scale(differences[1], roots[2 * k + 1]);
    int64_t power = k;
    _Pragma("GCC unroll 2") for (int r = 2; r <= radix / 2; r++) {
      power += power + k < radix ? k : k - radix;
      even = add(even, scale(sums[r], roots[2 * power]));
      odd = add(odd, scale(differences[r], roots[2 * power + 1]));
    }
    x[k * span] = subtract(even, over_i(odd));
    x[(radix - k) * span] = add(even, over_i(odd));
  }
}

// An odd radix has `room` for radix + 1 points.
INLINE void butterflies(const fft_pass *pass, point *x, int64_t length, int radix, point *room) {
  int64_t span = pass->span;
  const real *roots = pass->roots, *twiddles = pass->twiddles;
  if (!twiddles) __builtin_unreachable();
  for (point *end = x + length; x < end; x += radix * span) {
    if (!room) {
      even_butterfly(x, span, NULL, radix);
      for (int64_t k = 1; k < span; k++) even_butterfly(x + k, span, &twiddles[2 * k * (radix - 1)], radix);
    } else {
      odd_butterfly(x, span, NULL, radix, roots, room, room + radix / 2);
      for (int64_t k = 1; k < span; k++)
        odd_butterfly(x + k, span, &twiddles[2 * k * (radix - 1)], radix, roots, room, room + radix / 2);
    }
  }
}

static __attribute__((noinline)) void run_large_radix(const fft_pass *pass, point *x, int64_t length) {
  point room[TD_FFT_MAX_RADIX + 1];
  butterflies(pass, x, length, pass->radix, room);
}

static void run_pass(const fft_pass *pass, point *x, int64_t length) {
  point room[8];
  switch (pass->radix) {
  case 2: butterflies(pass, x, length, 2, NULL); break;
  case 3: butterflies(pass, x, length, 3, room); break;
  case 4: butterflies(pass, x, length, 4, NULL); break;
  case 5: butterflies(pass, x, length, 5, room); break;
  case 7: butterflies(pass, x, length, 7, room); break;
  case 8: butterflies(pass, x, length, 8, NULL); break;
  default: run_large_radix(pass, x, length);
  }
}

// Depth first, so that all but the last passes stay in the first level of the cache.
static void run_passes(const fft_pass *passes, size_t count, point *x, int64_t length) {
  enum { NEAR_BYTES = 24 << 10 };
  size_t done = 0;
  if (count > 1 && length * (int64_t)sizeof *x > NEAR_BYTES) {
    done = count - 1;
    for (int64_t at = 0; at < length; at += passes[done].span) run_passes(passes, done, x + at, passes[done].span);
  }
  for (; done < count; done++) run_pass(&passes[done], x, length);
}

static void run_all_passes(const fft_passes *passes, point *x) {
  run_passes(passes->items, passes->count, x, passes->length);
}

// From the points at `sweep->places` in `x`, to the points in order. Bluestein's convolution also needs `other`.
static void transform_block(const fft_sweep *sweep, point *x, point *other) {
  const fft_passes *passes = &sweep->passes;
  if (sweep->chirp) {
    for (int k = 0; k < passes->length; k++)
      other[passes->places[0][k]] = k < sweep->length ? multiply(x[k], splat_entry(sweep->chirp, k)) : (point){0};
    run_all_passes(passes, other);
    for (int k = 0; k < passes->length; k++)
      x[passes->places[1][k]] = multiply(other[k], splat_entry(sweep->filter, k));
  }
  run_all_passes(passes, x);
  for (int k = 0; sweep->chirp && k < sweep->length; k++) x[k] = multiply(x[k], splat_entry(sweep->chirp, k));
}

// Between points k and n / 2 - k of a real signal's spectrum, and those of the spectrum of its pairs.
INLINE void untangle(point *low, point *high, point root, bool is_inverse) {
  point a = scale(*low, is_inverse ? 1 : 0.5F), b = scale(conjugate(*high), is_inverse ? 1 : 0.5F);
  butterfly_2(&a, &b);
  b = over_i(multiply(b, root));
  *low = is_inverse ? subtract(a, b) : add(a, b);
  *high = conjugate(is_inverse ? add(a, b) : subtract(a, b));
}

// The same for k = 0, where the spectrum is real.
INLINE void untangle_ends(point *low, point *high, bool is_inverse) {
  vector a = low->re, b = is_inverse ? high->re : low->im;
  *high = (point){a - b};
  *low = is_inverse ? (point){a + b, a - b} : (point){a + b};
}
