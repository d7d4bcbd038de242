// exp, log, tanh, their relatives and erf of f32 are polynomials in line. The other functions call the device's own
// (devices/cpu/math/), libmvec, or libm by the lane.
#include "compiler/cpu/math.h"

#include <math.h>
#include <string.h>

#include "core/base/polynomials.h"

typedef struct precision {
  td_type real, word;
  int exp_degree;              // Where the series' error falls below a tenth of the last place.
  double ln2_high, ln2_low;    // The first has so few bits that its product with any exponent is exact.
  double exp_least, exp_most;  // Just past where exp becomes 0 and infinity.
  double saturation;           // Where exp(-x) no longer shows beside 1.
} precision;

static const precision single = {TD_F32, TD_S32, 7, 0x1.62e4p-1, 0x1.7f7d1cf79abcap-20, -104.5, 89, 20};
static const precision twice = {TD_F64, TD_S64, 13, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, -746, 710, 40};

typedef struct math {
  ll_function *f;
  LLVMBuilderRef builder;
  const precision *p;
  const td_type_info *format;
  LLVMTypeRef real, word;
  int lanes;
} math;

static ll_value real(math *m, double value) {
  return ll_splat(m->f, LLVMConstReal(ll_type(m->f, m->p->real, 1), value), m->lanes);
}

static ll_value word(math *m, int64_t value) {
  return ll_splat(m->f, LLVMConstInt(ll_type(m->f, m->p->word, 1), (uint64_t)value, true), m->lanes);
}

// These round one at a time; the error terms below rely on that.
#define BUILD(m, instruction, ...) LLVMBuild##instruction((m)->builder, __VA_ARGS__, "")

static ll_value multiply_add(math *m, ll_value a, ll_value b, ll_value c) {
  return LL_CALL(m->f, "llvm.fmuladd", a, b, c);
}

#define POLYNOMIAL(m, terms, x) polynomial(m, terms, TD_COUNT(terms), x)
static ll_value polynomial(math *m, const coefficient *terms, size_t count, ll_value x) {
  ll_value sum = real(m, terms[--count].high);
  while (count--) sum = multiply_add(m, sum, x, real(m, terms[count].high));
  return sum;
}

static ll_value holds(math *m, ll_value a, LLVMRealPredicate predicate, double b) {
  return LLVMBuildFCmp(m->builder, predicate, a, real(m, b), "");
}

// Keeps NaN.
static ll_value clamp(math *m, ll_value x, double least, double most) {
  if (least > -INFINITY) x = BUILD(m, Select, holds(m, x, LLVMRealOLT, least), real(m, least), x);
  return BUILD(m, Select, holds(m, x, LLVMRealOGT, most), real(m, most), x);
}

// base^x = 2^n * (1 + rest)
typedef struct reduced_exp {
  ll_value n, rest, real_n;
} reduced_exp;

typedef enum base { BASE_E, BASE_2 } base;

static reduced_exp reduce_exp(math *m, base b, ll_value x) {
  // Adding this rounds to an integer, which is then in the low bits.
  ll_value rounder = real(m, ldexp(1.5, m->format->mantissa_bits));
  ll_value shifted = multiply_add(m, x, real(m, b == BASE_2 ? 1 : M_LOG2E), rounder),
           n = BUILD(m, FSub, shifted, rounder);
  ll_value r = b == BASE_2
                   ? BUILD(m, FMul, BUILD(m, FSub, x, n), real(m, M_LN2))
                   : multiply_add(m, n, real(m, -m->p->ln2_low), multiply_add(m, n, real(m, -m->p->ln2_high), x));
  ll_value series = real(m, 1 / tgamma(m->p->exp_degree + 1));
  for (int k = m->p->exp_degree - 1; k >= 2; k--) series = multiply_add(m, series, r, real(m, 1 / tgamma(k + 1)));
  ll_value whole = BUILD(m, Sub, BUILD(m, BitCast, shifted, m->word), BUILD(m, BitCast, rounder, m->word));
  return (reduced_exp){whole, multiply_add(m, series, BUILD(m, FMul, r, r), r), n};
}

