// How far from the evaluator's result a right answer to one instruction may be.
#include <math.h>

#include "compiler/lower/stages.h"
#include "tests/fuzz/differential/judge.h"

// In units of a type's epsilon.
enum { FUNCTION_ERROR = 4, COMPLEX_FUNCTION_ERROR = 128, ALGORITHM_ERROR = 32, MOST_ERROR = 512 };

// Of the real and imaginary parts of an array.
typedef struct summary {
  bool has_nan, has_infinity, has_zero, has_negative, has_positive;
  long double largest, smallest;  // Finite magnitudes other than 0.
  long double quantum;            // The largest power of two that divides them all.
} summary;

static void take_in(summary *s, double x) {
  s->has_nan |= isnan(x) != 0;
  s->has_infinity |= isinf(x) != 0;
  s->has_zero |= x == 0;
  s->has_negative |= x < 0;
  s->has_positive |= x > 0;
  if (!isfinite(x) || x == 0) return;
  int exponent = 0;
  uint64_t digits = (uint64_t)(frexp(fabs(x), &exponent) * 0x1p53);
  s->quantum = TD_MIN(s->quantum, ldexp(1, exponent - 53 + __builtin_ctzll(digits)));
  s->largest = TD_MAX(s->largest, fabs(x));
  s->smallest = TD_MIN(s->smallest, fabs(x));
}

static bool is_complex(const datum *array) {
  return td_type_is(array->shape->type, TD_CLASS_COMPLEX);
}

static bool is_inexact_type(const datum *array) {
  return td_type_is(array->shape->type, TD_CLASS_INEXACT);
}

static summary summarize(size_t count, datum *const *arrays) {
  summary s = {.smallest = 0x1p1023, .quantum = 0x1p1023};
  for (size_t k = 0; k < count; k++) {
    for (int64_t i = 0, end = count_of(arrays[k]); i < end; i++) {
      td_eval_number x = number_at(arrays[k], i);
      take_in(&s, (double)creall(x));
      if (is_complex(arrays[k])) take_in(&s, (double)cimagl(x));
    }
  }
  return s;
}

static bool is_finite(summary s) {
  return !s.has_nan && !s.has_infinity;
}

// Nothing that is made of a few such numbers overflows or underflows in f32.
static bool is_moderate(summary s) {
  return is_finite(s) && s.largest <= 0x1p20 && s.smallest >= 0x1p-20;
}

// Away from the axes, where complex functions have their cuts.
static bool is_plain(summary s) {
  return is_finite(s) && !s.has_zero && s.largest <= 8 && s.smallest >= 0x1p-4;
}

static bool are_exact(size_t count, datum *const *values) {
  for (size_t i = 0; i < count; i++) {
    if (values[i]->relative_error || values[i]->absolute_error) return false;
  }
  return true;
}

static bool has_known_bits(datum *array) {
  return are_exact(1, &array) && (array->is_given || !summarize(1, &array).has_nan);
}

static td_type working_type(td_type type) {
  return td_type_of(type)->bits < 32 || td_type_is(type, TD_CLASS_BITS) ? TD_F32 : type;
}

// Narrow floats are computed in f32 and then rounded.
static double error_of(td_type type, double units) {
  return working_type(type) == type ? units * precision_of(type).epsilon : precision_of(type).epsilon;
}

static bool is_tight(td_type type, double error) {
  return error <= fmin(MOST_ERROR * precision_of(type).epsilon, 0.125);
}

// Whether every partial sum of such terms is a number of the type.
static bool sums_exactly(td_type type, long double quantum, long double total) {
  precision p = precision_of(type);
  return total <= 2 * quantum / p.epsilon && total <= p.largest && quantum >= p.least;
}

// ---- Elementwise ----

static td_eval_element element_for(const datum *operand, int64_t index) {
  return td_eval_load(operand->shape->type, operand->data, operand->shape->rank ? index : 0);
}

