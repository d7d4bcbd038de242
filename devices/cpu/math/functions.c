// Each function has a path in vectors for usual arguments, and leaves the rare ones to a slow function by the lane. A
// lane's result never depends on the others. An f32 is computed in doubles, and an f64 in pairs of them.
// This file is compiled for each width of vectors.
#include "devices/cpu/math/functions.h"

#include <math.h>

#include "core/base/digamma.h"
#include "devices/cpu/math/pairs.h"

enum { EVERY_LANE = (1 << LANES) - 1 };

typedef double slow_function(double x, double y);

static __attribute__((noinline)) doubles mend(doubles results, unsigned usual, slow_function *slow, doubles x,
                                              doubles y) {
  for (int i = 0; i < LANES; i++) {
    if (!(usual >> i & 1)) results[i] = slow(x[i], y[i]);
  }
  return results;
}

INLINE doubles mended(doubles results, lanes usual, slow_function *slow, doubles x, doubles y) {
  return __builtin_expect(bits_of(usual) == EVERY_LANE, 1) ? results : mend(results, bits_of(usual), slow, x, y);
}

// Where no product below leaves the range. Others become 1, so that they cause no slow arithmetic.
INLINE lanes is_moderate(doubles x) {
  return above(magnitude(x), 0x1p-500) & below(x, 0x1p500) & above(x, -0x1p51);
}

// ---- lgamma ----

static double slow_lgamma(double x, double unused) {
  (void)unused;
  int sign = 0;
  return (double)lgammal_r(x, &sign);
}

// Stirling's series, for an x over 6.5.
INLINE pair large_lgamma(bool is_precise, doubles x, pair log, doubles inverse) {
  const coefficient offset = {0x1.acfe390c97d69p-2, 0x1.3494bc9001442p-56};  // (log(2 pi) - 1) / 2
  doubles series = POLYNOMIAL(is_precise, large_lgamma, 0, exactly(inverse * inverse)).high * inverse;
  pair product = multiply(is_precise, add_smaller(is_precise, log, exactly(splat(-1))),
                          add_smaller(is_precise, exactly(x), exactly(splat(-0.5))));
  return add_smaller(is_precise, product, add_smaller(is_precise, constant(offset), exactly(series)));
}

// The recurrence moves x to within 1/2 of 2.
INLINE pair precise_lgamma(doubles x) {
  lanes is_large = above(x, 6.5), is_small = below(x, 1.5);
  doubles one = splat(1), moderate = choose(is_large, one, x), whole = nearest_whole(moderate), t = moderate - whole;
  pair factors = choose_pair(above(x, 0.5), exactly(choose(is_small | is_large, x, one)),
                             scale(true, add_smaller(true, exactly(one), exactly(x)), x));
  UNROLLED for (int i = 1; i <= 4; i++) factors = scale(true, factors, choose(above(whole, i + 1), x - i, one));
  pair log = logarithm(true, factors), near = scale(true, polynomial(TERMS(lgamma_f64), 3, exactly(t)), t);
  near = add(true, near, choose_pair(is_small, negate(log), log));
  return choose_pair(is_large, large_lgamma(true, x, log, 1 / x), near);
}

// A quotient of polynomials spans the recurrence's whole range, so the logarithm need not wait for any product.
INLINE pair positive_lgamma(bool is_precise, doubles x) {
  if (is_precise) return precise_lgamma(x);
  lanes is_large = above(x, 6.5), is_small = below(x, 1);
  pair y = exactly(choose(is_small, x + 1, x)), log = logarithm(false, exactly(x));
  doubles numerator = polynomial(TERMS(lgamma_numerator), 0, y).high * ((x - 1) * choose(is_small, x, x - 2));
  doubles quotient =
      choose(is_large, splat(1), numerator) / choose(is_large, x, polynomial(TERMS(lgamma_denominator), 0, y).high);
  return choose_pair(is_large, large_lgamma(false, x, log, quotient),
                     exactly(choose(is_small, quotient - log.high, quotient)));
}

