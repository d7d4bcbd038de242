// Each function has a path in vectors for usual arguments, and leaves the rare ones to a slow function by the lane. A
// lane's result never depends on the others. An f32 is computed in doubles, and an f64 in pairs of them.
// This file is compiled for each width of vectors.
#include "devices/cpu/math/functions.h"

#include <math.h>

#include "core/base/digamma.h"
#include "devices/cpu/math/pairs.h"

enum { EVERY_LANE = (1 << LANES) - 1 };

typedef double slow_function(double x, double y);

static __attribute__((noinline)) doubles mend(doubles results, unsigned usual, slow_function *slow, doubles x, doubles y) {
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

// Stirling's series for a large x. The recurrence moves any other to within 1/2 of 2.
INLINE pair positive_lgamma(bool is_precise, doubles x) {
  const coefficient offset = {0x1.acfe390c97d69p-2, 0x1.3494bc9001442p-56};  // (log(2 pi) - 1) / 2
  lanes is_large = above(x, 6.5), is_small = below(x, 1.5);
  doubles one = splat(1), inverse = 1 / x;
  pair factors = exactly(choose(is_small | is_large, x, one));
  factors = choose_pair(~above(x, 0.5), multiply(is_precise, add_smaller(is_precise, exactly(one), exactly(x)), exactly(x)),
                        factors);
  doubles moderate = choose(is_large, one, x), t = moderate - nearest_whole(moderate);
  UNROLLED for (int i = 1; i <= 4; i++)
    factors = scale(is_precise, factors, choose(above(moderate - t, i + 1.5), x - i, one));
  pair log = logarithm(is_precise, factors);
  pair near = scale(is_precise, POLYNOMIAL(is_precise, lgamma, 3, exactly(t)), t);
  near = add(is_precise, near, choose_pair(is_small, negate(log), log));
  doubles series = POLYNOMIAL(is_precise, large_lgamma, 0, exactly(inverse * inverse)).high * inverse;
  pair far = multiply(is_precise, add_smaller(is_precise, log, exactly(-one)),
                      add_smaller(is_precise, exactly(x), exactly(splat(-0.5))));
  far = add_smaller(is_precise, far, add_smaller(is_precise, constant(offset), exactly(series)));
  return choose_pair(is_large, far, near);
}

// lgamma(x) = -log|x sin(pi x) / pi| - lgamma(-x), which cancels near the roots.
INLINE doubles log_gamma(bool is_precise, doubles given) {
  lanes usual = is_moderate(given), is_negative = below(given, 0);
  doubles x = choose(usual, magnitude(given), splat(1));
  pair result = positive_lgamma(is_precise, x);
  if (bits_of(is_negative)) {
    doubles d = magnitude(x - nearest_whole(x));
    pair sine = scale(is_precise, POLYNOMIAL(is_precise, sinc, 3, scale(is_precise, exactly(d), d)), d);
    pair reflected = negate(add(is_precise, logarithm(is_precise, scale(is_precise, sine, x)), result));
    result = choose_pair(is_negative, reflected, result);
    usual &= ~is_negative | (above(d, 0) & above(magnitude(result.high), 0x1p-6));
  }
  return mended(rounded(is_precise, result) + 0, usual, slow_lgamma, given, given);
}

// ---- digamma ----

static double slow_digamma(double x, double unused) {
  (void)unused;
  return (double)td_digamma(x);
}

// The asymptotic series for a large x. The recurrence moves any other between 1 and 2.
INLINE pair positive_digamma(bool is_precise, doubles x, pair inverse) {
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
INLINE doubles digamma_of(bool is_precise, doubles given) {
  lanes usual = is_moderate(given), is_negative = below(given, 0);
  doubles x = choose(usual, magnitude(given), splat(1));
  pair one = exactly(splat(1)), inverse = divide(is_precise, one, exactly(x));
  pair result = positive_digamma(is_precise, x, inverse);
  if (bits_of(is_negative)) {
    doubles d = x - nearest_whole(x);
    pair rest = scale(is_precise, POLYNOMIAL(is_precise, cotangent, 5, scale(is_precise, exactly(d), d)), d);
    pair cotangent = add_smaller(is_precise, divide(is_precise, one, exactly(d)), rest);
    result = choose_pair(is_negative, add(is_precise, add(is_precise, result, inverse), cotangent), result);
    usual &= ~is_negative | (above(magnitude(d), 0) & above(magnitude(result.high), 0x1p-7));
  }
  return mended(rounded(is_precise, result), usual, slow_digamma, given, given);
}

// ---- fmod ----

// The rounded quotient is right or 1 too large, and either leaves a remainder that a double holds.
INLINE doubles remainder_of(doubles x, doubles y) {
  doubles dividend = magnitude(x), divisor = magnitude(y), quotient = dividend / divisor;
  lanes usual = below(quotient, 0x1p51) & above(divisor, 0x1p-900) & below(divisor, 0x1p900);
  doubles whole = nearest_whole(quotient);
  doubles rest = -product_less(choose(below(quotient, 0.75), splat(0), whole), divisor, dividend);
  rest = magnitude(choose(below(rest, 0), rest + divisor, rest));
  return mended((doubles)((mask)rest | ((mask)x & INT64_MIN)), usual, fmod, x, y);
}

// ---- What kernels call ----

static doubles lgamma_doubles(doubles x) {
  return log_gamma(true, x);
}

static floats lgamma_floats(floats x) {
  return join_halves(log_gamma(false, low_half(x)), log_gamma(false, high_half(x)));
}

static doubles digamma_doubles(doubles x) {
  return digamma_of(true, x);
}

static floats digamma_floats(floats x) {
  return join_halves(digamma_of(false, low_half(x)), digamma_of(false, high_half(x)));
}

static doubles fmod_doubles(doubles x, doubles y) {
  return remainder_of(x, y);
}

static floats fmod_floats(floats x, floats y) {
  return join_halves(remainder_of(low_half(x), low_half(y)), remainder_of(high_half(x), high_half(y)));
}

#define SPELL(name) SPELL_NOW(name)
#define SPELL_NOW(name) #name
#define BOTH(name) \
  {SPELL(WITH_WIDTH(td_##name)), (void (*)(void))name##_doubles}, {SPELL(WITH_WIDTH(td_##name##f)), (void (*)(void))name##_floats}
const td_routine WITH_WIDTH(td_math_functions)[] = {BOTH(lgamma), BOTH(digamma), BOTH(fmod)};
