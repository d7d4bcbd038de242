// The elementwise ops on complex numbers. Beyond + - *, c64 is computed in f64, which settles range and cancellation.
#include <math.h>

#include "compiler/lower/element.h"

typedef struct pair {
  kir_node *re, *im;
} pair;

#define CALL(opcode, x) kir_unary(TD_OP_##opcode, x)

static kir_node *times(kir_node *x, double factor) {
  return kir_mul(x, kir_like(x, factor));
}

static kir_node *plus(kir_node *x, double term) {
  return kir_add(x, kir_like(x, term));
}

static kir_node *is_zero(kir_node *x) {
  return kir_is(x, TD_DIR_EQ, 0);
}

static kir_node *is_infinite(kir_node *x) {
  return kir_is(kir_abs(x), TD_DIR_EQ, INFINITY);
}

static kir_node *is_finite(kir_node *x) {
  return kir_is(kir_abs(x), TD_DIR_LT, INFINITY);
}

static kir_node *signed_zero(kir_node *sign) {
  return kir_copy_sign(kir_like(sign, 0), sign);
}

static kir_node *has_infinity(pair z) {
  return kir_or(is_infinite(z.re), is_infinite(z.im));
}

static kir_node *is_origin(pair z) {
  return kir_and(is_zero(z.re), is_zero(z.im));
}

static pair choose(kir_node *condition, pair a, pair b) {
  return (pair){kir_select(condition, a.re, b.re), kir_select(condition, a.im, b.im)};
}

static pair real_number(pair like, double value) {
  return (pair){kir_like(like.re, value), kir_like(like.re, 0)};
}

static pair add(pair a, pair b) {
  return (pair){kir_add(a.re, b.re), kir_add(a.im, b.im)};
}

static pair negate(pair z) {
  return (pair){kir_negate(z.re), kir_negate(z.im)};
}

static pair scale(pair z, kir_node *factor) {
  return (pair){kir_mul(z.re, factor), kir_mul(z.im, factor)};
}

static pair multiply(pair a, pair b) {
  return (pair){kir_sub(kir_mul(a.re, b.re), kir_mul(a.im, b.im)), kir_add(kir_mul(a.re, b.im), kir_mul(a.im, b.re))};
}

static pair times_i(pair z) {
  return (pair){kir_negate(z.im), z.re};
}

static pair over_i(pair z) {
  return (pair){z.im, kir_negate(z.re)};
}

// x * y, but a zero y stays zero beside an infinite x.
static kir_node *product_or_zero(kir_node *x, kir_node *y) {
  return kir_select(kir_and(is_zero(y), CALL(NOT, is_finite(x))), y, kir_mul(x, y));
}

static kir_node *sum_of_squares(pair z) {
  return kir_add(kir_mul(z.re, z.re), kir_mul(z.im, z.im));
}

static kir_node *larger_part(pair z) {
  return kir_max(kir_abs(z.re), kir_abs(z.im));
}

// (smaller part / larger part)^2, in [0, 1].
static kir_node *squared_ratio(pair z) {
  kir_node *large = larger_part(z), *small = kir_min(kir_abs(z.re), kir_abs(z.im));
  kir_node *ratio = kir_select(kir_compare(small, TD_DIR_EQ, large), kir_like(large, 1), kir_div(small, large));
  return kir_mul(ratio, ratio);
}

static kir_node *magnitude(pair z) {
  kir_node *finite = kir_mul(larger_part(z), CALL(SQRT, plus(squared_ratio(z), 1)));
  return kir_select(has_infinity(z), kir_like(z.re, INFINITY), finite);
}

// A power of two that brings a very large or very small number nearer to 1.
static kir_node *rescaling(pair z, double step) {
  kir_node *large = larger_part(z);
  return kir_select(kir_is(large, TD_DIR_GT, 0x1p1000), kir_like(large, 1 / step),
                    kir_select(kir_is(large, TD_DIR_LT, 0x1p-1000), kir_like(large, step), kir_like(large, 1)));
}

// 1 for an infinite part and 0 for a finite one, with its sign.
static pair direction_of_infinity(pair z) {
  return (pair){kir_copy_sign(kir_convert(z.re->type, is_infinite(z.re)), z.re),
                kir_copy_sign(kir_convert(z.im->type, is_infinite(z.im)), z.im)};
}

static pair conjugate(pair z) {
  return (pair){z.re, kir_negate(z.im)};
}