// lgamma(-x) = -log|x sin(pi x) / pi| - lgamma(x), which cancels near the roots.
INLINE pair reflect_lgamma(bool is_precise, doubles x, pair at_x) {
  doubles d = magnitude(x - nearest_whole(x));
  pair sine = scale(is_precise, POLYNOMIAL(is_precise, sinc, 3, scale(is_precise, exactly(d), d)), d);
  return negate(add(is_precise, logarithm(is_precise, scale(is_precise, sine, x)), at_x));
}

// ---- digamma ----

static double slow_digamma(double x, double unused) {
  (void)unused;
  return (double)td_digamma(x);
}

// The asymptotic series for a large x. The recurrence moves any other between 1 and 2.
INLINE pair positive_digamma(bool is_precise, doubles x) {
  pair inverse = divide(is_precise, exactly(splat(1)), exactly(x));
  lanes is_large = above(x, 7), is_small = below(x, 1);
  doubles one = splat(1), moderate = choose(is_large, one, x), whole = nearest_whole(moderate - 0.5);
  whole = choose(is_small, splat(0), choose(below(whole, 1), one, whole));
  doubles fraction = moderate - whole;
  pair numerator = exactly(splat(0)), denominator = exactly(one);
  UNROLLED for (int i = 1; i <= 5; i++) {
    lanes is_passed = above(whole, i);
    pair more = add(is_precise, scale(is_precise, numerator, x - i), denominator);
    numerator = choose_pair(is_passed, i > 1 ? more : denominator, numerator);
    denominator = choose_pair(is_passed, i > 1 ? scale(is_precise, denominator, x - i) : exactly(x - i), denominator);
  }
  pair t = add(is_precise, exactly(fraction), exactly(splat(-0.5)));
  pair distance = add(is_precise, exactly(fraction), exactly(splat(1 - digamma_root.high)));
  distance = add(is_precise, distance, exactly(splat(-digamma_root.low)));
  pair near = multiply(is_precise, POLYNOMIAL(is_precise, digamma, 6, t), distance);
  near = add(is_precise, near, choose_pair(is_small, negate(inverse), divide(is_precise, numerator, denominator)));
  doubles square = inverse.high * inverse.high;
  doubles series = POLYNOMIAL(is_precise, large_digamma, 0, exactly(square)).high * square;
  pair tail = add_smaller(is_precise, (pair){inverse.high / 2, inverse.low / 2}, exactly(series));
  return choose_pair(is_large, add_smaller(is_precise, logarithm(is_precise, exactly(x)), negate(tail)), near);
}

// digamma(-x) = digamma(x) + 1 / x + pi cot(pi x), which cancels near the roots.
INLINE pair reflect_digamma(bool is_precise, doubles x, pair at_x) {
  doubles d = x - nearest_whole(x);
  pair one = exactly(splat(1)), square = scale(is_precise, exactly(d), d);
  pair rest = scale(is_precise, POLYNOMIAL(is_precise, cotangent, 5, square), d);
  pair cotangent = add_smaller(is_precise, divide(is_precise, one, exactly(d)), rest);
  return add(is_precise, add(is_precise, at_x, divide(is_precise, one, exactly(x))), cotangent);
}

// ---- Both ----

// Does one vector precisely, or two side by side. `usual` gets the lanes whose results are right. A reflection that
// leaves less than `least` has lost too many digits.
INLINE void gamma_function(bool is_lgamma, bool is_precise, double least, const doubles *given, doubles *results,
                           lanes *usual) {
  int count = is_precise ? 1 : 2;
  doubles x[2];
  pair at_x[2];
  UNROLLED for (int i = 0; i < count; i++) {
    usual[i] = is_moderate(given[i]);
    x[i] = choose(usual[i], magnitude(given[i]), splat(1));
    at_x[i] = is_lgamma ? positive_lgamma(is_precise, x[i]) : positive_digamma(is_precise, x[i]);
    results[i] = rounded(is_precise, at_x[i]) + 0;
  }
  if (!bits_of(below(given[0], 0) | below(given[count - 1], 0))) return;
  UNROLLED for (int i = 0; i < count; i++) {
    lanes is_negative = below(given[i], 0), is_between_poles = above(magnitude(x[i] - nearest_whole(x[i])), 0);
    doubles reflected = rounded(
        is_precise, is_lgamma ? reflect_lgamma(is_precise, x[i], at_x[i]) : reflect_digamma(is_precise, x[i], at_x[i]));
    results[i] = choose(is_negative, reflected, results[i]);
    usual[i] &= ~is_negative | (is_between_poles & above(magnitude(reflected), least));
  }
}