// One end of the range that an element may have. An infinity may have been the largest number.
static td_eval_element displaced(const datum *operand, int64_t index, bool upward) {
  td_eval_element element = element_for(operand, index);
  if (!operand->relative_error) return element;
  precision p = precision_of(operand->shape->type);
  long double x = creall(td_eval_decode(operand->shape->type, element));
  if (isinf(x)) x = copysignl(p.largest, x);
  long double distance = (operand->relative_error + p.epsilon) * (fabsl(x) + p.floor);
  return td_eval_encode(operand->shape->type, upward ? x + distance : x - distance);
}

// How far the errors of the operands can move the result, by trying the corners of their ranges.
static double spread(const td_instruction *instruction, datum *const *operands, const datum *result) {
  td_type type = result->shape->type;
  long double most = 0, floor = is_inexact_type(result) ? precision_of(type).floor : 0;
  for (int64_t i = 0; i < count_of(result); i++) {
    long double middle = creall(number_at(result, i));
    for (unsigned corner = 0; corner < 1U << instruction->operand_count; corner++) {
      td_eval_element moved[3] = {0};
      for (size_t k = 0; k < instruction->operand_count; k++) moved[k] = displaced(operands[k], i, corner >> k & 1);
      long double x = creall(td_eval_decode(type, td_eval_apply(instruction, moved)));
      if (x == middle || (isnan(x) && isnan(middle))) continue;
      if (!floor || !isfinite(x) || !isfinite(middle)) return INFINITY;
      most = fmaxl(most, fabsl(x - middle) / (fabsl(middle) + floor));
    }
  }
  return (double)most;
}

static bool multiplies_exactly(datum *const *operands, const datum *result) {
  for (int64_t i = 0; i < count_of(result); i++) {
    long double x = creall(number_at(operands[0], i)), y = creall(number_at(operands[1], i));
    long double product = creall(number_at(result, i));
    if (!isfinite(x) || !isfinite(y)) continue;
    if (x * y != product || (result->shape->type == TD_F64 && fmal(x, y, -product) != 0)) return false;
  }
  return true;
}

static bool bound_complex(const td_instruction *instruction, datum *const *operands, datum *result) {
  td_opcode opcode = instruction->opcode;
  size_t count = instruction->operand_count;
  if (!are_exact(count, operands)) return false;
  summary s = summarize(count, operands);
  switch (opcode) {
  case TD_OP_MULTIPLY:
    if (is_finite(s) && sums_exactly(result->shape->type, s.quantum * s.quantum, 2 * s.largest * s.largest))
      return true;
    // fallthrough
  case TD_OP_ABS:
  case TD_OP_SIGN: result->relative_error = error_of(result->shape->type, FUNCTION_ERROR); return is_moderate(s);
  case TD_OP_CLAMP:
  case TD_OP_MAXIMUM:
  case TD_OP_MINIMUM: return !s.has_nan && !s.has_zero;
  default:
    if (opcode != TD_OP_DIVIDE && !td_op_is(opcode, TD_IS_TRANSCENDENTAL)) return true;
    // Near a zero of the function, only its distance counts.
    result->relative_error = result->absolute_error = error_of(result->shape->type, COMPLEX_FUNCTION_ERROR);
    return is_plain(s) && summarize(1, &result).largest <= 64;
  }
}

// The error of a real op on exact operands. An inexact product has one since it may be fused into a sum.
static double own_error(td_opcode opcode, datum *const *operands, const datum *result) {
  td_type type = result->shape->type;
  if (!td_type_is(type, TD_CLASS_FLOAT) || opcode == TD_OP_SQRT) return 0;
  if (td_op_is(opcode, TD_IS_TRANSCENDENTAL)) return error_of(type, FUNCTION_ERROR);
  bool may_fuse = opcode == TD_OP_MULTIPLY && working_type(type) == type;
  return may_fuse && !multiplies_exactly(operands, result) ? error_of(type, 1) : 0;
}

