// Tridiagonal systems, by elimination with partial pivoting.
#include <math.h>

#include "core/evaluator/step.h"
#include "core/hlo/custom_calls.h"

// A row has three neighbouring coefficients, and then its right side.
enum { COEFFICIENTS = 3 };

size_t td_eval_tridiagonal_scratch(const td_instruction *instruction) {
  const int64_t *sizes = instruction->shape->dims + instruction->shape->rank - 2;
  return (size_t)(sizes[0] * (COEFFICIENTS + sizes[1])) * sizeof(td_eval_number);
}

// Makes a row start one column later.
static void shift(td_eval_number *row) {
  for (int k = 0; k < COEFFICIENTS; k++) row[k] = k + 1 < COEFFICIENTS ? row[k + 1] : 0;
}

// Both rows start at one column.
static void eliminate(td_eval_number *row, td_eval_number *below, int64_t length) {
  bool swaps = cabsl(below[0]) > cabsl(row[0]);
  for (int64_t k = 0; swaps && k < length; k++) {
    td_eval_number old = row[k];
    row[k] = below[k];
    below[k] = old;
  }
  td_eval_number factor = row[0] == 0 ? below[0] : below[0] / row[0];
  for (int64_t k = 0; k < length; k++) below[k] -= factor * row[k];
}

static long double least_pivot(td_type type, const td_eval_number *rows, int64_t n, int64_t length) {
  const td_type_info *real = td_type_of(td_type_is(type, TD_CLASS_COMPLEX) ? td_type_of(type)->component : type);
  long double largest = 0;
  for (int64_t i = 0; i < n * COEFFICIENTS; i++) {
    td_eval_number entry = rows[i / COEFFICIENTS * length + i % COEFFICIENTS];
    largest = fmaxl(largest, fmaxl(fabsl(creall(entry)), fabsl(cimagl(entry))));
  }
  return fmaxl(ldexpl(largest, -real->mantissa_bits), ldexpl(1, 1 - real->bias));
}

td_status td_eval_tridiagonal_solve(const td_eval_step *step) {
  const td_eval_value *b = step->in[COEFFICIENTS];
  int64_t n = b->shape->dims[b->shape->rank - 2], width = b->shape->dims[b->shape->rank - 1],
          length = COEFFICIENTS + width;
  td_eval_number *rows = TD_NEW(step->arena, td_eval_number, (size_t)(n * length));
  for (int64_t first = 0; first * width < b->count; first += n) {
    for (int64_t i = 0; i < n; i++) {
      TD_TRY(td_eval_spend(step->run, 4 * length));
      td_eval_number *row = rows + i * length;
      for (int k = 0; k < COEFFICIENTS; k++)
        row[k] = k == 2 && i == n - 1 ? 0 : td_eval_get_number(step->in[k], first + i);
      for (int64_t j = 0; j < width; j++) row[COEFFICIENTS + j] = td_eval_get_number(b, (first + i) * width + j);
      if (i) eliminate(row - length, row, length);
      shift(row);
    }
    long double least =
        td_custom_call_has(step->attributes, TD_LIFTS_PIVOTS) ? least_pivot(b->shape->type, rows, n, length) : 0;
    bool is_singular = false;
    for (int64_t i = n - 1; i >= 0; i--) {
      TD_TRY(td_eval_spend(step->run, 4 * length));
      td_eval_number *row = rows + i * length;
      if (cabsl(row[0]) < least) row[0] = (row[0] == 0 ? 1 : row[0] / cabsl(row[0])) * least;
      is_singular |= row[0] == 0;
      for (int64_t j = COEFFICIENTS; j < length; j++) {
        for (int64_t k = 1; k < COEFFICIENTS && i + k < n; k++) row[j] -= row[k] * row[k * length + j];
        row[j] /= row[0];
      }
    }
    for (int64_t i = 0; i < n * width; i++) {
      td_eval_number x = rows[i / width * length + COEFFICIENTS + i % width];
      td_eval_set_number(step->out[0], first * width + i,
                         is_singular ? __builtin_complex((double)NAN, (double)NAN) : x);
    }
  }
  return NULL;
}
