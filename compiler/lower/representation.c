// Elements in memory, in registers and as operands of arithmetic.
#include <math.h>

#include "compiler/lower/element.h"

td_type td_holder_type(td_type type) {
  const td_type_info *info = td_type_of(type);
  if (info->type_class == TD_CLASS_COMPLEX) return info->component;
  return td_type_is(type, TD_CLASS_INTEGER) ? td_type_with(info->type_class, 8 * info->bytes) : type;
}

td_element td_element_constant(kir_stage *stage, td_type type, const void *bytes) {
  td_type holder = td_holder_type(type);
  if (td_type_is(type, TD_CLASS_COMPLEX)) {
    kir_node *real = kir_integer(stage, holder, (int64_t)td_load_bits(holder, bytes, 0));
    return (td_element){type, real, kir_integer(stage, holder, (int64_t)td_load_bits(holder, bytes, 1))};
  }
  uint64_t code = td_load_bits(type, bytes, 0);
  return (td_element){
      type, kir_integer(stage, holder, td_type_is(type, TD_CLASS_SIGNED) ? td_sign_extend(type, code) : (int64_t)code)};
}

td_element td_element_zero(kir_stage *stage, td_type type) {
  return td_element_constant(stage, type, (const uint64_t[2]){0});
}

static kir_node *keep_low_bits(td_type type, kir_node *word) {
  int bits = td_type_of(type)->bits;
  return bits % 8 ? kir_and(word, kir_bits_like(word, KIR_BIT(bits) - 1)) : word;
}

kir_node *td_element_to_bits(td_element element) {
  if (element.type == TD_PRED) return kir_convert(TD_U8, element.value);
  return keep_low_bits(element.type, kir_bitcast(kir_word_type(element.type), element.value));
}

td_element td_element_from_bits(td_type type, kir_node *bits) {
  bits = kir_convert(kir_word_type(type), bits);
  if (type == TD_PRED) return (td_element){type, kir_is(bits, TD_DIR_NE, 0)};
  if (!td_type_is(type, TD_CLASS_SIGNED))
    return (td_element){type, kir_bitcast(td_holder_type(type), keep_low_bits(type, bits))};
  int spare = 8 * td_type_of(type)->bytes - td_type_of(type)->bits;
  return (td_element){type, kir_shift_right(kir_shift_left(kir_bitcast(td_holder_type(type), bits), spare), spare)};
}

static bool fills_its_bytes(td_type type) {
  return td_type_of(type)->bits % 8 == 0;
}

td_element td_element_load(kir_node *(*load)(kir_buffer *, td_type, kir_node *), kir_buffer *buffer, td_type type,
                           kir_node *index) {
  td_type holder = td_holder_type(type);
  if (buffer->is_packed) return (td_element){type, kir_convert(holder, load(buffer, type, index))};
  if (!fills_its_bytes(type)) return td_element_from_bits(type, load(buffer, TD_U8, index));
  if (!td_type_is(type, TD_CLASS_COMPLEX)) return (td_element){type, load(buffer, holder, index)};
  kir_node *real = load(buffer, holder, kir_scale_offset(index, 2, 0));
  return (td_element){type, real, load(buffer, holder, kir_scale_offset(index, 2, 1))};
}

void td_element_store(kir_buffer *buffer, kir_node *index, td_element element, kir_node *guard) {
  if (element.imaginary) {
    kir_add_store(index->stage, buffer, kir_scale_offset(index, 2, 0), element.value, guard);
    kir_add_store(index->stage, buffer, kir_scale_offset(index, 2, 1), element.imaginary, guard);
  } else {
    kir_add_store(index->stage, buffer, index,
                  fills_its_bytes(element.type) ? element.value : td_element_to_bits(element), guard);
  }
}

void td_element_store_pair(kir_buffer *buffer, kir_node *byte, const td_element pair[2], kir_node *guard) {
  kir_node *high = kir_shift_left(kir_bitcast(TD_U8, pair[1].value), 4);
  kir_add_store(byte->stage, buffer, byte, kir_or(td_element_to_bits(pair[0]), high), guard);
}

td_element td_element_select(kir_node *condition, td_element a, td_element b) {
  kir_node *value = kir_select(condition, a.value, b.value);
  return (td_element){a.type, value, a.imaginary ? kir_select(condition, a.imaginary, b.imaginary) : NULL};
}

kir_node *td_element_open(td_element element) {
  return kir_is_narrow_float(element.type) ? kir_convert(TD_F32, element.value) : element.value;
}

td_element td_element_close(td_type type, kir_node *value) {
  if (td_type_is(type, TD_CLASS_INTEGER) && !fills_its_bytes(type)) return td_element_from_bits(type, value);
  return (td_element){type, kir_convert(type, value)};
}

// Saturates, and gives 0 for NaN.
static kir_node *float_to_integer(td_type type, kir_node *value) {
  bool is_signed = td_type_is(type, TD_CLASS_SIGNED);
  int digits = td_type_of(type)->bits - is_signed;
  uint64_t largest = UINT64_MAX >> (64 - digits);
  kir_node *result = kir_convert(td_holder_type(type), value);
  result = kir_select(kir_is(value, TD_DIR_GE, ldexp(1, digits)), kir_bits_like(result, largest), result);
  result = kir_select(kir_is(value, TD_DIR_LE, is_signed ? -ldexp(1, digits) : 0),
                      kir_bits_like(result, is_signed ? ~largest : 0), result);
  return kir_select(kir_is_nan(value), kir_like(result, 0), result);
}

// An integer as a float from which rounding to a narrow one rounds only once.
static kir_node *integer_to_exact_float(kir_node *value) {
  int bits = td_type_of(value->type)->bits;
  if (bits < 64) return kir_convert(bits <= 16 ? TD_F32 : TD_F64, value);
  // Where f64 cannot hold the low 11 bits, one bit above them says whether any was set.
  kir_node *low = kir_bits_like(value, 0x7ff);
  kir_node *sticky = kir_and(kir_or(value, kir_add(kir_and(value, low), low)), kir_unary(TD_OP_NOT, low));
  kir_node *rounded = kir_convert(TD_F64, value);
  return kir_select(kir_is(kir_abs(rounded), TD_DIR_LT, 0x1p53), rounded, kir_convert(TD_F64, sticky));
}

td_element td_element_convert(td_type type, td_element element) {
  if (type == element.type) return element;
  kir_node *value = td_element_open(element);
  if (td_type_is(type, TD_CLASS_COMPLEX)) {
    kir_node *real = kir_convert(td_holder_type(type), value);
    return (td_element){type, real, element.imaginary ? kir_convert(real->type, element.imaginary) : kir_like(real, 0)};
  }
  if (type == TD_PRED) {
    kir_node *is_set = kir_is(value, TD_DIR_NE, 0);
    return (td_element){type, element.imaginary ? kir_or(is_set, kir_is(element.imaginary, TD_DIR_NE, 0)) : is_set};
  }
  bool from_float = td_type_is(value->type, TD_CLASS_FLOAT);
  if (from_float && td_type_is(type, TD_CLASS_INTEGER)) return (td_element){type, float_to_integer(type, value)};
  return td_element_close(type, !from_float && kir_is_narrow_float(type) ? integer_to_exact_float(value) : value);
}