static bool has_signalling_nan(const datum *array) {
  td_type type = array->shape->type;
  const td_type_info *info = td_type_of(type);
  if (info->type_class != TD_CLASS_FLOAT || info->encoding != TD_ENCODING_IEEE) return false;
  for (int64_t i = 0; i < td_shape_element_count(array->shape); i++) {
    uint64_t code = td_load_bits(type, array->data, (size_t)i);
    if (isnan(td_float_decode(type, code)) && !(code >> (info->mantissa_bits - 1) & 1)) return true;
  }
  return false;
}

static bool shows_nan_bits(const td_instruction *instruction, datum *const *operands, datum *result) {
  td_opcode opcode = instruction->opcode;
  if (instruction->attributes->total_order) return !has_known_bits(operands[0]) || !has_known_bits(operands[1]);
  // C leaves open whether a signalling NaN to the power 0 is 1.
  if (opcode == TD_OP_POWER && (has_signalling_nan(operands[0]) || has_signalling_nan(operands[1]))) return true;
  if (td_type_of(result->shape->type)->encoding != TD_ENCODING_NO_NAN) return false;
  // Here a NaN becomes a zero that has its sign.
  if (opcode == TD_OP_CONVERT) return summarize(1, operands).has_nan;
  bool makes_nan = opcode == TD_OP_DIVIDE || opcode == TD_OP_REMAINDER || td_op_is(opcode, TD_IS_TRANSCENDENTAL);
  return makes_nan && summarize(1, &result).has_zero;
}

static bool bound_elementwise(const td_instruction *instruction, datum *const *operands, datum *result) {
  td_opcode opcode = instruction->opcode;
  size_t count = instruction->operand_count;
  if (shows_nan_bits(instruction, operands, result)) return false;
  if (is_complex(operands[0])) return bound_complex(instruction, operands, result);
  result->relative_error = own_error(opcode, operands, result);
  if (opcode == TD_OP_LGAMMA || opcode == TD_OP_DIGAMMA) {
    // On a GPU they cancel near their roots.
    if (result->shape->type == TD_F64)
      result->relative_error = result->absolute_error = error_of(TD_F64, ALGORITHM_ERROR);
    return are_exact(count, operands);
  }
  if (are_exact(count, operands)) return true;
  // Corners tell nothing of an op that can differ between them.
  bool seeks_equality = opcode == TD_OP_COMPARE && instruction->attributes->direction <= TD_DIR_NE;
  if (seeks_equality || opcode == TD_OP_REMAINDER || is_complex(result)) return false;
  for (size_t i = 0; i < count; i++) {
    if (operands[i]->absolute_error) return false;
  }
  double moved = spread(instruction, operands, result);
  if (!is_inexact_type(result)) return moved == 0;
  // Rounding counts too, and leaves the sign of a zero open.
  result->relative_error += moved + precision_of(result->shape->type).epsilon;
  return is_tight(result->shape->type, result->relative_error);
}

// ---- Sums ----

// The relative error of an array, or infinity if it has any other.
static double error_in_sum(const datum *array, summary s) {
  bool underflows = array->relative_error && (s.has_zero || s.smallest < precision_of(array->shape->type).floor);
  return array->absolute_error || underflows ? INFINITY : 2 * array->relative_error;
}

static bool bound_rounded_sum(datum *result, double error, bool may_cancel, long double total) {
  td_type type = result->shape->type;
  result->relative_error = precision_of(type).epsilon + (may_cancel ? 0 : error);
  result->absolute_error = may_cancel ? error * (double)total : 0;
  return is_tight(type, error) && total <= precision_of(type).largest / 2;
}

