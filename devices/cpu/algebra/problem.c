#include "devices/cpu/algebra/problem.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

td_matrix td_take_matrix(td_problem *p, td_type type, int64_t rows, int64_t columns) {
  td_matrix taken = td_by_columns(type, p->work, rows, columns, TD_MAX(rows, 1));
  int64_t bytes = TD_ROUND_UP(rows * columns * taken.entry_bytes, 64);
  if (bytes > p->work_end - p->work) abort();
  p->work += bytes;
  return taken;
}

td_matrix td_take_copy(td_problem *p, td_matrix from) {
  td_matrix copy = td_take_matrix(p, from.type, from.rows, from.columns);
  td_copy_matrix(copy, from);
  return copy;
}

int td_work_length(const td_problem *p, td_type type) {
  return (int)TD_MIN((p->work_end - p->work) / (int64_t)td_type_size(type), INT_MAX);
}

// The largest entry is left well above 1, so that the small ones of a graded matrix do not vanish.
int td_safe_exponent(td_type type, double largest) {
  int limit = td_real_type(type) == TD_F32 ? 32 : 256;
  return largest == 0 || !isfinite(largest) || abs(ilogb(largest)) <= limit ? 0 : limit - ilogb(largest);
}

void td_spoil_results(const td_problem *p) {
  for (size_t i = 0; i < TD_MOST_ARRAYS; i++) {
    if (p->out[i].type != TD_S32 && p->out[i].rows && p->out[i].columns) td_fill_with_nan(p->out[i], TD_WHOLE);
  }
}