static ll_value power_of_two(math *m, ll_value n) {
  return BUILD(m, BitCast, BUILD(m, Shl, BUILD(m, Add, n, word(m, m->format->bias)), word(m, m->format->mantissa_bits)),
               m->real);
}

// The other way gives the same bits.
static bool fills_avx512(const math *m) {
  return m->f->target->has_avx512 && m->lanes * m->format->bytes >= 64;
}

// One of AVX-512's instructions, for whole registers. `y` is a vector, an immediate or NULL.
static ll_value by_avx512(math *m, const char *instruction, ll_value x, ll_value y) {
  enum { AS_THE_MODE_ROUNDS = 4 };
  ll_function *f = m->f;
  int lanes = ll_lanes(x), half = lanes / 2;
  if (lanes * m->format->bytes > 64) {
    ll_value halves[2];
    for (int i = 0; i < 2; i++) {
      ll_value part = y && ll_lanes(y) > 1 ? ll_pick_lanes(f, y, half, i * half, 1) : y;
      halves[i] = by_avx512(m, instruction, ll_pick_lanes(f, x, half, i * half, 1), part);
    }
    return ll_join_lanes(f, halves[0], halves[1], lanes);
  }
  ll_value every_lane = LLVMConstAllOnes(LLVMIntTypeInContext(f->context, (unsigned)lanes));
  ll_value arguments[] = {x, y ? y : x, x, every_lane, LLVMConstInt(ll_type(f, TD_S32, 1), AS_THE_MODE_ROUNDS, false)};
  bool has_mode = strcmp(instruction, "rsqrt14") != 0;
  const char *name = td_arena_printf(f->arena, "llvm.x86.avx512.%s%s.p%c.512", has_mode ? "mask." : "", instruction,
                                     lanes == 16 ? 's' : 'd');
  return ll_intrinsic(f, name, 0, NULL, TD_COUNT(arguments) - !y - !has_mode, arguments + !y);
}

static ll_value exponential(math *m, base b, ll_value x) {
  double stretch = b == BASE_2 ? M_LOG2E : 1;
  reduced_exp e = reduce_exp(m, b, clamp(m, x, m->p->exp_least * stretch, m->p->exp_most * stretch));
  if (fills_avx512(m)) return by_avx512(m, "scalef", BUILD(m, FAdd, e.rest, real(m, 1)), e.real_n);
  // 2^n comes in two halves, so that subnormal and infinite results round as they should.
  ll_value half = BUILD(m, AShr, e.n, word(m, 1)), first = power_of_two(m, half);
  return BUILD(m, FMul, multiply_add(m, e.rest, first, first), power_of_two(m, BUILD(m, Sub, e.n, half)));
}

// Half the result is computed, as 2^n may overflow where the result does not.
static ll_value exponential_minus_one(math *m, ll_value x) {
  reduced_exp e = reduce_exp(m, BASE_E, clamp(m, x, -m->p->saturation, m->p->exp_most));
  ll_value scale = power_of_two(m, BUILD(m, Sub, e.n, word(m, 1)));
  ll_value half = multiply_add(m, e.rest, scale, BUILD(m, FSub, scale, real(m, 0.5)));
  ll_value is_tiny = holds(m, LL_CALL(m->f, "llvm.fabs", x), LLVMRealOLT, 0x1p-60);
  return BUILD(m, Select, is_tiny, x, BUILD(m, FAdd, half, half));
}

// (e^2x - 1) / (e^2x + 1)
static ll_value hyperbolic_tangent(math *m, ll_value x) {
  ll_value size = LL_CALL(m->f, "llvm.fabs", x);
  reduced_exp e = reduce_exp(m, BASE_E, clamp(m, BUILD(m, FAdd, size, size), -INFINITY, m->p->saturation));
  ll_value scale = power_of_two(m, e.n), less = multiply_add(m, e.rest, scale, BUILD(m, FSub, scale, real(m, 1)));
  return LL_CALL(m->f, "llvm.copysign", BUILD(m, FDiv, less, BUILD(m, FAdd, less, real(m, 2))), x);
}