// Of at most `terms` elements of the array and copies of the init value.
static bool bound_sum(datum *array, datum *init, int64_t terms, datum *result) {
  td_type type = result->shape->type;
  datum *both[] = {array, init};
  summary s = summarize(2, both);
  long double total = s.largest * (long double)terms;
  if (are_exact(2, both) && sums_exactly(type, s.quantum, total)) return true;
  double error = error_in_sum(array, summarize(1, &array)) + (double)terms * precision_of(type).epsilon;
  bool may_cancel = (s.has_negative && s.has_positive) || is_complex(array);
  return is_moderate(s) && are_exact(1, &init) && bound_rounded_sum(result, error, may_cancel, total);
}

// The reducer is one of those that the generator makes, so its order can only show in these ways.
static bool bound_fold(const td_instruction *combined, datum *array, datum *init, int64_t terms, datum *result) {
  if (!is_inexact_type(result)) return true;
  datum *both[] = {array, init};
  summary s = summarize(2, both);
  switch (combined->opcode) {
  case TD_OP_ADD: return bound_sum(array, init, terms, result);
  case TD_OP_MULTIPLY: {
    long double quantum = powl(s.quantum, (long double)terms), most = powl(s.largest, (long double)terms);
    return !is_complex(array) && are_exact(2, both) && s.quantum <= 1 && s.largest >= 1 &&
           sums_exactly(result->shape->type, quantum, most);
  }
  case TD_OP_MAXIMUM:
  case TD_OP_MINIMUM:
    result->relative_error = fmax(array->relative_error, init->relative_error);
    result->absolute_error = fmax(array->absolute_error, init->absolute_error);
    return !is_complex(array);
  default: return are_exact(2, both) && !s.has_nan;
  }
}

static int64_t product_of(td_ints sizes) {
  int64_t product = 1;
  for (size_t i = 0; i < sizes.count; i++) product *= sizes.items[i];
  return product;
}

static bool bound_reduction(const td_instruction *instruction, datum *const *operands, const data_list *results) {
  const td_instruction *root = instruction->called[0]->root;
  int64_t terms = instruction->opcode == TD_OP_REDUCE ? count_of(operands[0]) / TD_MAX(count_of(results->items[0]), 1)
                                                      : product_of(instruction->attributes->window.size);
  for (size_t k = 0; k < results->count; k++) {
    const td_instruction *combined = root->opcode == TD_OP_TUPLE ? root->operands[k] : root;
    if (!bound_fold(combined, operands[k], operands[results->count + k], terms + 1, results->items[k])) return false;
  }
  return true;
}

static bool bound_contraction(const td_instruction *instruction, datum *const *operands, datum *result) {
  if (!is_inexact_type(result)) return !is_inexact_type(operands[0]) && !is_inexact_type(operands[1]);
  const td_attributes *attributes = instruction->attributes;
  bool is_dot = instruction->opcode != TD_OP_CONVOLUTION;
  const int64_t *dims = operands[1]->shape->dims;
  int64_t terms = is_dot ? 1 : product_of(attributes->window.size) * dims[attributes->conv.kernel_input_feature];
  for (size_t i = 0; i < attributes->dot.rhs_contracting.count; i++)
    terms *= dims[attributes->dot.rhs_contracting.items[i]];
  if (is_complex(result)) terms *= 2;
  summary a = summarize(1, operands), b = summarize(1, operands + 1);
  // Padding may be skipped, or multiplied.
  if ((!is_dot || is_complex(result)) && !is_finite(b)) return false;
  if (!is_finite(a) || !is_finite(b)) {
    if (is_complex(result) || td_type_of(result->shape->type)->encoding == TD_ENCODING_NO_NAN) return false;
  }
  bool is_double = true;
  for (int i = 0; i < 3; i++)
    is_double &= precision_of(working_type((i < 2 ? operands[i] : result)->shape->type)).epsilon < 1e-10;
  td_type working = is_double ? TD_F64 : TD_F32;
  long double total = a.largest * b.largest * (long double)terms;
  bool fits = sums_exactly(working, a.quantum, a.largest) && sums_exactly(working, b.quantum, b.largest);
  // TF32 has the digits of an f16.
  bool may_round = td_ints_equal(attributes->operand_precision, TD_INTS(1, 1));
  if (may_round && !(are_exact(2, operands) && sums_exactly(TD_F16, a.quantum, a.largest) &&
                     sums_exactly(TD_F16, b.quantum, b.largest)))
    return false;
  if (are_exact(2, operands) && fits && sums_exactly(working, a.quantum * b.quantum, total)) return true;
  double error = error_in_sum(operands[0], a) + error_in_sum(operands[1], b) + error_of(working, (double)terms + 2);
  bool may_cancel = a.has_negative || b.has_negative || is_complex(result);
  return is_moderate(a) && is_moderate(b) && bound_rounded_sum(result, error, may_cancel, total);
}

