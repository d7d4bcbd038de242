// libdevice has no digamma. This reflects an argument below 1/2, raises a small one by the recurrence, and ends with
// the asymptotic series.
#include "compiler/cuda/digamma.h"

#include <math.h>

// From here on, the series' first omitted term is below 2^-53.
enum { STEPS = 10 };
// Bernoulli's numbers B2, B4, ...
static const double bernoulli[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};

#define BUILD(f, instruction, ...) LLVMBuild##instruction((f)->builder, __VA_ARGS__, "")

static ll_value plus(ll_function *f, ll_value x, double term) {
  return BUILD(f, FAdd, x, ll_real_like(f, x, term));
}

static ll_value over(ll_function *f, double dividend, ll_value x) {
  return BUILD(f, FDiv, ll_real_like(f, x, dividend), x);
}

static ll_value holds(ll_function *f, ll_value x, LLVMRealPredicate predicate, double bound) {
  return BUILD(f, FCmp, predicate, x, ll_real_like(f, x, bound));
}

static ll_value of_large(ll_function *f, ll_value x) {
  ll_value square = over(f, 1, BUILD(f, FMul, x, x)), series = ll_real_like(f, x, 0);
  for (size_t i = TD_COUNT(bernoulli); i > 0; i--)
    series = BUILD(f, FMul, plus(f, series, bernoulli[i - 1] / (2 * (double)i)), square);
  return BUILD(f, FSub, f->math(f, TD_OP_LOG, TD_F64, &x), BUILD(f, FAdd, over(f, 0.5, x), series));
}

ll_value gpu_digamma(ll_function *f, ll_value x) {
  ll_value is_low = holds(f, x, LLVMRealOLT, 0.5), y = BUILD(f, Select, is_low, plus(f, BUILD(f, FNeg, x), 1), x);
  ll_value is_small = holds(f, y, LLVMRealOLT, STEPS), sum = over(f, 1, y);
  for (int i = 1; i < STEPS; i++) sum = BUILD(f, FAdd, sum, over(f, 1, plus(f, y, i)));
  ll_value far = of_large(f, BUILD(f, Select, is_small, plus(f, y, STEPS), y));
  ll_value at_y = BUILD(f, Select, is_small, BUILD(f, FSub, far, sum), far);
  ll_value rest = BUILD(f, FSub, x, LL_CALL(f, "llvm.roundeven", x));
  ll_value angle = BUILD(f, FMul, rest, ll_real_like(f, x, M_PI));
  ll_value reflected = BUILD(f, FSub, at_y, over(f, M_PI, f->math(f, TD_OP_TAN, TD_F64, &angle)));
  ll_value at_pole = BUILD(f, Select, holds(f, x, LLVMRealOEQ, 0), over(f, -1, x), ll_real_like(f, x, NAN));
  return BUILD(f, Select, is_low, BUILD(f, Select, holds(f, rest, LLVMRealOEQ, 0), at_pole, reflected), at_y);
}