static pair converted(td_type type, pair z) {
  return (pair){kir_convert(type, z.re), kir_convert(type, z.im)};
}

// C's rules for zeros and infinities: the quotient is that of the new operands, times the factor that this returns.
static kir_node *tame_quotient(pair *a, pair *b) {
  kir_node *one = kir_like(a->re, 1), *is_huge = has_infinity(*a), *is_by_huge = has_infinity(*b),
           *is_by_zero = is_origin(*b);
  kir_node *factor = kir_select(kir_or(is_huge, is_by_zero), kir_like(one, INFINITY), one);
  *a = choose(is_huge, direction_of_infinity(*a), *a);
  *b = choose(is_by_huge, direction_of_infinity(*b), *b);
  b->re = kir_select(is_by_zero, kir_copy_sign(one, b->re), b->re);
  return kir_select(is_by_huge, times(factor, 0), factor);
}

// Smith's method.
static pair divide(pair a, pair b) {
  kir_node *factor = tame_quotient(&a, &b), *a_scale = rescaling(a, 0x1p60), *b_scale = rescaling(b, 0x1p60);
  pair n = scale(a, a_scale), d = scale(b, b_scale);
  kir_node *is_steep = kir_compare(kir_abs(d.re), TD_DIR_LT, kir_abs(d.im));
  n = choose(is_steep, over_i(n), n);
  d = choose(is_steep, over_i(d), d);
  kir_node *ratio = kir_div(d.im, d.re), *divisor = kir_add(d.re, kir_mul(d.im, ratio));
  pair result = {kir_div(kir_add(n.re, kir_mul(n.im, ratio)), divisor),
                 kir_div(kir_sub(n.im, kir_mul(n.re, ratio)), divisor)};
  kir_node *unscaling = kir_mul(b_scale, rescaling(a, 0x1p-60));
  return scale(result, kir_select(kir_is(factor, TD_DIR_EQ, 1), unscaling, factor));
}

static pair square_root(pair z) {
  kir_node *factor = rescaling(z, 0x1p100);
  pair w = scale(z, factor);
  kir_node *large = kir_div(CALL(SQRT, times(kir_add(kir_abs(w.re), magnitude(w)), 0.5)), CALL(SQRT, factor));
  kir_node *small = kir_select(is_origin(z), large, kir_div(kir_abs(z.im), times(large, 2)));
  pair root = choose(kir_is(z.re, TD_DIR_LT, 0), (pair){small, large}, (pair){large, small});
  root = choose(is_infinite(z.im), (pair){kir_abs(z.im), z.im}, root);
  return (pair){root.re, kir_copy_sign(root.im, z.im)};
}

// The conjugate of the root, over the length. Unlike a division, this keeps the sign of a zero.
static pair reciprocal_root(pair z) {
  kir_node *factor = rescaling(z, 0x1p100);
  pair root = conjugate(square_root(z));
  kir_node *length = kir_div(magnitude(scale(z, factor)), CALL(SQRT, factor));
  pair result = scale((pair){kir_div(root.re, length), kir_div(root.im, length)}, CALL(SQRT, factor));
  result = choose(has_infinity(z), (pair){kir_like(z.re, 0), signed_zero(root.im)}, result);
  return choose(is_origin(z), (pair){kir_like(z.re, INFINITY), kir_like(z.re, NAN)}, result);
}

// From here on e^x may overflow where its product with a sine does not, so it is taken as the square of e^(x/2).
static kir_node *needs_halving(kir_node *x) {
  return kir_is(x, TD_DIR_GT, 700);
}

static kir_node *halved_if_needed(kir_node *x) {
  return kir_select(needs_halving(x), times(x, 0.5), x);
}

// (first * y) * second, where y is a sine or a cosine.
static kir_node *grown(kir_node *y, kir_node *first, kir_node *second) {
  return product_or_zero(second, product_or_zero(first, y));
}

// C has an infinite real part where the length is infinite and the angle is not known.
static kir_node *infinite_if_aimless(kir_node *length, kir_node *angle, kir_node *otherwise) {
  return kir_select(kir_and(kir_is(length, TD_DIR_EQ, INFINITY), CALL(NOT, is_finite(angle))), length, otherwise);
}

static pair exponential(pair z) {
  kir_node *first = CALL(EXP, halved_if_needed(z.re));
  kir_node *second = kir_select(needs_halving(z.re), first, kir_like(first, 1));
  pair result = {infinite_if_aimless(z.re, z.im, grown(CALL(COS, z.im), first, second)),
                 grown(CALL(SIN, z.im), first, second)};
  return choose(kir_and(kir_is(z.re, TD_DIR_EQ, -INFINITY), kir_is_nan(result.re)),
                (pair){kir_like(z.re, 0), signed_zero(z.im)}, result);
}

