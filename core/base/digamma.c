#include "core/base/digamma.h"

#include <math.h>

#include "core/base/arena.h"

typedef float quad __attribute__((mode(TF)));
// The C library declares them for GCC only.
quad quad_log(quad x) __asm__("logf128");
quad quad_tan(quad x) __asm__("tanf128");

// Bernoulli's numbers B2, B4, ... From LEAST_LARGE on, the first term left out is below 2^-113.
static const double bernoulli[][2] = {
    {1, 6},       {-1, 30},       {1, 42},       {-1, 30},           {5, 66},     {-691, 2730}, {7, 6}, {-3617, 510},
    {43867, 798}, {-174611, 330}, {854513, 138}, {-236364091, 2730}, {8553103, 6}};
enum { LEAST_LARGE = 32 };

static quad of_positive(quad x) {
  // The sum of the reciprocals that the recurrence passes, as a fraction.
  quad numerator = 0, denominator = 1, series = 0;
  for (int i = 0; i < LEAST_LARGE && x < LEAST_LARGE; i++) {
    numerator = numerator * x + denominator;
    denominator *= x;
    x += 1;
  }
  quad square = 1 / (x * x);
  for (size_t i = TD_COUNT(bernoulli); i > 0; i--)
    series = (series + (quad)bernoulli[i - 1][0] / (bernoulli[i - 1][1] * 2 * (double)i)) * square;
  return quad_log(x) - 1 / (2 * x) - series - numerator / denominator;
}

long double td_digamma(long double x) {
  if (x == 0) return -1 / x;
  if (x > 0) return (long double)of_positive(x);
  long double rest = x - rintl(x);
  if (rest == 0 || isnan(rest)) return NAN;
  quad pi = (quad)0x1.921fb54442d18p+1 + 0x1.1a62633145c07p-53 + -0x1.f1976b7ed8fbcp-109;
  return (long double)(of_positive(1 - (quad)x) - pi / quad_tan(pi * rest));
}