// ---- Algorithms, whose errors go by the size of the whole array ----

static bool bound_by_scale(const data_list *results, long double scale) {
  summary s = summarize(results->count, results->items);
  for (size_t k = 0; k < results->count; k++) {
    td_type type = results->items[k]->shape->type;
    results->items[k]->relative_error = error_of(type, 1);
    results->items[k]->absolute_error = error_of(working_type(type), ALGORITHM_ERROR) * (double)(s.largest + scale);
  }
  return is_finite(s);
}

static bool is_diagonally_dominant(const datum *matrices) {
  int64_t n = matrices->shape->dims[matrices->shape->rank - 1];
  for (int64_t i = 0; i < count_of(matrices); i++) {
    td_eval_number x = number_at(matrices, i);
    if (i % n == i / n % n ? !(creall(x) >= 1 && cimagl(x) == 0) : !(cabsl(x) * (long double)n <= 0.8)) return false;
  }
  return true;
}

static bool bound_algorithm(const td_instruction *instruction, datum *const *operands, const data_list *results) {
  const td_attributes *attributes = instruction->attributes;
  summary s = summarize(instruction->operand_count, operands);
  if (!are_exact(instruction->operand_count, operands) || !is_moderate(s)) return false;
  switch (instruction->opcode) {
  case TD_OP_FFT: {
    long double gain = sqrtl((long double)TD_MAX(product_of(attributes->fft_length), 1));
    bool forward = attributes->fft_type == TD_FFT_FORWARD || attributes->fft_type == TD_FFT_REAL;
    return bound_by_scale(results, forward ? s.largest * gain : s.largest / gain);
  }
  case TD_OP_CHOLESKY:
  case TD_OP_TRIANGULAR_SOLVE: return is_diagonally_dominant(operands[0]) && bound_by_scale(results, 0);
  default: {
    // Batch normalization, with a variance that is not negative.
    size_t variance = instruction->opcode == TD_OP_BATCH_NORM_GRAD ? 3 : 4;
    if (variance < instruction->operand_count && summarize(1, operands + variance).has_negative) return false;
    int64_t terms = count_of(operands[0]) / TD_MAX(count_of(operands[1]), 1);
    return s.largest <= 4 && terms <= 256 && bound_by_scale(results, s.largest * s.largest * sqrtl((long double)terms));
  }
  }
}

// ---- The rest ----

static bool bound_moved(const td_instruction *instruction, datum *const *operands, const data_list *results) {
  for (size_t k = 0; k < results->count; k++) {
    datum *result = results->items[k];
    result->is_given = true;
    for (size_t i = 0; i < instruction->operand_count; i++) {
      const datum *operand = operands[i]->shape->tuple_size ? operands[i]->elements[0] : operands[i];
      if (operand->shape->type != result->shape->type && operand->shape->type != TD_TUPLE) continue;
      result->relative_error = fmax(result->relative_error, operand->relative_error);
      result->absolute_error = fmax(result->absolute_error, operand->absolute_error);
      result->is_given &= operand->is_given;
    }
  }
  return true;
}