// The exponential never overflows, so tiny results keep their digits.
static pair logistic(pair z) {
  kir_node *is_left = kir_is(z.re, TD_DIR_LT, 0);
  pair small = exponential(choose(is_left, z, negate(z)));
  return divide(choose(is_left, small, real_number(z, 1)), (pair){plus(small.re, 1), small.im});
}

static pair exponential_minus_one(pair z) {
  pair whole = exponential(z);
  kir_node *half_sine = CALL(SIN, times(z.im, 0.5));
  kir_node *near_zero = kir_sub(kir_mul(CALL(EXPM1, z.re), CALL(COS, z.im)), times(kir_mul(half_sine, half_sine), 2));
  return (pair){kir_select(kir_is(kir_abs(z.re), TD_DIR_LT, 1), near_zero, plus(whole.re, -1)), whole.im};
}

static pair logarithm(pair z) {
  kir_node *finite = kir_add(CALL(LOG, larger_part(z)), times(CALL(LOG1P, squared_ratio(z)), 0.5));
  return (pair){kir_select(has_infinity(z), kir_like(finite, INFINITY), finite), kir_binary(TD_OP_ATAN2, z.im, z.re)};
}

static pair logarithm_plus_one(pair z) {
  pair far = logarithm((pair){plus(z.re, 1), z.im});
  kir_node *near = times(CALL(LOG1P, kir_add(kir_mul(z.re, plus(z.re, 2)), kir_mul(z.im, z.im))), 0.5);
  return (pair){kir_select(kir_is(larger_part(z), TD_DIR_LT, 0.5), near, far.re), far.im};
}

static pair power(pair base, pair exponent) {
  pair result = exponential(multiply(exponent, logarithm(base)));
  kir_node *is_positive = kir_is(exponent.re, TD_DIR_GT, 0), *is_real = is_zero(exponent.im);
  kir_node *is_infinity = kir_and(kir_and(kir_is(base.re, TD_DIR_EQ, INFINITY), is_zero(base.im)), is_real);
  result = choose(kir_and(is_origin(base), is_positive), real_number(base, 0), result);
  result = choose(kir_and(is_infinity, is_positive), real_number(base, INFINITY), result);
  result = choose(kir_and(is_infinity, kir_is(exponent.re, TD_DIR_LT, 0)), real_number(base, 0), result);
  kir_node *is_one = kir_and(kir_is(base.re, TD_DIR_EQ, 1), is_zero(base.im));
  return choose(kir_or(is_origin(exponent), is_one), real_number(base, 1), result);
}

// sinh(x) * y or cosh(x) * y, from one exponential that both share.
static kir_node *hyperbolic_times(td_opcode function, kir_node *x, kir_node *y) {
  kir_node *less = CALL(EXPM1, halved_if_needed(kir_abs(x))), *whole = plus(less, 1);
  kir_node *inverse = kir_div(kir_like(x, 1), whole), *is_halved = needs_halving(kir_abs(x));
  kir_node *twice = function == TD_OP_SINH ? kir_add(less, kir_mul(less, inverse)) : kir_add(whole, inverse);
  kir_node *first = times(kir_select(is_halved, whole, twice), 0.5);
  if (function == TD_OP_SINH) y = kir_mul(y, kir_copy_sign(kir_like(x, 1), x));
  return grown(y, first, kir_select(is_halved, whole, kir_like(x, 1)));
}

static pair hyperbolic_sine(pair z) {
  kir_node *re = infinite_if_aimless(kir_abs(z.re), z.im, hyperbolic_times(TD_OP_SINH, z.re, CALL(COS, z.im)));
  return (pair){kir_select(kir_and(is_zero(z.re), kir_is_nan(re)), z.re, re),
                hyperbolic_times(TD_OP_COSH, z.re, CALL(SIN, z.im))};
}

static pair hyperbolic_cosine(pair z) {
  kir_node *im = hyperbolic_times(TD_OP_SINH, z.re, CALL(SIN, z.im));
  return (pair){infinite_if_aimless(kir_abs(z.re), z.im, hyperbolic_times(TD_OP_COSH, z.re, CALL(COS, z.im))),
                kir_select(kir_and(is_zero(z.re), kir_is_nan(im)), z.re, im)};
}

