#include "compiler/kernel/narrow_float.h"

#include <math.h>

static kir_node *bits_of(kir_node *value) {
  return kir_bitcast(value->type == TD_F64 ? TD_U64 : TD_U32, value);
}

static kir_node *has_code(kir_node *word, td_direction direction, uint64_t code) {
  return kir_compare(word, direction, kir_bits_like(word, code));
}

kir_node *kir_decode_narrow_float(td_type type, kir_node *code) {
  const td_type_info *info = td_type_of(type);
  kir_node *word = kir_convert(TD_U32, code), *nan = kir_real(code->stage, TD_F32, NAN);
  if (type == TD_BF16) return kir_bitcast(TD_F32, kir_shift_left(word, 16));
  if (info->encoding == TD_ENCODING_POWER_OF_TWO) {
    kir_node *value = kir_select(has_code(word, TD_DIR_EQ, 0), kir_like(nan, 0x1p-127),
                                 kir_bitcast(TD_F32, kir_shift_left(word, 23)));
    return kir_select(has_code(word, TD_DIR_EQ, 0xff), nan, value);
  }
  uint64_t all_ones = KIR_BIT(info->bits - 1) - 1, first_normal = KIR_BIT(info->mantissa_bits);
  kir_node *magnitude = kir_and(word, kir_bits_like(word, all_ones));
  kir_node *aligned = kir_shift_left(magnitude, 23 - info->mantissa_bits);
  kir_node *normal = kir_bitcast(TD_F32, kir_add(aligned, kir_bits_like(word, (uint64_t)(127 - info->bias) << 23)));
  kir_node *subnormal = kir_mul(kir_convert(TD_F32, kir_bitcast(TD_S32, magnitude)),
                                kir_like(nan, ldexp(1, 1 - info->bias - info->mantissa_bits)));
  kir_node *value = kir_select(has_code(magnitude, TD_DIR_LT, first_normal), subnormal, normal);
  if (info->encoding == TD_ENCODING_IEEE) {
    kir_node *special = kir_bitcast(TD_F32, kir_or(aligned, kir_bits_like(word, 0x7f800000)));
    value = kir_select(has_code(magnitude, TD_DIR_GT, all_ones - first_normal), special, value);
  } else if (info->encoding == TD_ENCODING_FINITE) {
    value = kir_select(has_code(magnitude, TD_DIR_EQ, all_ones), nan, value);
  } else if (info->encoding == TD_ENCODING_UNSIGNED_ZERO) {
    value = kir_select(has_code(word, TD_DIR_EQ, all_ones + 1), nan, value);
  }
  kir_node *sign = kir_shift_left(kir_shift_right(word, info->bits - 1), 31);
  return kir_bitcast(TD_F32, kir_or(bits_of(value), sign));
}

kir_node *kir_round_off(kir_node *word, int count) {
  kir_node *is_odd = kir_and(kir_shift_right(word, count), kir_like(word, 1));
  return kir_shift_right(kir_add(kir_add(word, kir_bits_like(word, KIR_BIT(count - 1) - 1)), is_odd), count);
}

static kir_node *encode_power_of_two(kir_node *value) {
  kir_node *word = bits_of(kir_convert(TD_F64, value));
  kir_node *exponent = kir_shift_right(kir_add(word, kir_bits_like(word, KIR_BIT(51))), 52);
  kir_node *least = kir_like(word, 1023 - 127), *nan = kir_like(word, 0xff);
  return kir_select(kir_is(value, TD_DIR_GT, 0), kir_min(kir_sub(kir_max(exponent, least), least), nan), nan);
}

// The code of the magnitude, as if the exponent had no upper limit.
static kir_node *encode_magnitude(const td_type_info *to, kir_node *magnitude) {
  const td_type_info *from = td_type_of(magnitude->type);
  kir_node *word = bits_of(magnitude);
  kir_node *normal = kir_round_off(word, from->mantissa_bits - to->mantissa_bits);
  if (from->bias == to->bias) return normal;
  normal = kir_sub(normal, kir_bits_like(word, (uint64_t)(from->bias - to->bias) << to->mantissa_bits));
  // Adding a number whose last place is the subnormals' step lets the hardware round.
  kir_node *anchor = kir_like(magnitude, ldexp(1, 1 - to->bias - to->mantissa_bits + from->mantissa_bits));
  kir_node *subnormal = kir_sub(bits_of(kir_add(magnitude, anchor)), bits_of(anchor));
  return kir_select(kir_is(magnitude, TD_DIR_LT, ldexp(1, 1 - to->bias)), subnormal, normal);
}

static kir_node *encode_signed(td_type type, kir_node *value) {
  const td_type_info *info = td_type_of(type);
  kir_node *code = encode_magnitude(info, kir_abs(value));
  kir_node *sign = kir_shift_left(kir_shift_right(bits_of(value), td_type_of(value->type)->bits - 1), info->bits - 1);
  uint64_t all_ones = KIR_BIT(info->bits - 1) - 1;
  kir_node *sign_bit = kir_bits_like(code, all_ones + 1);
  if (info->encoding == TD_ENCODING_UNSIGNED_ZERO) {
    kir_node *number = kir_select(has_code(code, TD_DIR_EQ, 0), code, kir_or(code, sign));
    return kir_select(has_code(code, TD_DIR_GT, all_ones), sign_bit, number);
  }
  kir_node *number = kir_or(kir_min(code, kir_bits_like(code, td_float_encode(type, INFINITY))), sign);
  kir_node *nan = kir_binary(TD_OP_XOR, kir_bits_like(code, td_float_encode(type, NAN)), sign);
  return kir_select(kir_is_nan(value), nan, number);
}

// With the same exponent, the sign can stay in place and overflow takes care of itself.
static kir_node *encode_bf16(kir_node *value) {
  kir_node *word = bits_of(value), *is_odd = kir_and(kir_shift_right(word, 16), kir_like(word, 1));
  kir_node *rounded = kir_add(kir_add(word, kir_bits_like(word, 0x7fff)), is_odd);
  kir_node *nan = kir_or(kir_and(word, kir_bits_like(word, 0x80000000)), kir_bits_like(word, 0x7fc00000));
  return kir_convert(TD_U16, kir_shift_right(kir_select(kir_is_nan(value), nan, rounded), 16));
}

kir_node *kir_encode_narrow_float(td_type type, kir_node *value) {
  if (type == TD_BF16 && value->type == TD_F32) return encode_bf16(value);
  bool is_signed = td_type_of(type)->encoding != TD_ENCODING_POWER_OF_TWO;
  return kir_convert(td_type_with(TD_CLASS_UNSIGNED, 8 * td_type_of(type)->bytes),
                     is_signed ? encode_signed(type, value) : encode_power_of_two(value));
}
