// Both reflect an argument below 1/2, raise a small one by the recurrence, and end with Stirling's series.
#include "core/formats/gamma.h"

#include <math.h>

typedef td_instruction *value;

// From here on, the series' first omitted term is below 2^-53.
enum { STEPS = 10 };
// Bernoulli's numbers B2, B4, ...
static const double bernoulli[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};

static const td_shape *retyped(td_replacer r, value x, td_type type) {
  return td_array_shape(td_replacer_arena(r), type, x->shape->rank, x->shape->dims);
}

static value unary(td_replacer r, td_opcode opcode, value x) {
  return td_replacer_emit(r, opcode, x->shape, NULL, TD_OPERANDS(x));
}

static value binary(td_replacer r, td_opcode opcode, value x, value y) {
  return td_replacer_emit(r, opcode, x->shape, NULL, TD_OPERANDS(x, y));
}

static value with_number(td_replacer r, td_opcode opcode, value x, double y) {
  return binary(r, opcode, x, td_replacer_fill(r, x->shape, y));
}

static value number_with(td_replacer r, td_opcode opcode, double x, value y) {
  return binary(r, opcode, td_replacer_fill(r, y->shape, x), y);
}

static value choose(td_replacer r, value x, td_direction direction, double bound, value on_true, value on_false) {
  value holds = td_replacer_compare(r, direction, x, td_replacer_fill(r, x->shape, bound));
  return td_replacer_emit(r, TD_OP_SELECT, x->shape, NULL, TD_OPERANDS(holds, on_true, on_false));
}

static value except_at(td_replacer r, value x, double place, double answer, value elsewhere) {
  return choose(r, x, TD_DIR_EQ, place, td_replacer_fill(r, x->shape, answer), elsewhere);
}

typedef struct argument {
  value x;
  value y;      // x or 1 - x, whichever is at least 1/2.
  value w;      // y + STEPS if y is below STEPS, and otherwise y.
  value angle;  // Pi times the distance from the nearest whole number to x.
} argument;

static argument reduce_argument(td_replacer r, value given) {
  argument a = {td_replacer_emit(r, TD_OP_CONVERT, retyped(r, given, TD_F64), NULL, TD_OPERANDS(given))};
  a.y = choose(r, a.x, TD_DIR_LT, 0.5, number_with(r, TD_OP_SUBTRACT, 1, a.x), a.x);
  a.w = choose(r, a.y, TD_DIR_LT, STEPS, with_number(r, TD_OP_ADD, a.y, STEPS), a.y);
  a.angle = with_number(r, TD_OP_MULTIPLY, binary(r, TD_OP_SUBTRACT, a.x, unary(r, TD_OP_ROUND_EVEN, a.x)), M_PI);
  return a;
}

// The sum over n = 2, 4, ... of B(n) / (n w^n), and for lgamma of B(n) / (n (n - 1) w^(n - 1)).
static value sum_series(td_replacer r, value w, bool is_lgamma) {
  value inverse = number_with(r, TD_OP_DIVIDE, 1, w), square = binary(r, TD_OP_MULTIPLY, inverse, inverse);
  value sum = td_replacer_fill(r, w->shape, 0);
  for (size_t i = TD_COUNT(bernoulli); i > 0; i--) {
    double n = 2 * (double)i;
    sum = with_number(r, TD_OP_ADD, binary(r, TD_OP_MULTIPLY, sum, square),
                      bernoulli[i - 1] / (is_lgamma ? n * (n - 1) : n));
  }
  return binary(r, TD_OP_MULTIPLY, sum, is_lgamma ? inverse : square);
}

td_instruction *td_replace_lgamma(td_replacer r, td_instruction *x) {
  argument a = reduce_argument(r, x);
  value product = a.y;
  for (int i = 1; i < STEPS; i++) product = binary(r, TD_OP_MULTIPLY, product, with_number(r, TD_OP_ADD, a.y, i));
  value log_less_one = with_number(r, TD_OP_SUBTRACT, unary(r, TD_OP_LOG, a.w), 1);
  value at_w = binary(r, TD_OP_MULTIPLY, with_number(r, TD_OP_SUBTRACT, a.w, 0.5), log_less_one);
  at_w = binary(r, TD_OP_ADD, at_w, with_number(r, TD_OP_ADD, sum_series(r, a.w, true), (log(2 * M_PI) - 1) / 2));
  value at_y = choose(r, a.y, TD_DIR_LT, STEPS, binary(r, TD_OP_SUBTRACT, at_w, unary(r, TD_OP_LOG, product)), at_w);
  at_y = except_at(r, a.y, 1, 0, except_at(r, a.y, 2, 0, at_y));
  value log_sine = unary(r, TD_OP_LOG, unary(r, TD_OP_ABS, unary(r, TD_OP_SIN, a.angle)));
  value reflected = binary(r, TD_OP_SUBTRACT, number_with(r, TD_OP_SUBTRACT, log(M_PI), log_sine), at_y);
  value at_x = choose(r, a.x, TD_DIR_LT, 0.5, except_at(r, a.angle, 0, INFINITY, reflected), at_y);
  return td_replacer_emit(r, TD_OP_CONVERT, x->shape, NULL, TD_OPERANDS(except_at(r, a.y, INFINITY, INFINITY, at_x)));
}

td_instruction *td_replace_digamma(td_replacer r, td_instruction *x) {
  argument a = reduce_argument(r, x);
  value sum = number_with(r, TD_OP_DIVIDE, 1, a.y);
  for (int i = 1; i < STEPS; i++)
    sum = binary(r, TD_OP_ADD, sum, number_with(r, TD_OP_DIVIDE, 1, with_number(r, TD_OP_ADD, a.y, i)));
  value tail = binary(r, TD_OP_ADD, number_with(r, TD_OP_DIVIDE, 0.5, a.w), sum_series(r, a.w, false));
  value at_w = binary(r, TD_OP_SUBTRACT, unary(r, TD_OP_LOG, a.w), tail);
  value at_y = choose(r, a.y, TD_DIR_LT, STEPS, binary(r, TD_OP_SUBTRACT, at_w, sum), at_w);
  value reflected = binary(r, TD_OP_SUBTRACT, at_y, number_with(r, TD_OP_DIVIDE, M_PI, unary(r, TD_OP_TAN, a.angle)));
  value at_x = choose(r, a.x, TD_DIR_LT, 0.5, except_at(r, a.angle, 0, NAN, reflected), at_y);
  return td_replacer_emit(r, TD_OP_CONVERT, x->shape, NULL, TD_OPERANDS(at_x));
}
