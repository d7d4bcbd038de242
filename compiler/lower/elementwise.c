// What the elementwise ops mean on real numbers, where that is more than the machine's instruction.
#include <math.h>

#include "compiler/lower/element.h"

// x / 0 is all ones and x % 0 is x. The one division that overflows wraps.
static kir_node *divide_integers(td_opcode opcode, kir_node *a, kir_node *b) {
  kir_node *by_zero = kir_is(b, TD_DIR_EQ, 0);
  kir_node *negates =
      td_type_is(a->type, TD_CLASS_SIGNED) ? kir_is(b, TD_DIR_EQ, -1) : kir_integer(a->stage, TD_PRED, 0);
  // The choice depends on `b` alone, so a constant stays one. LLVM would drop a division by a choice between 1 and a
  // constant vector that has a zero in any lane.
  kir_node *result = kir_binary(opcode, a, kir_select(kir_or(by_zero, negates), kir_like(b, 1), b));
  if (opcode != TD_OP_DIVIDE) return kir_select(by_zero, a, result);
  return kir_select(by_zero, kir_like(a, -1), kir_select(negates, kir_negate(a), result));
}

static kir_node *integer_power(kir_node *base, kir_node *exponent, int bits) {
  // An odd base's powers repeat after 2^(bits - 2), but an even base's stay 0: so every bit of the exponent counts.
  kir_node *one = kir_like(base, 1), *result = one, *square = base;
  for (int bit = 0; bit < bits; bit++) {
    kir_node *is_set = kir_is(kir_and(exponent, kir_bits_like(exponent, KIR_BIT(bit))), TD_DIR_NE, 0);
    result = kir_mul(result, kir_select(is_set, square, one));
    square = kir_mul(square, square);
  }
  if (!td_type_is(base->type, TD_CLASS_SIGNED)) return result;
  kir_node *is_unit = kir_is(kir_abs(base), TD_DIR_EQ, 1);
  return kir_select(kir_or(kir_is(exponent, TD_DIR_GE, 0), is_unit), result, kir_like(base, 0));
}

static td_element shift(td_opcode opcode, td_element a, td_element b) {
  int bits = td_type_of(a.type)->bits;
  kir_node *count = td_element_to_bits(b), *word = td_element_to_bits(a);
  if (opcode == TD_OP_SHIFT_RIGHT_ARITHMETIC) {
    kir_node *extended = td_element_from_bits(td_type_with(TD_CLASS_SIGNED, bits), word).value;
    count = kir_bitcast(extended->type, kir_min(count, kir_like(count, bits - 1)));
    return td_element_from_bits(a.type, kir_binary(opcode, extended, count));
  }
  kir_node *shifted = kir_select(kir_is(count, TD_DIR_LT, bits), kir_binary(opcode, word, count), kir_like(word, 0));
  return td_element_from_bits(a.type, shifted);
}

static td_element lower_integer(td_opcode opcode, td_type type, const td_element *operands) {
  int bits = td_type_of(type)->bits;
  bool is_signed = td_type_is(type, TD_CLASS_SIGNED), is_unary = td_op_of(opcode)->arity == 1;
  kir_node *a = operands[0].value, *b = is_unary ? NULL : operands[1].value;
  switch (opcode) {
  case TD_OP_ABS: return is_signed ? td_element_close(type, kir_abs(a)) : operands[0];
  case TD_OP_SIGN: return (td_element){type, kir_min(is_signed ? kir_max(a, kir_like(a, -1)) : a, kir_like(a, 1))};
  case TD_OP_POPCNT: return td_element_from_bits(type, kir_unary(opcode, td_element_to_bits(operands[0])));
  case TD_OP_CLZ: {
    kir_node *count = kir_unary(opcode, td_element_to_bits(operands[0]));
    return td_element_from_bits(type, kir_sub(count, kir_like(count, td_type_of(count->type)->bits - bits)));
  }
  case TD_OP_DIVIDE:
  case TD_OP_REMAINDER: return td_element_close(type, divide_integers(opcode, a, b));
  case TD_OP_POWER: return td_element_close(type, integer_power(a, b, bits));
  case TD_OP_MULHI:
    return td_element_close(type, bits < 8 ? kir_shift_right(kir_mul(a, b), bits) : kir_binary(opcode, a, b));
  case TD_OP_SHIFT_LEFT:
  case TD_OP_SHIFT_RIGHT_ARITHMETIC:
  case TD_OP_SHIFT_RIGHT_LOGICAL: return shift(opcode, operands[0], operands[1]);
  default: return td_element_close(type, is_unary ? kir_unary(opcode, a) : kir_binary(opcode, a, b));
  }
}