// x = 2^n * (1 + t) with 1 + t near 1.
typedef struct reduced_log {
  ll_value n, t;
} reduced_log;

// For 0 and infinity n is infinite, and below 0 t is NaN, so the logarithm needs no special cases.
static reduced_log reduce_log_by_avx512(math *m, ll_value x) {
  enum { FROM_1_TO_2_OR_NAN = 12 };
  ll_value mantissa = by_avx512(m, "getmant", x, LLVMConstInt(ll_type(m->f, TD_S32, 1), FROM_1_TO_2_OR_NAN, false));
  ll_value n = by_avx512(m, "getexp", x, NULL), is_high = holds(m, mantissa, LLVMRealOGE, M_SQRT2);
  mantissa = BUILD(m, Select, is_high, BUILD(m, FMul, mantissa, real(m, 0.5)), mantissa);
  return (reduced_log){BUILD(m, Select, is_high, BUILD(m, FAdd, n, real(m, 1)), n),
                       BUILD(m, FSub, mantissa, real(m, 1))};
}

static reduced_log reduce_log(math *m, ll_value x) {
  int digits = m->format->mantissa_bits;
  ll_value is_subnormal = holds(m, x, LLVMRealOLT, ldexp(1, 1 - m->format->bias));
  ll_value bits =
      BUILD(m, BitCast, BUILD(m, Select, is_subnormal, BUILD(m, FMul, x, real(m, ldexp(1, digits))), x), m->word);
  ll_value exponent =
      BUILD(m, AShr, BUILD(m, Sub, bits, BUILD(m, BitCast, real(m, M_SQRT1_2), m->word)), word(m, digits));
  ll_value t = BUILD(m, FSub, BUILD(m, BitCast, BUILD(m, Sub, bits, BUILD(m, Shl, exponent, word(m, digits))), m->real),
                     real(m, 1));
  exponent = BUILD(m, Sub, exponent, BUILD(m, Select, is_subnormal, word(m, digits), word(m, 0)));
  return (reduced_log){BUILD(m, SIToFP, BUILD(m, Trunc, exponent, ll_type(m->f, TD_S32, m->lanes)), m->real), t};
}

// log(1 + t) = 2 atanh(s) for s = t / (2 + t). `extra` may be NULL.
static ll_value logarithm(math *m, base b, ll_value x, ll_value extra) {
  reduced_log parts = fills_avx512(m) ? reduce_log_by_avx512(m, x) : reduce_log(m, x);
  ll_value n = parts.n, t = parts.t, s = BUILD(m, FDiv, t, BUILD(m, FAdd, t, real(m, 2))),
           square = BUILD(m, FMul, s, s);
  ll_value series = m->p == &single ? POLYNOMIAL(m, atanh_f32, square) : POLYNOMIAL(m, atanh_f64, square);
  ll_value low = b == BASE_2 ? real(m, 0) : BUILD(m, FMul, n, real(m, m->p->ln2_low));
  if (extra) low = BUILD(m, FAdd, low, extra);
  // 2s = t - s * t, which leaves the rounding of s in a small term only.
  low = multiply_add(m, s, multiply_add(m, series, square, BUILD(m, FNeg, t)), low);
  ll_value result = b == BASE_2
                        ? BUILD(m, FAdd, n, multiply_add(m, t, real(m, M_LOG2E), BUILD(m, FMul, low, real(m, M_LOG2E))))
                        : multiply_add(m, n, real(m, m->p->ln2_high), BUILD(m, FAdd, low, t));
  if (fills_avx512(m)) return result;

  result = BUILD(m, Select, holds(m, x, LLVMRealOEQ, INFINITY), x, result);
  result = BUILD(m, Select, holds(m, x, LLVMRealOEQ, 0), real(m, -INFINITY), result);
  return BUILD(m, Select, holds(m, x, LLVMRealULT, 0), real(m, NAN), result);
}

