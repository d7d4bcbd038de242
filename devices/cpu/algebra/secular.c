#include "devices/cpu/algebra/secular.h"

#include <math.h>
#include <stddef.h>

enum { LANES = 8, MOST_ITERATIONS = 40 };
// The vectors are made from the distances to the root, so those need all the digits of an f32.
static const double tolerance = 0x1p-28;

typedef double vector __attribute__((vector_size(LANES * sizeof(double))));
typedef float floats __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

typedef struct equation {
  const float *d, *z;
  bool is_squared;
  double origin;  // The pole that is nearest to the root. All else is measured from there.
} equation;

TD_INLINE double pole(const equation *e, int64_t i) {
  return (e->is_squared ? (double)e->d[i] * e->d[i] : e->d[i]) - e->origin;
}

// The terms z^2 / (pole - x) of some poles, and their derivative.
typedef struct terms {
  double value, slope;
} terms;

TD_INLINE terms add_terms(const equation *e, int64_t first, int64_t end, double x) {
  const vector places = {0, 1, 2, 3, 4, 5, 6, 7};
  vector value = {0}, slope = {0};
  for (int64_t next = first; next < end; next += LANES) {
    // The last vector reaches back, or else forward, over poles that it does not count.
    int64_t i = next + LANES <= end ? next : end < LANES ? 0 : end - LANES;
    vector d = __builtin_convertvector(*(const floats *)(e->d + i), vector);
    vector z = __builtin_convertvector(*(const floats *)(e->z + i), vector);
    vector ratio = z / ((e->is_squared ? d * d : d) - e->origin - x);
    if (next + LANES > end) {
      __typeof__(places > 0) counts = (places >= (double)(next - i)) & (places < (double)(end - i));
      ratio = (vector)((__typeof__(counts))ratio & counts);
    }
    value += ratio * z;
    slope += ratio * ratio;
  }
  vector both = __builtin_shufflevector(value, slope, 0, 8, 2, 10, 4, 12, 6, 14) +
                __builtin_shufflevector(value, slope, 1, 9, 3, 11, 5, 13, 7, 15);
  both += __builtin_shufflevector(both, both, 4, 5, 6, 7, 0, 1, 2, 3);
  both += __builtin_shufflevector(both, both, 2, 3, 0, 1, 6, 7, 4, 5);
  return (terms){both[0], both[1]};
}

// Stands in for each group of terms by one term at its nearest pole and a constant, and steps to the root of that.
TD_INLINE double find_step(double value, terms below, terms above, double to_below, double to_above, bool is_last) {
  double a = (to_below + to_above) * value - to_below * to_above * (below.slope + above.slope);
  double b = to_below * to_above * value, c = value - to_below * below.slope - to_above * above.slope;
  double root = sqrt(fabs(a * a - 4 * b * c)) * (is_last ? -1 : 1);
  return (a > 0) != is_last ? 2 * b / (a + root) : (a - root) / (2 * c);
}

// It keeps the root between `low` and `high`, and halves that range wherever a step would leave it.
TD_INLINE double find_root(equation *e, int64_t count, int64_t number, double rho) {
  bool is_last = number == count - 1;
  int64_t split = is_last ? number : number + 1;
  e->origin = pole(e, number);
  double low = 0, high = is_last ? 0 : pole(e, split);
  for (int64_t i = 0; is_last && i < count; i++) high += 2 * rho * e->z[i] * e->z[i];
  double x = high / 2;
  for (int turn = 0; turn < MOST_ITERATIONS; turn++) {
    terms below = add_terms(e, 0, split, x), above = add_terms(e, split, count, x);
    double value = 1 / rho + below.value + above.value;
    *(value < 0 ? &low : &high) = x;
    if (!turn && !is_last && value < 0) {
      e->origin = 0;
      e->origin = pole(e, split);
      low = x = -x;
      high = 0;
    }
    double step = find_step(value, below, above, pole(e, split - 1) - x, pole(e, split) - x, is_last);
    // Each step doubles the digits, so the one that has half of them is the last.
    if (step * step <= tolerance * x * x && (turn || step == 0)) return x + step;
    x = x + step > low && x + step < high ? x + step : (low + high) / 2;
  }
  return NAN;
}

bool TD_OF_THIS_LEVEL(td_solve_secular)(int64_t count, int64_t number, const float *d, const float *z, double rho,
                                        float *root, float *restrict differences, float *restrict sums) {
  if (count < LANES) return false;
  equation e = {d, z, sums != NULL};
  double x = find_root(&e, count, number, rho), origin = e.origin;
  if (sums) {
    origin = sqrt(origin);
    x /= origin + sqrt(e.origin + x);
    for (int64_t i = 0; i < count; i++) sums[i] = (float)(d[i] + origin + x);
  }
  for (int64_t i = 0; i < count; i++) differences[i] = (float)(d[i] - origin - x);
  *root = (float)(origin + x);
  return isfinite(x);
}