static td_element lower_pred(td_opcode opcode, const td_element *operands) {
  if (opcode == TD_OP_NOT) return (td_element){TD_PRED, kir_unary(opcode, operands[0].value)};
  if (opcode == TD_OP_ADD || opcode == TD_OP_MAXIMUM) opcode = TD_OP_OR;
  if (opcode == TD_OP_MULTIPLY || opcode == TD_OP_MINIMUM) opcode = TD_OP_AND;
  return (td_element){TD_PRED, kir_binary(opcode, operands[0].value, operands[1].value)};
}

// The exponential never overflows, so tiny results keep their digits.
static kir_node *logistic(kir_node *x) {
  kir_node *one = kir_like(x, 1), *small = kir_unary(TD_OP_EXP, kir_negate(kir_abs(x)));
  return kir_div(kir_select(kir_is(x, TD_DIR_LT, 0), small, one), kir_add(one, small));
}

// Narrow floats must not be rounded twice. In f64 that could only matter where the addend is lost beside a product
// that lies midway between two results, and there the product is moved a little its way.
static td_element multiply_add(const td_element *operands) {
  td_type type = operands[0].type;
  if (!kir_is_narrow_float(type))
    return (td_element){type, kir_fma(operands[0].value, operands[1].value, operands[2].value)};
  kir_node *wide[3];
  for (size_t i = 0; i < TD_COUNT(wide); i++) wide[i] = kir_convert(TD_F64, td_element_open(operands[i]));
  kir_node *product = kir_mul(wide[0], wide[1]), *sum = kir_add(product, wide[2]);
  kir_node *is_lost = kir_and(kir_compare(sum, TD_DIR_EQ, product), kir_is(wide[2], TD_DIR_NE, 0));
  kir_node *nudge = kir_add(kir_like(sum, 1), kir_copy_sign(kir_like(sum, 0x1p-40), kir_mul(product, wide[2])));
  return td_element_convert(type, (td_element){TD_F64, kir_select(is_lost, kir_mul(sum, nudge), sum)});
}

// By a power of two from 1 up, each step of the plain formula is exact.
static kir_node *float_remainder(kir_node *a, kir_node *b) {
  int exponent = 0;
  double divisor = b->kind == KIR_CONSTANT ? fabs(td_float_decode(b->type, (uint64_t)b->value)) : 0;
  if (frexp(divisor, &exponent) != 0.5 || exponent < 1) return kir_binary(TD_OP_REMAINDER, a, b);
  kir_node *size = kir_abs(a), *whole = kir_unary(TD_OP_FLOOR, kir_mul(size, kir_like(a, 1 / divisor)));
  return kir_copy_sign(kir_sub(size, kir_mul(whole, kir_like(a, divisor))), a);
}

static td_element lower_float(td_opcode opcode, const td_attributes *attributes, const td_element *operands) {
  td_type type = operands[0].type;
  kir_node *a = td_element_open(operands[0]);
  switch (opcode) {
  case TD_OP_REAL: return operands[0];
  case TD_OP_IMAG: return td_element_close(type, kir_like(a, 0));
  case TD_OP_IS_FINITE: return (td_element){TD_PRED, kir_is(kir_abs(a), TD_DIR_LT, INFINITY)};
  case TD_OP_COMPLEX: return (td_element){type == TD_F64 ? TD_C128 : TD_C64, a, operands[1].value};
  case TD_OP_SIGN:
    return td_element_close(type, kir_select(kir_is(kir_abs(a), TD_DIR_GT, 0), kir_copy_sign(kir_like(a, 1), a), a));
  case TD_OP_RSQRT:
    if (type == TD_F64) return (td_element){type, kir_unary(opcode, a)};
    return td_element_close(type, kir_div(kir_like(a, 1), kir_unary(TD_OP_SQRT, a)));
  case TD_OP_REMAINDER: return td_element_close(type, float_remainder(a, td_element_open(operands[1])));
  case TD_OP_FMA: return multiply_add(operands);
  case TD_OP_LOGISTIC: return td_element_close(type, logistic(a));
  case TD_OP_REDUCE_PRECISION:
    a = type == TD_F16
            ? td_reduce_f16_precision(operands[0].value, attributes->exponent_bits, attributes->mantissa_bits)
            : td_reduce_precision(a, attributes->exponent_bits, attributes->mantissa_bits);
    return td_element_close(type, a);
  default:
    return td_element_close(type, td_op_of(opcode)->arity == 1 ? kir_unary(opcode, a)
                                                               : kir_binary(opcode, a, td_element_open(operands[1])));
  }
}

