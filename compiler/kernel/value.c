// Making the nodes that are values.
#include "compiler/kernel/ir.h"

kir_node *kir_real(kir_stage *stage, td_type type, double value) {
  return kir_integer(stage, type,
                     td_type_is(type, TD_CLASS_FLOAT) ? (int64_t)td_float_encode(type, value) : (int64_t)value);
}

kir_node *kir_like(const kir_node *like, double value) {
  return kir_real(like->stage, like->type, value);
}

kir_node *kir_bits_like(const kir_node *like, uint64_t bits) {
  return kir_integer(like->stage, like->type, (int64_t)bits);
}

static kir_node *load(kir_buffer *buffer, td_type type, kir_node *index, uint64_t loops) {
  kir_node *inside = kir_in_range(index, kir_element_count(buffer, type));
  bool is_known = inside->kind == KIR_CONSTANT;
  if (is_known && !inside->value) return kir_integer(index->stage, type, 0);
  return kir_intern(index->stage, (kir_node){KIR_LOAD, .type = type, .buffer = buffer, .count = is_known ? 1 : 2,
                                             .operands = (kir_node *[]){index, inside}, .loops = loops});
}

kir_node *kir_load(kir_buffer *buffer, td_type type, kir_node *index) {
  return load(buffer, type, index, 0);
}

kir_node *kir_reload(kir_buffer *buffer, td_type type, kir_node *index) {
  return load(buffer, type, index, KIR_EACH_TIME);
}

kir_node *kir_accumulator_value(kir_stage *stage, size_t number, td_type type) {
  return kir_intern(stage, (kir_node){KIR_ACCUMULATOR, .type = type, .value = (int64_t)number});
}

static kir_node *apply(td_opcode opcode, td_type type, int64_t value, size_t count, kir_node **operands) {
  return kir_intern(operands[0]->stage,
                    (kir_node){KIR_APPLY, opcode, type, value, .count = count, .operands = operands});
}

kir_node *kir_unary(td_opcode opcode, kir_node *a) {
  return apply(opcode, a->type, 0, 1, &a);
}

static bool is_whole_constant(const kir_node *a) {
  return a->kind == KIR_CONSTANT && !td_type_is(a->type, TD_CLASS_FLOAT);
}

static int64_t extended(const kir_node *a) {
  return td_type_is(a->type, TD_CLASS_SIGNED) ? td_sign_extend(a->type, (uint64_t)a->value) : a->value;
}

static bool is_less(const kir_node *a, const kir_node *b) {
  return td_type_is(a->type, TD_CLASS_SIGNED) ? extended(a) < extended(b) : (uint64_t)a->value < (uint64_t)b->value;
}

// Only what the guards on shifts, divisions and indices come to is folded.
kir_node *kir_binary(td_opcode opcode, kir_node *a, kir_node *b) {
  if ((opcode == TD_OP_AND || opcode == TD_OP_OR) && a->type == TD_PRED) {
    if (a->kind == KIR_CONSTANT) return a->value == (opcode == TD_OP_AND) ? b : a;
    if (b->kind == KIR_CONSTANT) return b->value == (opcode == TD_OP_AND) ? a : b;
    if (a == b) return a;
  }
  if ((opcode == TD_OP_MINIMUM || opcode == TD_OP_MAXIMUM) && is_whole_constant(a) && is_whole_constant(b))
    return is_less(a, b) == (opcode == TD_OP_MINIMUM) ? a : b;
  return apply(opcode, a->type, 0, 2, (kir_node *[]){a, b});
}

kir_node *kir_compare(kir_node *a, td_direction direction, kir_node *b) {
  if (!is_whole_constant(a) || !is_whole_constant(b))
    return apply(TD_OP_COMPARE, TD_PRED, direction, 2, (kir_node *[]){a, b});
  const bool holds[] = {[TD_DIR_EQ] = a == b,         [TD_DIR_NE] = a != b,        [TD_DIR_LT] = is_less(a, b),
                        [TD_DIR_LE] = !is_less(b, a), [TD_DIR_GT] = is_less(b, a), [TD_DIR_GE] = !is_less(a, b)};
  return kir_integer(a->stage, TD_PRED, holds[direction]);
}

kir_node *kir_select(kir_node *condition, kir_node *a, kir_node *b) {
  if (condition->kind == KIR_CONSTANT) return condition->value ? a : b;
  return a == b ? a : apply(TD_OP_SELECT, a->type, 0, 3, (kir_node *[]){condition, a, b});
}

kir_node *kir_fma(kir_node *a, kir_node *b, kir_node *c) {
  return apply(TD_OP_FMA, a->type, 0, 3, (kir_node *[]){a, b, c});
}

kir_node *kir_product_term(kir_node *a, kir_node *b, bool allows_tf32) {
  return apply(TD_OP_MULTIPLY, a->type, allows_tf32, 2, (kir_node *[]){a, b});
}

kir_node *kir_inner_sum(kir_node *counter, kir_node *term) {
  int64_t loop = counter->count ? counter->operands[0]->value : KIR_FIRST_INNER_LOOP;
  return kir_intern(term->stage,
                    (kir_node){KIR_INNER_SUM, .type = term->type, .value = loop, .count = 1, .operands = &term});
}

kir_node *kir_convert(td_type type, kir_node *a) {
  if (is_whole_constant(a) && !td_type_is(type, TD_CLASS_FLOAT)) return kir_integer(a->stage, type, extended(a));
  if (a->kind == KIR_CONSTANT && kir_is_narrow_float(a->type))
    return kir_real(a->stage, type, td_float_decode(a->type, (uint64_t)a->value));
  return a->type == type ? a : apply(TD_OP_CONVERT, type, 0, 1, &a);
}

kir_node *kir_bitcast(td_type type, kir_node *a) {
  if (a->kind == KIR_CONSTANT) return kir_integer(a->stage, type, a->value);
  if (a->kind == KIR_APPLY && a->opcode == TD_OP_BITCAST_CONVERT) a = a->operands[0];
  return a->type == type ? a : apply(TD_OP_BITCAST_CONVERT, type, 0, 1, &a);
}

kir_node *kir_shift_left(kir_node *a, int count) {
  return count ? kir_binary(TD_OP_SHIFT_LEFT, a, kir_like(a, count)) : a;
}

kir_node *kir_shift_right(kir_node *a, int count) {
  td_opcode opcode = td_type_is(a->type, TD_CLASS_SIGNED) ? TD_OP_SHIFT_RIGHT_ARITHMETIC : TD_OP_SHIFT_RIGHT_LOGICAL;
  return count ? kir_binary(opcode, a, kir_like(a, count)) : a;
}

kir_node *kir_is(kir_node *a, td_direction direction, double b) {
  return kir_compare(a, direction, kir_like(a, b));
}

kir_node *kir_is_nan(kir_node *a) {
  return kir_compare(a, TD_DIR_NE, a);
}

kir_node *kir_copy_sign(kir_node *magnitude, kir_node *sign) {
  int bits = td_type_of(sign->type)->bits;
  td_type word = td_type_with(TD_CLASS_UNSIGNED, bits);
  kir_node *sign_bit = kir_and(kir_bitcast(word, sign), kir_integer(sign->stage, word, (int64_t)KIR_BIT(bits - 1)));
  return kir_bitcast(sign->type, kir_or(kir_bitcast(word, kir_abs(magnitude)), sign_bit));
}
