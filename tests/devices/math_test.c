// The device's vector functions, in each width that the CPU has, against the evaluator's.
#include <math.h>
#include <stdlib.h>

#include "core/base/arena.h"
#include "core/base/digamma.h"
#include "devices/cpu/math/functions.h"
#include "tests/support/testing.h"

enum { COUNT = 1 << 14 };

typedef void caller(const td_routine *own, bool is_binary, const void *x, const void *y, void *results);

// Calls a function on whole arrays.
#define DEFINE_CALLER(type, bytes, features)                                                                         \
  __attribute__((target(features))) static void call_##type##_##bytes(const td_routine *own, bool is_binary,         \
                                                                      const void *x, const void *y, void *results) { \
    typedef type vector __attribute__((vector_size(bytes)));                                                         \
    for (size_t at = 0; at < COUNT * sizeof(type); at += (bytes)) {                                                  \
      vector a, b;                                                                                                   \
      memcpy(&a, (const char *)x + at, bytes);                                                                       \
      memcpy(&b, (const char *)y + at, bytes);                                                                       \
      a = is_binary ? ((vector(*)(vector, vector))own->address)(a, b) : ((vector(*)(vector))own->address)(a);        \
      memcpy((char *)results + at, &a, bytes);                                                                       \
    }                                                                                                                \
  }
DEFINE_CALLER(double, 16, "sse2")
DEFINE_CALLER(float, 16, "sse2")
DEFINE_CALLER(double, 32, "avx2")
DEFINE_CALLER(float, 32, "avx2")
DEFINE_CALLER(double, 64, "avx512f")
DEFINE_CALLER(float, 64, "avx512f")
static caller *const callers[][2] = {
    {call_double_16, call_float_16}, {call_double_32, call_float_32}, {call_double_64, call_float_64}};

static long double lgamma_of(long double x, long double unused) {
  (void)unused;
  int sign = 0;
  return lgammal_r(x, &sign);
}

static long double digamma_of(long double x, long double unused) {
  (void)unused;
  return td_digamma(x);
}

static const struct function {
  const char *name;
  long double (*reference)(long double, long double);
  bool is_binary;
  double bounds[2];  // In units of the last place, for f64 and f32.
} functions[] = {
    {"td_lgamma", lgamma_of, false, {0.9, 0.6}},
    {"td_digamma", digamma_of, false, {0.9, 0.6}},
    {"td_fmod", fmodl, true, {0, 0}},
};

static double sample(unsigned short *seed, bool is_float) {
  static const double special[] = {0, 1, 2, INFINITY, NAN, 0x1p-1074, 0x1p-149, 0x1p51, 0x1p52, 0x1.fffffffffffffp1023};
  static const double roots[] = {
      1, 2, 1.4616321449683622, -0.5040830082644554, -2.4570247382208006, -3.143580888349980};
  double sign = nrand48(seed) % 2 ? -1 : 1, unit = erand48(seed) + erand48(seed) * 0x1p-48;
  switch (nrand48(seed) % 8) {
  case 0: return sign * special[(size_t)nrand48(seed) % TD_COUNT(special)];
  case 1: return sign * exp2((2 * unit - 1) * (is_float ? 149 : 1074));
  case 2: return sign * exp2(unit * 70 - 15);
  case 3: return (double)(nrand48(seed) % 40 - 20) / 2 + sign * exp2(-60 * unit);
  case 4: return roots[(size_t)nrand48(seed) % TD_COUNT(roots)] + sign * exp2(-55 * unit * unit);
  default: return sign * 9 * unit * unit;
  }
}

static double error_of(double got, long double wanted, bool is_float) {
  double nearest = is_float ? (float)wanted : (double)wanted;
  if (isnan(nearest)) return isnan(got) ? 0 : INFINITY;
  if (isinf(nearest) || wanted == 0) return got == nearest && !signbit(got) == !signbit(nearest) ? 0 : INFINITY;
  int unit = is_float ? TD_MAX(ilogbl(wanted) - 23, -149) : TD_MAX(ilogbl(wanted) - 52, -1074);
  return (double)ldexpl(fabsl(got - wanted), -unit);
}

typedef union numbers {
  double doubles[COUNT];
  float floats[COUNT];
} numbers;

static double number_at(const numbers *array, size_t i, bool is_float) {
  return is_float ? array->floats[i] : array->doubles[i];
}

START_TEST(functions_are_accurate) {
  static numbers operands[2], results;
  static long double wanted[COUNT];
  const struct function *function = &functions[_i / 2];
  bool is_float = _i % 2;
  unsigned short seed[3] = {1, 2, 3};
  for (size_t i = 0; i < COUNT; i++) {
    for (numbers *array = operands; array < operands + 2; array++) {
      if (is_float) array->floats[i] = (float)sample(seed, true);
      if (!is_float) array->doubles[i] = sample(seed, false);
    }
    wanted[i] = function->reference(number_at(&operands[0], i, is_float), number_at(&operands[1], i, is_float));
  }
  const td_routine *const lists[] = {td_math_functions_16, td_math_functions_32, td_math_functions_64};
  const bool has_width[] = {true, __builtin_cpu_supports("avx2"), __builtin_cpu_supports("avx512dq")};
  for (int width = 0; width < 3 && has_width[width]; width++) {
    const td_routine *own = &lists[width][_i];
    ck_assert(strncmp(own->name, function->name, strlen(function->name)) == 0);
    callers[width][is_float](own, function->is_binary, &operands[0], &operands[1], &results);
    size_t place = 0;
    double worst = 0;
    for (size_t i = 0; i < COUNT && !isnan(worst); i++) {
      double error = error_of(number_at(&results, i, is_float), wanted[i], is_float);
      if (error <= worst) continue;
      worst = error;
      place = i;
    }
    ck_assert_msg(worst <= function->bounds[is_float], "%s(%a, %a) is %g ULP off", own->name,
                  number_at(&operands[0], place, is_float), number_at(&operands[1], place, is_float), worst);
  }
}

START_TEST(digamma_is_right_beside_its_roots) {
  // The doubles nearest to two roots, and a usual place. The values are mpmath's.
  static const double cases[][2] = {{1.4616321449683622, -9.241265521729427e-17},
                                    {-2.6107208684441447, -1.0720275936410002e-15},
                                    {-40.25, 6.84907358253225}};
  for (size_t i = 0; i < TD_COUNT(cases); i++)
    ck_assert_double_le(error_of(cases[i][1], td_digamma(cases[i][0]), false), 1);
}

Suite *td_test_suite(void) {
  Suite *suite = suite_create("math");
  TCase *tests = tcase_create("math");
  tcase_set_timeout(tests, 60);
  tcase_add_loop_test(tests, functions_are_accurate, 0, TD_MATH_FUNCTION_COUNT);
  tcase_add_test(tests, digamma_is_right_beside_its_roots);
  suite_add_tcase(suite, tests);
  return suite;
}
