#include <math.h>

#include "compiler/kernel/narrow_float.h"
#include "compiler/lower/element.h"

static kir_node *drop_bits(kir_node *value, int count) {
  kir_node *word = kir_bitcast(kir_word_type(value->type), value);
  return kir_bitcast(value->type, kir_shift_left(kir_round_off(word, count), count));
}

kir_node *td_reduce_precision(kir_node *value, int64_t exponent_bits, int64_t mantissa_bits) {
  const td_type_info *info = td_type_of(value->type);
  kir_node *result = value;
  if (mantissa_bits < info->mantissa_bits) result = drop_bits(value, info->mantissa_bits - (int)mantissa_bits);
  if (exponent_bits < info->exponent_bits) {
    int bias = (1 << (exponent_bits - 1)) - 1;
    kir_node *magnitude = kir_abs(result);
    magnitude = kir_select(kir_is(magnitude, TD_DIR_GE, ldexp(1, bias + 1)), kir_like(value, INFINITY),
                           kir_select(kir_is(magnitude, TD_DIR_LT, ldexp(1, 1 - bias)), kir_like(value, 0), magnitude));
    result = kir_copy_sign(magnitude, value);
  }
  return kir_select(kir_is_nan(value), value, result);
}

kir_node *td_reduce_f16_precision(kir_node *half, int64_t exponent_bits, int64_t mantissa_bits) {
  const td_type_info *info = td_type_of(TD_F16);
  kir_node *given = kir_convert(TD_F32, half);
  int dropped = info->mantissa_bits - (int)TD_MIN(mantissa_bits, info->mantissa_bits);
  kir_node *result = given;
  if (dropped) result = kir_convert(TD_F32, drop_bits(half, dropped));
  if (exponent_bits < info->exponent_bits) result = td_reduce_precision(result, exponent_bits, INT32_MAX);
  return kir_select(kir_is_nan(given), given, result);
}