static bool has_strict_order(const td_instruction *instruction, datum *const *operands) {
  bool is_total = !instruction->called_count || instruction->called[0]->root->attributes->total_order;
  return are_exact(instruction->operand_count, operands) &&
         (is_total ? has_known_bits(operands[0]) : !summarize(1, operands).has_nan);
}

static bool bound_draws(const td_instruction *instruction, datum *const *operands, datum *result) {
  long double a = creall(number_at(operands[0], 0)), b = creall(number_at(operands[1], 0));
  bool is_normal = instruction->attributes->distribution == TD_DISTRIBUTION_NORMAL;
  result->absolute_error = (double)(is_normal ? 16 * b : b - a);
  return is_inexact_type(result) && is_plain(summarize(2, operands)) && are_exact(2, operands) && 0 < a && a < b;
}

// A GPU combines the updates of a large scatter among themselves first.
static bool bound_scatter(const td_instruction *scatter, datum *const *operands, datum *result, bool is_sharded) {
  const td_shape *updates = scatter->operands[scatter->operand_count - 1]->shape;
  const td_instruction *root = scatter->called[0]->root;
  while (root->opcode == TD_OP_GET_TUPLE_ELEMENT && root->operands[0]->opcode == TD_OP_TUPLE)
    root = root->operands[0]->operands[root->attributes->index];
  td_opcode opcode = root->opcode;
  int64_t windows = 1;
  for (size_t d = 0; d < updates->rank; d++)
    windows *= td_ints_contain(scatter->attributes->index_dims.window_dims, (int64_t)d) ? 1 : updates->dims[d];
  if (!are_exact(scatter->operand_count, operands)) return false;
  if (!td_type_is(updates->type, TD_CLASS_INEXACT) || (opcode != TD_OP_ADD && opcode != TD_OP_MULTIPLY)) return true;
  return windows < TD_LEAST_FOLDED_WINDOWS &&
         (!is_sharded || bound_fold(root, operands[2], operands[0], windows + 1, result));
}

bool bound_errors(const td_instruction *instruction, datum *const *operands, const data_list *results,
                  bool is_sharded) {
  td_opcode opcode = instruction->opcode;
  datum *result = results->items[0];
  if (td_op_is(opcode, TD_IS_ELEMENTWISE) && opcode != TD_OP_SELECT) {
    return bound_elementwise(instruction, operands, result);
  }
  switch (opcode) {
  case TD_OP_BITCAST:
  case TD_OP_BITCAST_CONVERT: result->is_given = true; return has_known_bits(operands[0]);
  // The generator gives these exact computations, and they apply them in a known order.
  case TD_OP_MAP: return are_exact(instruction->operand_count, operands);
  case TD_OP_SCATTER: return bound_scatter(instruction, operands, result, is_sharded);
  case TD_OP_SORT:
  case TD_OP_TOPK: return has_strict_order(instruction, operands);
  case TD_OP_SELECT_AND_SCATTER:
    return has_strict_order(instruction, operands) &&
           bound_fold(instruction->called[1]->root, operands[1], operands[2],
                      product_of(instruction->attributes->window.size) + 1, result);
  case TD_OP_REDUCE:
  case TD_OP_REDUCE_WINDOW: return bound_reduction(instruction, operands, results);
  case TD_OP_CONVOLUTION:
  case TD_OP_RAGGED_DOT:
  case TD_OP_DOT: return bound_contraction(instruction, operands, result);
  case TD_OP_BATCH_NORM_GRAD:
  case TD_OP_BATCH_NORM_INFERENCE:
  case TD_OP_BATCH_NORM_TRAINING:
  case TD_OP_CHOLESKY:
  case TD_OP_FFT:
  case TD_OP_TRIANGULAR_SOLVE: return bound_algorithm(instruction, operands, results);
  case TD_OP_RNG: return bound_draws(instruction, operands, result);
  case TD_OP_RNG_STATE: return false;
  default: return bound_moved(instruction, operands, results);
  }
}