// With E = expm1(2 |x|), it is (E (E + 2) + 4 (E + 1) sin y cos y i) / (E^2 + 4 (E + 1) cos^2 y) but for a sign.
static pair hyperbolic_tangent(pair z, bool is_c64) {
  kir_node *size = kir_abs(z.re), *is_high = kir_is(size, TD_DIR_GT, is_c64 ? 60 : 20);
  kir_node *y = kir_select(kir_and(is_infinite(z.re), CALL(NOT, is_finite(z.im))), signed_zero(z.im), z.im);
  kir_node *less = CALL(EXPM1, times(kir_select(is_high, kir_like(size, 60), size), 2));
  kir_node *sin = CALL(SIN, y), *cos = CALL(COS, y), *shared = kir_mul(times(plus(less, 1), 4), cos);
  kir_node *divisor = kir_add(kir_mul(less, less), kir_mul(shared, cos));
  pair result = {kir_mul(less, plus(less, 2)), kir_mul(shared, sin)};
  if (is_c64) {
    result = scale(result, kir_div(kir_like(size, 1), divisor));
  } else {
    pair far = {kir_select(is_finite(y), kir_like(y, 1), sin),
                kir_mul(times(kir_mul(sin, cos), 4), CALL(EXP, times(size, -2)))};
    result = choose(is_high, far, (pair){kir_div(result.re, divisor), kir_div(result.im, divisor)});
  }
  return (pair){kir_select(is_zero(z.re), z.re, kir_copy_sign(result.re, z.re)),
                kir_select(is_zero(z.im), z.im, result.im)};
}

static pair one_minus(pair z) {
  return (pair){plus(kir_negate(z.re), 1), kir_negate(z.im)};
}

static pair shifted(pair z, double term) {
  return (pair){plus(z.re, term), z.im};
}

// This far out the products below could overflow, and the 1 beside z is lost anyway.
static kir_node *is_far(pair z) {
  return kir_or(has_infinity(z), kir_is(larger_part(z), TD_DIR_GT, 0x1p500));
}

static kir_node *far_height(pair z) {
  return kir_copy_sign(plus(logarithm(z).re, M_LN2), z.im);
}

// The inverse functions follow Kahan's forms, which keep the signs of zero on the branch cuts.
static pair arc_sine(pair z) {
  pair below = square_root(one_minus(z)), above = square_root(shifted(z, 1));
  pair near = {multiply(below, above).re, CALL(ASINH, multiply(conjugate(below), above).im)};
  pair parts = choose(is_far(z), (pair){kir_abs(z.im), far_height(z)}, near);
  return (pair){kir_select(is_zero(z.re), z.re, kir_binary(TD_OP_ATAN2, z.re, parts.re)), parts.im};
}

static pair arc_cosine(pair z) {
  pair below = square_root(one_minus(z)), above = square_root(shifted(z, 1));
  pair near = {times(kir_binary(TD_OP_ATAN2, below.re, above.re), 2),
               CALL(ASINH, multiply(conjugate(above), below).im)};
  pair far = {kir_binary(TD_OP_ATAN2, kir_abs(z.im), z.re), kir_negate(far_height(z))};
  pair result = choose(is_far(z), far, near);
  return (pair){kir_select(is_zero(z.re), kir_like(z.re, M_PI_2), result.re), result.im};
}

static pair area_cosine(pair z) {
  pair angle = arc_cosine(z);
  return (pair){kir_abs(angle.im), kir_copy_sign(angle.re, z.im)};
}

