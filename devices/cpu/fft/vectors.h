// Vectors of FFT_VECTOR_BYTES, of real numbers with FFT_BITS. The build sets both.
#pragma once

#include <stdint.h>
#include <string.h>

#if FFT_VECTOR_BYTES > 16
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define LANES (FFT_VECTOR_BYTES * 8 / FFT_BITS)

#if FFT_BITS == 64
typedef double real;
typedef int64_t word;
#define OF_REALS(name) name##_pd
#else
typedef float real;
typedef int32_t word;
#define OF_REALS(name) name##_ps
#endif

typedef real vector __attribute__((vector_size(FFT_VECTOR_BYTES)));
typedef word words __attribute__((vector_size(FFT_VECTOR_BYTES)));

// A complex number in each lane.
typedef struct point {
  vector re, im;
} point;

#define LANES_2(f, a, i) f(a, i), f(a, (i) + 1)
#define LANES_4(f, a, i) LANES_2(f, a, i), LANES_2(f, a, (i) + 2)
#define LANES_8(f, a, i) LANES_4(f, a, i), LANES_4(f, a, (i) + 4)
#if LANES == 16
#define EACH_LANE(f, a) LANES_8(f, a, 0), LANES_8(f, a, 8)
#elif LANES == 8
#define EACH_LANE(f, a) LANES_8(f, a, 0)
#elif LANES == 4
#define EACH_LANE(f, a) LANES_4(f, a, 0)
#else
#define EACH_LANE(f, a) LANES_2(f, a, 0)
#endif

#define SAME(value, i) (value)
#define BIT(first, i) ((first) << (i))
#define EVERY_OTHER(first, i) ((first) + 2 * (i))
#define BY_TURNS(first, i) ((first) + (i) / 2 + (i) % 2 * LANES)
#define BACKWARDS(last, i) ((last) - (i))

INLINE vector splat(real value) {
  return (vector){EACH_LANE(SAME, value)};
}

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

// Swaps the blocks of `size` lanes that lie off the diagonal.
#define KEEP_FIRST(size, i) ((i) & (size) ? (i) - (size) + LANES : (i))
#define KEEP_SECOND(size, i) ((i) & (size) ? (i) + LANES : (i) + (size))
#define SWAP_BLOCKS(rows, size)                                                       \
  UNROLLED for (int i = 0; i < LANES; i++) {                                          \
    if (i & (size)) continue;                                                         \
    vector a = (rows)[i], b = (rows)[i + (size)];                                     \
    (rows)[i] = __builtin_shufflevector(a, b, EACH_LANE(KEEP_FIRST, size));           \
    (rows)[i + (size)] = __builtin_shufflevector(a, b, EACH_LANE(KEEP_SECOND, size)); \
  }

INLINE void transpose(vector *rows){SWAP_BLOCKS(rows, 1)
#if LANES > 2
                                        SWAP_BLOCKS(rows, 2)
#endif
#if LANES > 4
                                            SWAP_BLOCKS(rows, 4)
#endif
#if LANES > 8
                                                SWAP_BLOCKS(rows, 8)
#endif
}

INLINE vector load(const real *from) {
  vector v;
  memcpy(&v, from, sizeof v);
  return v;
}

INLINE void store(real *to, vector v) {
  memcpy(to, &v, sizeof v);
}

// These two touch only the lanes whose bit is set. The others keep those of `v`.
INLINE vector load_lanes(const real *from, uint32_t bits, vector v) {
#if FFT_VECTOR_BYTES == 64
  return OF_REALS(_mm512_mask_loadu)(v, bits, from);
#elif FFT_VECTOR_BYTES == 32
  words mask = ((words){EACH_LANE(BIT, 1)} & (word)bits) != 0;
  return (vector)((words)OF_REALS(_mm256_maskload)(from, (__m256i)mask) | ((words)v & ~mask));
#else
  for (int i = 0; i < LANES; i++) v[i] = bits >> i & 1 ? from[i] : v[i];
  return v;
#endif
}

INLINE void store_lanes(real *to, uint32_t bits, vector v) {
#if FFT_VECTOR_BYTES == 64
  OF_REALS(_mm512_mask_storeu)(to, bits, v);
#elif FFT_VECTOR_BYTES == 32
  OF_REALS(_mm256_maskstore)(to, (__m256i)(((words){EACH_LANE(BIT, 1)} & (word)bits) != 0), v);
#else
  for (int i = 0; i < LANES; i++) {
    if (bits >> i & 1) to[i] = v[i];
  }
#endif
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
