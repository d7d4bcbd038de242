// Numbers with more digits than a double: the sum of two. Without `is_precise`, only the first is used.
#pragma once

#include "core/base/polynomials.h"
#include "devices/cpu/math/vectors.h"

typedef struct pair {
  doubles high, low;
} pair;

INLINE pair exactly(doubles x) {
  return (pair){x, splat(-0.0)};
}

INLINE pair constant(coefficient c) {
  return (pair){splat(c.high), splat(c.low)};
}

INLINE doubles rounded(bool is_precise, pair x) {
  return is_precise ? x.high + x.low : x.high;
}

INLINE pair choose_pair(lanes condition, pair a, pair b) {
  return (pair){choose(condition, a.high, b.high), choose(condition, a.low, b.low)};
}

INLINE pair negate(pair x) {
  return (pair){-x.high, -x.low};
}

// The first is 0, or no smaller than the second.
INLINE pair add_smaller(bool is_precise, pair a, pair b) {
  doubles sum = a.high + b.high;
  return is_precise ? (pair){sum, a.high - sum + b.high + (a.low + b.low)} : exactly(sum);
}

INLINE pair add(bool is_precise, pair a, pair b) {
  doubles sum = a.high + b.high, part = sum - a.high;
  return is_precise ? (pair){sum, a.high - (sum - part) + (b.high - part) + (a.low + b.low)} : exactly(sum);
}

INLINE pair scale(bool is_precise, pair a, doubles b) {
  doubles product = a.high * b;
  return is_precise ? (pair){product, multiply_add(a.low, b, product_less(a.high, b, product))} : exactly(product);
}

INLINE pair multiply(bool is_precise, pair a, pair b) {
  pair product = scale(is_precise, a, b.high);
  return is_precise ? (pair){product.high, multiply_add(a.high, b.low, product.low)} : product;
}

INLINE pair divide(bool is_precise, pair a, pair b) {
  if (!is_precise) return exactly(a.high / b.high);
  doubles reciprocal = 1 / b.high, quotient = a.high * reciprocal;
  doubles rest = multiply_add(-quotient, b.low, a.low - product_less(quotient, b.high, a.high));
  return (pair){quotient, rest * reciprocal};
}

// The first `precise_count` terms are summed as pairs. Each of those is larger than the rest of the sum.
INLINE pair polynomial(const coefficient *terms, int count, int precise_count, pair x) {
  // Even and odd powers make two chains, which the CPU can overlap.
  doubles square = x.high * x.high, sums[2] = {splat(terms[count - 1].high), splat(terms[count - 2].high)};
  UNROLLED for (int i = 2; i < count - precise_count; i++) sums[i % 2] =
      multiply_add(sums[i % 2], square, splat(terms[count - 1 - i].high));
  int odd = (count - precise_count) % 2;
  pair sum = exactly(multiply_add(sums[odd], x.high, sums[!odd]));
  UNROLLED for (int i = precise_count - 1; i >= 0; i--) sum =
      add_smaller(true, constant(terms[i]), multiply(true, sum, x));
  return sum;
}

#define TERMS(array) array, (int)(sizeof(array) / sizeof((array)[0]))
#define POLYNOMIAL(is_precise, name, precise_count, x) \
  ((is_precise) ? polynomial(TERMS(name##_f64), precise_count, x) : polynomial(TERMS(name##_f32), 0, x))

// Of a normal, positive number. It is 2^n m with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
INLINE pair logarithm(bool is_precise, pair x) {
  const uint64_t root_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000, rounder = 0x4330000000000000;
  words biased = ((words)x.high + (one - root_half)) >> 52;
  doubles n = (doubles)(biased | rounder) - (0x1p52 + 1023), m = (doubles)((words)x.high + one - (biased << 52));
  doubles low = x.low * (doubles)(2 * one - (biased << 52));
  pair sum = add(is_precise, exactly(splat(1)), (pair){m, low});
  pair s = divide(is_precise, add_smaller(is_precise, exactly(m - 1), exactly(is_precise ? low : splat(-0.0))), sum);
  pair rest = multiply(is_precise, POLYNOMIAL(is_precise, log, 2, multiply(is_precise, s, s)), s);
  if (!is_precise) return exactly(multiply_add(n, splat(0x1.62e42fefa39efp-1), rest.high));
  return add_smaller(true, (pair){n * 0x1.62e42fefa38p-1, n * 0x1.ef35793c7673p-45}, rest);
}
