// Complex numbers in vectors.
#pragma once

#include "devices/cpu/simd/vectors.h"

// A complex number in each lane.
typedef struct point {
  vector re, im;
} point;

#define EVERY_OTHER(first, i) ((first) + 2 * (i))
#define BY_TURNS(first, i) ((first) + (i) / 2 + (i) % 2 * LANES)
#define BACKWARDS(last, i) ((last) - (i))

// Two vectors of complex numbers as memory has them, to a point, and back.
INLINE point unzip(vector low, vector high) {
  return (point){__builtin_shufflevector(low, high, EACH_LANE(EVERY_OTHER, 0)),
                 __builtin_shufflevector(low, high, EACH_LANE(EVERY_OTHER, 1))};
}

INLINE void zip(point z, vector *pair) {
  pair[0] = __builtin_shufflevector(z.re, z.im, EACH_LANE(BY_TURNS, 0));
  pair[1] = __builtin_shufflevector(z.re, z.im, EACH_LANE(BY_TURNS, LANES / 2));
}

INLINE point reverse(point z) {
  return (point){__builtin_shufflevector(z.re, z.re, EACH_LANE(BACKWARDS, LANES - 1)),
                 __builtin_shufflevector(z.im, z.im, EACH_LANE(BACKWARDS, LANES - 1))};
}

INLINE point load_point(const real *from) {
  return unzip(load(from), load(from + LANES));
}

INLINE void store_point(real *to, point z) {
  vector pair[2];
  zip(z, pair);
  store(to, pair[0]);
  store(to + LANES, pair[1]);
}

// One number of a table, in all lanes.
INLINE point splat_entry(const real *table, int64_t index) {
  return (point){splat(table[2 * index]), splat(table[2 * index + 1])};
}

INLINE point add(point a, point b) {
  return (point){a.re + b.re, a.im + b.im};
}

INLINE point subtract(point a, point b) {
  return (point){a.re - b.re, a.im - b.im};
}

INLINE point multiply(point a, point b) {
  return (point){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

INLINE point scale(point z, real factor) {
  return (point){z.re * factor, z.im * factor};
}

INLINE point conjugate(point z) {
  return (point){z.re, -z.im};
}

INLINE point over_i(point z) {
  return (point){z.im, -z.re};
}
