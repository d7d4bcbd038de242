// The functions that cannot be exact, with more digits than any element type has.
#include <math.h>

#include "core/base/digamma.h"
#include "core/evaluator/element.h"

static long double rsqrt_real(long double x) {
  return 1 / sqrtl(x);
}

static long double logistic_real(long double x) {
  return 1 / (1 + expl(-x));
}

static long double lgamma_real(long double x) {
  int sign = 0;
  return lgammal_r(x, &sign);
}

// Unlike a complex division, this keeps the sign of a zero.
static td_eval_number rsqrt_complex(td_eval_number z) {
  long double length = cabsl(z);
  if (isinf(length)) return __builtin_complex(0.0L, copysignl(0, -cimagl(z)));
  return length == 0 ? __builtin_complex((double)INFINITY, (double)NAN) : conjl(csqrtl(z)) / length;
}

static td_eval_number logistic_complex(td_eval_number z) {
  return 1 / (1 + cexpl(-z));
}

static td_eval_number cbrt_complex(td_eval_number z) {
  long double radius = cbrtl(cabsl(z)), angle = cargl(z) / 3;
  return __builtin_complex(radius * cosl(angle), angle == 0 ? angle : radius * sinl(angle));
}

static td_eval_number exp2_complex(td_eval_number z) {
  return cexpl(z * M_LN2l);
}

static td_eval_number log2_complex(td_eval_number z) {
  return clogl(z) / M_LN2l;
}

static td_eval_number expm1_complex(td_eval_number z) {
  long double x = creall(z), y = cimagl(z), half_sine = sinl(y / 2);
  if (!(fabsl(x) < 1)) return cexpl(z) - 1;
  return __builtin_complex(expm1l(x) * cosl(y) - 2 * half_sine * half_sine, expl(x) * sinl(y));
}

static td_eval_number log1p_complex(td_eval_number z) {
  long double x = creall(z), y = cimagl(z);
  if (!(cabsl(z) < 0.5)) return clogl(__builtin_complex(1 + x, y));
  return __builtin_complex(log1pl(fmal(y, y, 2 * x) + x * x) / 2, atan2l(y, 1 + x));
}

static td_eval_number atan2_complex(td_eval_number y, td_eval_number x) {
  td_eval_number point = __builtin_complex(creall(x) - cimagl(y), cimagl(x) + creall(y));
  td_eval_number logarithm = clogl(point / csqrtl(td_eval_product(x, x) + td_eval_product(y, y)));
  return __builtin_complex(cimagl(logarithm), -creall(logarithm));
}

static td_eval_number power_complex(td_eval_number base, td_eval_number exponent) {
  if (exponent == 0 || base == 1) return 1;
  bool real_exponent = cimagl(exponent) == 0;
  if (base == 0 && real_exponent && creall(exponent) > 0) return 0;
  if (base == INFINITY && real_exponent) return powl(INFINITY, creall(exponent));
  return cexpl(td_eval_product(exponent, clogl(base)));
}

static const struct {
  long double (*of_real)(long double);
  td_eval_number (*of_complex)(td_eval_number);
} functions[TD_OPCODE_COUNT] = {
    [TD_OP_ACOS] = {acosl, cacosl},
    [TD_OP_ACOSH] = {acoshl, cacoshl},
    [TD_OP_ASIN] = {asinl, casinl},
    [TD_OP_ASINH] = {asinhl, casinhl},
    [TD_OP_ATANH] = {atanhl, catanhl},
    [TD_OP_CBRT] = {cbrtl, cbrt_complex},
    [TD_OP_COS] = {cosl, ccosl},
    [TD_OP_COSH] = {coshl, ccoshl},
    [TD_OP_DIGAMMA] = {td_digamma},
    [TD_OP_ERF] = {erfl},
    [TD_OP_EXP] = {expl, cexpl},
    [TD_OP_EXP2] = {exp2l, exp2_complex},
    [TD_OP_EXPM1] = {expm1l, expm1_complex},
    [TD_OP_LGAMMA] = {lgamma_real},
    [TD_OP_LOG] = {logl, clogl},
    [TD_OP_LOG1P] = {log1pl, log1p_complex},
    [TD_OP_LOG2] = {log2l, log2_complex},
    [TD_OP_LOGISTIC] = {logistic_real, logistic_complex},
    [TD_OP_RSQRT] = {rsqrt_real, rsqrt_complex},
    [TD_OP_SIN] = {sinl, csinl},
    [TD_OP_SINH] = {sinhl, csinhl},
    [TD_OP_SQRT] = {sqrtl, csqrtl},
    [TD_OP_TAN] = {tanl, ctanl},
    [TD_OP_TANH] = {tanhl, ctanhl},
};

long double td_eval_real_function(td_opcode opcode, long double x, long double y) {
  if (opcode == TD_OP_ATAN2) return atan2l(x, y);
  if (opcode != TD_OP_POWER) return functions[opcode].of_real(x);
  // So large an exponent is even. With a negative base, glibc's powl is wrong at -2^63.
  return powl(fabsl(y) >= 0x1p53L ? fabsl(x) : x, y);
}

td_eval_number td_eval_complex_function(td_opcode opcode, td_eval_number x, td_eval_number y) {
  if (opcode == TD_OP_ATAN2) return atan2_complex(x, y);
  return opcode == TD_OP_POWER ? power_complex(x, y) : functions[opcode].of_complex(x);
}