// An integer that orders floats by sign and then by code: -NaN < -inf < -0 < +0 < inf < NaN.
static kir_node *total_order_key(td_element element) {
  const td_type_info *info = td_type_of(element.type);
  kir_node *code = td_element_to_bits(element);
  if (info->encoding == TD_ENCODING_POWER_OF_TWO) return code;
  int spare = 8 * info->bytes - info->bits;
  kir_node *key = kir_bitcast(td_type_with(TD_CLASS_SIGNED, 8 * info->bytes), code);
  if (spare) key = kir_shift_right(kir_shift_left(key, spare), spare);
  kir_node *flipped = kir_binary(TD_OP_XOR, key, kir_bits_like(key, KIR_BIT(info->bits - 1) - 1));
  // The code that others give to -0 is the NaN here, and so stays the least.
  if (info->encoding == TD_ENCODING_UNSIGNED_ZERO) {
    flipped = kir_select(kir_is(flipped, TD_DIR_EQ, -1), key, kir_add(flipped, kir_like(key, 1)));
  }
  return kir_select(kir_is(key, TD_DIR_LT, 0), flipped, key);
}

static td_element compare(const td_attributes *attributes, const td_element *operands) {
  bool by_code = attributes->total_order && td_type_is(operands[0].type, TD_CLASS_FLOAT);
  kir_node *(*key)(td_element) = by_code ? total_order_key : td_element_open;
  kir_node *a = key(operands[0]);
  return (td_element){TD_PRED, kir_compare(a, attributes->direction, key(operands[1]))};
}

td_element td_lower_bitcast(td_type type, td_element element) {
  return type == element.type ? element : td_element_from_bits(type, td_element_to_bits(element));
}

td_element td_lower_elementwise(const td_instruction *instruction, const td_element *operands) {
  td_opcode opcode = instruction->opcode;
  td_type type = operands[0].type;
  if (opcode == TD_OP_SELECT) return td_element_select(operands[0].value, operands[1], operands[2]);
  if (opcode == TD_OP_CONVERT) return td_element_convert(instruction->shape->type, operands[0]);
  if (opcode == TD_OP_BITCAST_CONVERT) return td_lower_bitcast(instruction->shape->type, operands[0]);
  if (opcode == TD_OP_CLAMP) {
    td_instruction step = *instruction;
    step.opcode = TD_OP_MAXIMUM;
    td_element raised = td_lower_elementwise(&step, operands);
    step.opcode = TD_OP_MINIMUM;
    return td_lower_elementwise(&step, (td_element[]){raised, operands[2]});
  }
  if (td_type_is(type, TD_CLASS_COMPLEX)) return td_lower_complex(instruction, operands);
  if (opcode == TD_OP_COMPARE) return compare(instruction->attributes, operands);
  if (type == TD_PRED) return lower_pred(opcode, operands);
  if (td_type_is(type, TD_CLASS_INTEGER)) return lower_integer(opcode, type, operands);
  return lower_float(opcode, instruction->attributes, operands);
}

void td_lower_scalar_call(const td_computation *computation, const td_element *arguments, td_element *results) {
  kir_stage *stage = arguments[0].value->stage;
  td_element *values = TD_NEW(stage->arena, td_element, computation->instructions.count);
  for (size_t id = 0; id < computation->instructions.count; id++) {
    const td_instruction *instruction = computation->instructions.items[id];
    if (instruction->opcode == TD_OP_PARAMETER) {
      values[id] = arguments[instruction->attributes->index];
    } else if (instruction->opcode == TD_OP_CONSTANT) {
      values[id] = td_element_constant(stage, instruction->shape->type, instruction->attributes->literal.data);
    } else if (instruction->opcode != TD_OP_TUPLE) {
      td_element operands[3] = {0};
      for (size_t i = 0; i < instruction->operand_count; i++) operands[i] = values[instruction->operands[i]->id];
      values[id] = td_lower_elementwise(instruction, operands);
    }
  }
  const td_instruction *root = computation->root;
  if (root->opcode != TD_OP_TUPLE) results[0] = values[root->id];
  for (size_t i = 0; root->opcode == TD_OP_TUPLE && i < root->operand_count; i++)
    results[i] = values[root->operands[i]->id];
}
