// Vectors of MATH_VECTOR_BYTES, which the build sets, and sums of two doubles in their lanes.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#define WITH_WIDTH(name) PASTE(name, MATH_VECTOR_BYTES)
#define PASTE(name, bytes) PASTE_NOW(name, bytes)
#define PASTE_NOW(name, bytes) name##_##bytes

enum { LANES = MATH_VECTOR_BYTES / sizeof(double) };

typedef double doubles __attribute__((vector_size(MATH_VECTOR_BYTES)));
typedef int64_t mask __attribute__((vector_size(MATH_VECTOR_BYTES)));  // What a comparison gives.
typedef uint64_t words __attribute__((vector_size(MATH_VECTOR_BYTES)));
typedef float floats __attribute__((vector_size(MATH_VECTOR_BYTES)));
typedef float few_floats __attribute__((vector_size(MATH_VECTOR_BYTES / 2)));

#if MATH_VECTOR_BYTES == 64
#define LOW_LANES 0, 1, 2, 3, 4, 5, 6, 7
#define HIGH_LANES 8, 9, 10, 11, 12, 13, 14, 15
#elif MATH_VECTOR_BYTES == 32
#define LOW_LANES 0, 1, 2, 3
#define HIGH_LANES 4, 5, 6, 7
#else
#define LOW_LANES 0, 1
#define HIGH_LANES 2, 3
#endif

INLINE doubles widen(few_floats x) {
#if MATH_VECTOR_BYTES == 64
  return _mm512_cvtps_pd(x);
#elif MATH_VECTOR_BYTES == 32
  return _mm256_cvtps_pd(x);
#else
  return __builtin_convertvector(x, doubles);
#endif
}

INLINE doubles low_half(floats x) {
  return widen(__builtin_shufflevector(x, x, LOW_LANES));
}

INLINE doubles high_half(floats x) {
  return widen(__builtin_shufflevector(x, x, HIGH_LANES));
}

INLINE floats join_halves(doubles low, doubles high) {
  return __builtin_shufflevector(__builtin_convertvector(low, few_floats), __builtin_convertvector(high, few_floats),
                                 LOW_LANES, HIGH_LANES);
}

INLINE doubles splat(double value) {
  return value - (doubles){0};
}

// A comparison's outcome, as the CPU holds it.
#if MATH_VECTOR_BYTES == 64
typedef __mmask8 lanes;
#define COMPARE(a, operator, predicate, b) _mm512_cmp_pd_mask(a, b, predicate)
#else
typedef mask lanes;
#define COMPARE(a, operator, predicate, b) ((mask)((a) operator(b)))
#endif

INLINE lanes below(doubles a, double b) {
  return COMPARE(a, <, _CMP_LT_OQ, splat(b));
}

INLINE lanes above(doubles a, double b) {
  return COMPARE(a, >, _CMP_GT_OQ, splat(b));
}

INLINE doubles choose(lanes condition, doubles a, doubles b) {
#if MATH_VECTOR_BYTES == 64
  return _mm512_mask_blend_pd(condition, b, a);
#else
  return (doubles)((condition & (mask)a) | (~condition & (mask)b));
#endif
}

INLINE unsigned bits_of(lanes condition) {
#if MATH_VECTOR_BYTES == 64
  return condition;
#elif MATH_VECTOR_BYTES == 32
  return (unsigned)_mm256_movemask_pd((doubles)condition);
#else
  return (unsigned)(condition[0] & 1) | (unsigned)(condition[1] & 2);
#endif
}

INLINE doubles magnitude(doubles x) {
  return (doubles)((mask)x & INT64_MAX);
}

// For magnitudes below 2^51.
INLINE doubles nearest_whole(doubles x) {
  return x + 0x1.8p52 - 0x1.8p52;
}

// It may round once or twice.
INLINE doubles multiply_add(doubles a, doubles b, doubles c) {
#if MATH_VECTOR_BYTES == 64
  return _mm512_fmadd_pd(a, b, c);
#elif MATH_VECTOR_BYTES == 32
  return _mm256_fmadd_pd(a, b, c);
#else
  return a * b + c;
#endif
}

// a * b - c without any rounding, where c is within a factor of two of the product and the difference is a double. The
// factors are below 2^995.
INLINE doubles product_less(doubles a, doubles b, doubles c) {
  if (MATH_VECTOR_BYTES > 16) return multiply_add(a, b, -c);
  doubles a_split = a * 0x8000001p0, b_split = b * 0x8000001p0, product = a * b;
  doubles a_high = a_split - (a_split - a), b_high = b_split - (b_split - b), a_low = a - a_high, b_low = b - b_high;
  return product - c + (a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low);
}