static ll_value logarithm_plus_one(math *m, ll_value x) {
  ll_value sum = BUILD(m, FAdd, x, real(m, 1));
  ll_value lost = BUILD(m, FSub, x, BUILD(m, FSub, sum, real(m, 1)));
  ll_value extra = BUILD(m, FDiv, lost, sum);  // NaN where the logarithm is infinite.
  extra = BUILD(m, Select, holds(m, extra, LLVMRealORD, 0), extra, real(m, 0));
  return BUILD(m, Select, holds(m, sum, LLVMRealOEQ, 1), x, logarithm(m, BASE_E, sum, extra));
}

// From 1 on it is 1 - erfc, of which fewer digits count. From 4 on it rounds to 1.
static ll_value error_function_f32(math *m, ll_value x) {
  ll_value size = LL_CALL(m->f, "llvm.fabs", x);
  ll_value near = multiply_add(m, POLYNOMIAL(m, erf_f32, BUILD(m, FMul, x, x)), size, size);
  ll_value beyond = BUILD(m, FSub, clamp(m, size, -INFINITY, 4), real(m, 1));
  ll_value root = POLYNOMIAL(m, large_erf_f32, beyond), square = BUILD(m, FMul, root, root);
  ll_value far = multiply_add(m, BUILD(m, FNeg, square), square, real(m, 1));
  return LL_CALL(m->f, "llvm.copysign", BUILD(m, Select, holds(m, size, LLVMRealOGE, 1), far, near), x);
}

// A root and a division of f64 take long. With e = 1 - x y^2 for an estimate y, it is y (1 - e)^(-1/2).
static ll_value reciprocal_root_f64(math *m, ll_value x) {
  enum { REGISTER_LANES = 8 };
  static const coefficient series[] = {{1.0 / 2}, {3.0 / 8}, {5.0 / 16}, {35.0 / 128}};
  ll_function *f = m->f;
  if (!f->target->has_avx512) return BUILD(m, FDiv, real(m, 1), LL_CALL(f, "llvm.sqrt", x));
  ll_value whole = m->lanes == 1               ? ll_splat(f, x, REGISTER_LANES)
                   : m->lanes < REGISTER_LANES ? ll_join_lanes(f, x, x, REGISTER_LANES)
                                               : x;
  ll_value y = ll_pick_lanes(f, by_avx512(m, "rsqrt14", whole, NULL), m->lanes, 0, 1), minus_y = BUILD(m, FNeg, y);
  ll_value root = BUILD(m, FMul, x, y), lost = LL_CALL(f, "llvm.fma", x, y, BUILD(m, FNeg, root));
  ll_value e = multiply_add(m, lost, minus_y, LL_CALL(f, "llvm.fma", root, minus_y, real(m, 1)));
  ll_value refined = multiply_add(m, BUILD(m, FMul, y, e), POLYNOMIAL(m, series, e), y);
  return BUILD(m, Select, holds(m, e, LLVMRealORD, 0), refined, y);
}

static bool is_in_device(const char *name) {
  return strcmp(name, "lgamma") == 0 || strcmp(name, "digamma") == 0 || strcmp(name, "fmod") == 0;
}

static const char *symbol_of(ll_function *f, const char *name, td_type type, size_t count, int lanes) {
  const char *scalar = td_arena_printf(f->arena, "%s%s", name, type == TD_F32 ? "f" : "");
  int bytes = f->target->vector_bytes;
  if (lanes == 1) return scalar;
  if (is_in_device(name)) return td_arena_printf(f->arena, "td_%s_%d", scalar, bytes);
  char isa = bytes == 64 ? 'e' : bytes == 32 ? 'd' : 'b';
  return td_arena_printf(f->arena, "_ZGV%cN%d%s_%s", isa, lanes, count == 2 ? "vv" : "v", scalar);
}

