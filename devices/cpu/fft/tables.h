// A sweep with the tables that its kernel reads. A table without a type is of complex numbers in the arrays' precision.
#pragma once

#include "core/plan/fft.h"

// The most lanes of a vector. A block and its `places` have this many spare points, so that whole vectors can be moved.
enum { FFT_MAX_LANES = TD_FFT_GROUP_BYTES / sizeof(float) };

typedef struct fft_complex {
  double re, im;
} fft_complex;

// The powers of a root of unity, from two tables of about the square root of their number.
typedef struct fft_roots {
  int shift;
  const fft_complex *coarse, *fine;  // The fine ones lack their 1, and so keep more digits.
} fft_roots;

static inline fft_complex fft_root(const fft_roots *roots, int64_t power) {
  fft_complex c = roots->coarse[power >> roots->shift], f = roots->fine[power & ((INT64_C(1) << roots->shift) - 1)];
  return (fft_complex){c.re + (c.re * f.re - c.im * f.im), c.im + (c.re * f.im + c.im * f.re)};
}

// Joins `radix` transforms of `span` points each, in place.
typedef struct fft_pass {
  int radix, span;
  const void *twiddles;  // radix - 1 for each point of the span.
  const void *roots;     // Of an odd radix.
} fft_pass;

// A forward transform by decimation in time. Its input is in digit-reversed order.
typedef struct fft_passes {
  int length;
  size_t count;
  fft_pass items[TD_FFT_MAX_RADICES];
  // Where each point of the input goes, for a forward transform and for an inverse, which is one of the reversed input.
  const uint16_t *places[2];
} fft_passes;

typedef struct fft_sweep {
  td_fft_sweep plan;
  int length;  // Of a block, in complex numbers.
  const uint16_t *places;
  fft_passes passes;           // Of that length, or of the padded one.
  const void *chirp, *filter;  // If it is padded.
  const void *pair_twiddles;   // Of a real signal that is transformed in pairs.
  // Columns whose points are a large power of two apart fall in few sets of the cache. Stores to them go twice as fast
  // if they cover two groups.
  bool pairs_groups;
  fft_roots roots;
  // For each point k, the real and then the imaginary parts of root(k * lane) - 1. An untangling has only k = 1.
  const void *lane_twiddles;
} fft_sweep;

// The code for one precision and one width of vectors.
typedef struct fft_kernels {
  int lanes;
  // Does some of the groups or pieces of so many entries.
  void (*run)(const fft_sweep *sweep, void *const *arrays, int64_t entries, int64_t first, int64_t end, void *scratch);
  // Transforms a table in place. `block` has room for its points.
  void (*transform_table)(const fft_passes *passes, void *table, void *block);
} fft_kernels;

extern const fft_kernels fft_kernels_f32_16, fft_kernels_f64_16, fft_kernels_f32_32, fft_kernels_f64_32,
    fft_kernels_f32_64, fft_kernels_f64_64;

typedef struct fft_tables {
  td_arena *arena;
  bool is_double;
  const fft_kernels *kernels;
} fft_tables;

fft_sweep fft_prepare_sweep(fft_tables *tables, const td_fft_sweep *plan);