// With x for |re|, the real part is log1p(4x / ((1 - x)^2 + y^2)) / 4, in which nothing cancels.
static pair area_tangent(pair z) {
  kir_node *x = kir_abs(z.re), *y = z.im, *gap = plus(kir_negate(x), 1), *square = kir_mul(y, y);
  // At the poles y^2 may underflow. There the logarithm of 2 / |y| is enough, and that is scaled to stay finite.
  kir_node *is_pole = kir_and(is_zero(gap), kir_is(kir_abs(y), TD_DIR_LT, 0x1p-400));
  kir_node *ratio = kir_div(kir_select(is_pole, kir_like(x, 0x1p-99), times(x, 4)),
                            kir_select(is_pole, kir_abs(y), kir_add(kir_mul(gap, gap), square)));
  kir_node *height = CALL(LOG1P, ratio);
  kir_node *angle = kir_binary(TD_OP_ATAN2, times(y, 2), kir_sub(kir_mul(gap, plus(x, 1)), square));
  pair near = {kir_select(is_pole, times(plus(height, 100 * M_LN2), 0.5), times(height, 0.25)), times(angle, 0.5)};
  near.im = kir_select(kir_and(is_pole, kir_is(y, TD_DIR_NE, 0)), kir_copy_sign(kir_like(y, M_PI_4), y), near.im);

  pair small = scale(z, kir_like(x, 0x1p-600));
  kir_node *squares = sum_of_squares(small);
  pair far = {kir_select(has_infinity(z), kir_like(x, 0), times(kir_div(small.re, squares), 0x1p-600)),
              kir_select(kir_is_nan(y), y, kir_copy_sign(kir_like(y, M_PI_2), y))};
  pair result = choose(is_far(z), far, near);
  return (pair){kir_select(is_zero(x), z.re, kir_copy_sign(result.re, z.re)), result.im};
}

static pair arc_tangent2(pair y, pair x) {
  pair radius = square_root(add(multiply(x, x), multiply(y, y)));
  return over_i(logarithm(divide(add(x, times_i(y)), radius)));
}

static pair sign(pair z) {
  pair w = scale(z, rescaling(z, 0x1p60));
  kir_node *length = magnitude(w);
  return choose(is_origin(z), z, (pair){kir_div(w.re, length), kir_div(w.im, length)});
}

static pair cube_root(pair z) {
  kir_node *length = kir_div(CALL(CBRT, magnitude(scale(z, rescaling(z, 0x1p60)))), rescaling(z, 0x1p20));
  kir_node *angle = kir_div(kir_binary(TD_OP_ATAN2, z.im, z.re), kir_like(z.re, 3));
  return (pair){kir_mul(length, CALL(COS, angle)), product_or_zero(length, CALL(SIN, angle))};
}

static pair function(td_opcode opcode, pair z, pair w, bool is_c64) {
  switch (opcode) {
  case TD_OP_ACOS: return arc_cosine(z);
  case TD_OP_ACOSH: return area_cosine(z);
  case TD_OP_ASIN: return arc_sine(z);
  case TD_OP_ASINH: return over_i(arc_sine(times_i(z)));
  case TD_OP_ATAN2: return arc_tangent2(z, w);
  case TD_OP_ATANH: return area_tangent(z);
  case TD_OP_CBRT: return cube_root(z);
  case TD_OP_COS: return hyperbolic_cosine(times_i(z));
  case TD_OP_COSH: return hyperbolic_cosine(z);
  case TD_OP_DIVIDE: return divide(z, w);
  case TD_OP_EXP: return exponential(z);
  case TD_OP_EXP2: return exponential(scale(z, kir_like(z.re, M_LN2)));
  case TD_OP_EXPM1: return exponential_minus_one(z);
  case TD_OP_LOG: return logarithm(z);
  case TD_OP_LOG1P: return logarithm_plus_one(z);
  case TD_OP_LOG2: return scale(logarithm(z), kir_like(z.re, M_LOG2E));
  case TD_OP_LOGISTIC: return logistic(z);
  case TD_OP_POWER: return power(z, w);
  case TD_OP_RSQRT: return reciprocal_root(z);
  case TD_OP_SIGN: return sign(z);
  case TD_OP_SIN: return over_i(hyperbolic_sine(times_i(z)));
  case TD_OP_SINH: return hyperbolic_sine(z);
  case TD_OP_SQRT: return square_root(z);
  case TD_OP_TAN: return over_i(hyperbolic_tangent(times_i(z), is_c64));
  case TD_OP_TANH: return hyperbolic_tangent(z, is_c64);
  default: z.re->stage->unsupported = td_op_of(opcode)->name; return z;
  }
}

// ---- c64, where f64 has the range and the digits for plainer formulas ----

static kir_node *c64_magnitude(pair z) {
  kir_node *finite = kir_convert(TD_F32, CALL(SQRT, sum_of_squares(converted(TD_F64, z))));
  return kir_select(has_infinity(z), kir_like(z.re, INFINITY), finite);
}

static pair c64_sign(pair z) {
  pair wide = converted(TD_F64, z);
  kir_node *inverse = kir_div(kir_like(wide.re, 1), CALL(SQRT, sum_of_squares(wide)));
  return choose(is_origin(z), z, converted(TD_F32, scale(wide, inverse)));
}