INLINE double usual_least(bool is_lgamma) {
  return is_lgamma ? 0x1p-6 : 0x1p-7;
}

static __attribute__((noinline)) doubles precise_gamma(bool is_lgamma, double least, doubles x) {
  doubles results;
  lanes usual;
  if (is_lgamma) {
    gamma_function(true, true, least, &x, &results, &usual);
  } else {
    gamma_function(false, true, least, &x, &results, &usual);
  }
  return mended(results, usual, is_lgamma ? slow_lgamma : slow_digamma, x, x);
}

INLINE floats gamma_of_floats(bool is_lgamma, floats x) {
  doubles halves[] = {low_half(x), high_half(x)}, results[2];
  lanes usual[2];
  gamma_function(is_lgamma, false, usual_least(is_lgamma), halves, results, usual);
  UNROLLED for (int i = 0; i < 2; i++) {
    if (__builtin_expect(bits_of(usual[i]) != EVERY_LANE, 0))
      results[i] = choose(usual[i], results[i], precise_gamma(is_lgamma, 0x1p-28, halves[i]));
  }
  return join_halves(results[0], results[1]);
}

// ---- fmod ----

// glibc before 2.38 takes one bit of the quotient at a time, which would make a tile last tens of milliseconds.
static double slow_remainder(double x, double y) {
  enum { DIGITS = 53, STEP_BITS = 64 };
  if (!isfinite(x) || !isfinite(y) || y == 0 || fabs(x) < fabs(y)) return fmod(x, y);
  int high = 0, low = 0;
  uint64_t divisor = (uint64_t)(frexp(fabs(y), &low) * 0x1p53);
  uint64_t rest = (uint64_t)(frexp(fabs(x), &high) * 0x1p53) % divisor;
  for (int left = high - low; left > 0; left -= STEP_BITS)
    rest = (uint64_t)(((__uint128_t)rest << (left < STEP_BITS ? left : STEP_BITS)) % divisor);
  return copysign(ldexp((double)rest, low - DIGITS), x);
}

// The rounded quotient is right or 1 too large, and either leaves a remainder that a double holds.
INLINE doubles remainder_of(doubles x, doubles y) {
  doubles dividend = magnitude(x), divisor = magnitude(y), quotient = dividend / divisor;
  lanes usual = below(quotient, 0x1p51) & above(divisor, 0x1p-900) & below(divisor, 0x1p900);
  doubles whole = nearest_whole(quotient);
  doubles rest = -product_less(choose(below(quotient, 0.75), splat(0), whole), divisor, dividend);
  rest = magnitude(choose(below(rest, 0), rest + divisor, rest));
  return mended((doubles)((mask)rest | ((mask)x & INT64_MIN)), usual, slow_remainder, x, y);
}

// ---- What kernels call ----

static doubles lgamma_doubles(doubles x) {
  return precise_gamma(true, usual_least(true), x);
}

static floats lgamma_floats(floats x) {
  return gamma_of_floats(true, x);
}

static doubles digamma_doubles(doubles x) {
  return precise_gamma(false, usual_least(false), x);
}

static floats digamma_floats(floats x) {
  return gamma_of_floats(false, x);
}

static doubles fmod_doubles(doubles x, doubles y) {
  return remainder_of(x, y);
}

static floats fmod_floats(floats x, floats y) {
  return join_halves(remainder_of(low_half(x), low_half(y)), remainder_of(high_half(x), high_half(y)));
}

#define SPELL(name) SPELL_NOW(name)
#define SPELL_NOW(name) #name
#define BOTH(name)                                                  \
  {SPELL(WITH_WIDTH(td_##name)), (void (*)(void))name##_doubles}, { \
    SPELL(WITH_WIDTH(td_##name##f)), (void (*)(void))name##_floats  \
  }
const td_routine WITH_WIDTH(td_math_functions)[] = {BOTH(lgamma), BOTH(digamma), BOTH(fmod)};