// Halves a vector, or repeats its lanes, until it has the width that the library takes.
static ll_value call_library(ll_function *f, const char *name, td_type type, size_t count, ll_value *arguments) {
  int lanes = ll_lanes(arguments[0]), width = f->target->vector_bytes / (int)td_type_size(type);
  if (!is_in_device(name) && (lanes == 1 || !f->target->is_x86)) width = 1;
  int *picks = TD_NEW(f->arena, int, (size_t)TD_MAX(lanes, width));
  for (int i = 0; i < TD_MAX(lanes, width); i++) picks[i] = i % lanes;
  ll_value pieces[2] = {0}, halves[2] = {0};
  if (lanes <= width) {
    for (size_t i = 0; i < count; i++)
      pieces[i] =
          lanes == 1 ? ll_splat(f, arguments[i], width) : ll_shuffle(f, arguments[i], arguments[i], width, picks);
    ll_value result = ll_call_by_name(f, symbol_of(f, name, type, count, width), count, pieces);
    return lanes == width ? result : ll_pick_lanes(f, result, lanes, 0, 1);
  }
  for (int half = 0; half < 2; half++) {
    for (size_t i = 0; i < count; i++) pieces[i] = ll_pick_lanes(f, arguments[i], lanes / 2, half * lanes / 2, 1);
    halves[half] = call_library(f, name, type, count, pieces);
  }
  if (lanes > 2) return ll_shuffle(f, halves[0], halves[1], lanes, picks);
  return LLVMBuildInsertElement(f->builder, ll_splat(f, halves[0], 2), halves[1], ll_index(f, 1), "");
}

ll_value cpu_math(ll_function *f, td_opcode opcode, td_type type, ll_value *operands) {
  const precision *p = type == TD_F32 ? &single : &twice;
  int lanes = ll_lanes(operands[0]);
  math m = {f, f->builder, p, td_type_of(type), ll_type(f, type, lanes), ll_type(f, p->word, lanes), lanes};
  if (opcode == TD_OP_ERF && type == TD_F32) return error_function_f32(&m, operands[0]);
  // HLO has no atan of its own.
  if (opcode == TD_OP_ATAN2 && operands[1] == real(&m, 1)) return call_library(f, "atan", type, 1, operands);
  switch (opcode) {
  case TD_OP_EXP: return exponential(&m, BASE_E, operands[0]);
  case TD_OP_EXP2: return exponential(&m, BASE_2, operands[0]);
  case TD_OP_EXPM1: return exponential_minus_one(&m, operands[0]);
  case TD_OP_LOG: return logarithm(&m, BASE_E, operands[0], NULL);
  case TD_OP_LOG2: return logarithm(&m, BASE_2, operands[0], NULL);
  case TD_OP_LOG1P: return logarithm_plus_one(&m, operands[0]);
  case TD_OP_RSQRT: return reciprocal_root_f64(&m, operands[0]);
  case TD_OP_TANH: return hyperbolic_tangent(&m, operands[0]);
  default: return call_library(f, ll_math_name(opcode), type, (size_t)td_op_of(opcode)->arity, operands);
  }
}

// x86's instruction gives its second operand for a NaN or for two zeros, so it is asked both ways round. Setting the
// bits of both answers keeps a NaN, and the right zero but for its sign in a maximum.
ll_value cpu_x86_extreme(ll_function *f, td_opcode opcode, td_type type, ll_value a, ll_value b) {
  LLVMBuilderRef builder = f->builder;
  LLVMTypeRef word = ll_type(f, type == TD_F32 ? TD_S32 : TD_S64, ll_lanes(a));
  ll_value answers[2], operands[] = {a, b};
  for (int i = 0; i < 2; i++) {
    ll_value wins =
        LLVMBuildFCmp(builder, opcode == TD_OP_MAXIMUM ? LLVMRealOGT : LLVMRealOLT, operands[i], operands[!i], "");
    answers[i] = LLVMBuildBitCast(builder, LLVMBuildSelect(builder, wins, operands[i], operands[!i], ""), word, "");
  }
  ll_value bits = LLVMBuildOr(builder, answers[0], answers[1], "");
  if (opcode == TD_OP_MAXIMUM) {
    ll_value magnitude =
        LLVMBuildAnd(builder, bits, ll_integer_like(f, bits, type == TD_F32 ? INT32_MAX : INT64_MAX), "");
    bits = LLVMBuildOr(builder, magnitude, LLVMBuildAnd(builder, answers[0], answers[1], ""), "");
  }
  return LLVMBuildBitCast(builder, bits, LLVMTypeOf(a), "");
}