// The divisor's larger part is made positive, so that zeros get the signs that Smith's method gives them.
static pair c64_divide(pair a, pair b) {
  kir_node *factor = tame_quotient(&a, &b);
  kir_node *larger = kir_select(kir_compare(kir_abs(b.re), TD_DIR_LT, kir_abs(b.im)), b.im, b.re);
  kir_node *sign = kir_copy_sign(kir_like(larger, 1), larger);
  pair divisor = converted(TD_F64, scale(b, sign));
  kir_node *inverse = kir_div(kir_convert(TD_F64, kir_mul(factor, sign)), sum_of_squares(divisor));
  return converted(TD_F32, scale(multiply(converted(TD_F64, a), conjugate(divisor)), inverse));
}

// From one exponential, and the sine and cosine of half the angle.
static pair c64_exponential_minus_one(pair z) {
  kir_node *is_lost = kir_and(kir_is(z.re, TD_DIR_EQ, -INFINITY), CALL(NOT, is_finite(z.im)));
  kir_node *x = kir_convert(TD_F64, kir_select(kir_is(z.re, TD_DIR_GT, 200), kir_like(z.re, 200), z.re));
  kir_node *half = times(kir_convert(TD_F64, kir_select(is_lost, signed_zero(z.im), z.im)), 0.5);
  kir_node *whole = CALL(EXP, x), *sine = CALL(SIN, half), *twice = times(sine, 2), *dip = kir_mul(twice, sine);
  kir_node *less =
      kir_select(kir_is(kir_abs(x), TD_DIR_LT, 0x1p-18), kir_mul(x, plus(times(x, 0.5), 1)), plus(whole, -1));
  pair result = {kir_sub(kir_mul(less, plus(kir_negate(dip), 1)), dip),
                 kir_mul(whole, kir_mul(twice, CALL(COS, half)))};
  result = converted(TD_F32, result);
  return (pair){infinite_if_aimless(z.re, z.im, result.re), kir_select(is_zero(z.im), z.im, result.im)};
}

static pair c64_function(td_opcode opcode, pair z, pair w) {
  switch (opcode) {
  case TD_OP_DIVIDE: return c64_divide(z, w);
  case TD_OP_EXPM1: return c64_exponential_minus_one(z);
  case TD_OP_SIGN: return c64_sign(z);
  default: return converted(TD_F32, function(opcode, converted(TD_F64, z), converted(TD_F64, w), true));
  }
}

// ---- The ops ----

// By real part, then by imaginary part.
static kir_node *compare(pair a, td_direction direction, pair b) {
  return kir_select(kir_compare(a.re, TD_DIR_EQ, b.re), kir_compare(a.im, direction, b.im),
                    kir_compare(a.re, direction, b.re));
}

static pair pair_of(td_element element) {
  return (pair){element.value, element.imaginary};
}

static td_element element_of(td_type type, pair z) {
  return (td_element){type, z.re, z.im};
}

td_element td_complex_multiply(td_element a, td_element b) {
  return element_of(a.type, multiply(pair_of(a), pair_of(b)));
}

td_element td_lower_complex(const td_instruction *instruction, const td_element *operands) {
  td_type type = operands[0].type, part = td_holder_type(type);
  pair z = pair_of(operands[0]), w = pair_of(operands[td_op_of(instruction->opcode)->arity - 1]);
  switch (instruction->opcode) {
  case TD_OP_REAL: return (td_element){part, z.re};
  case TD_OP_IMAG: return (td_element){part, z.im};
  case TD_OP_ABS: return (td_element){part, type == TD_C64 ? c64_magnitude(z) : magnitude(z)};
  case TD_OP_COMPARE: return (td_element){TD_PRED, compare(z, instruction->attributes->direction, w)};
  case TD_OP_MAXIMUM: return element_of(type, choose(compare(z, TD_DIR_GE, w), z, w));
  case TD_OP_MINIMUM: return element_of(type, choose(compare(z, TD_DIR_LE, w), z, w));
  case TD_OP_NEGATE: return element_of(type, negate(z));
  case TD_OP_ADD: return element_of(type, add(z, w));
  case TD_OP_SUBTRACT: return element_of(type, (pair){kir_sub(z.re, w.re), kir_sub(z.im, w.im)});
  case TD_OP_MULTIPLY: return element_of(type, multiply(z, w));
  default:
    return element_of(
        type, type == TD_C64 ? c64_function(instruction->opcode, z, w) : function(instruction->opcode, z, w, false));
  }
}
