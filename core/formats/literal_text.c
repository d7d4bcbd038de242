#include "core/formats/literal_text.h"

#include <fenv.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/hlo/names.h"

// glibc gives its one built-in object for this, so the call is quick, cannot fail and leaves nothing to free.
static locale_t c_locale(void) {
  return newlocale(LC_ALL_MASK, "C", NULL);
}

static uint64_t mantissa_mask(td_type type) {
  return (UINT64_C(1) << td_type_of(type)->mantissa_bits) - 1;
}

// Rounds to the neighbour whose last bit is set, after which rounding to a narrower type is as good as rounding once.
static double read_rounding_to_odd(const char *digits, char **end) {
  fesetround(FE_DOWNWARD);
  double below = strtod_l(digits, end, c_locale());
  fesetround(FE_UPWARD);
  double above = strtod_l(digits, end, c_locale());
  fesetround(FE_TONEAREST);
  return td_float_encode(TD_F64, below) & 1 ? below : above;
}

static double read_decimal(td_type type, const char *digits, char **end) {
  if (type == TD_F32) return strtof_l(digits, end, c_locale());
  double value = strtod_l(digits, end, c_locale());
  bool may_be_a_tie = type != TD_F64 && (uint32_t)td_float_encode(TD_F64, value) == 0;
  return may_be_a_tie ? read_rounding_to_odd(digits, end) : value;
}

// Whether `code` stands for the number, apart from rounding.
static bool holds(td_type type, uint64_t code, double value, bool is_finite) {
  double held = td_float_decode(type, code);
  if (!is_finite) return isnan(value) ? isnan(held) : held == value;
  if (td_type_of(type)->encoding == TD_ENCODING_NO_NAN) return fabs(value - held) <= 1;  // It saturates.
  return isfinite(held);
}

// After `nan`: (0x1f)
static uint64_t scan_payload(td_scanner *s, td_type type, uint64_t code) {
  td_scan_expect(s, "0x");
  td_word digits = td_scan_word(s);
  char *end = NULL;
  uint64_t payload = strtoull(td_arena_printf(s->arena, "%.*s", TD_SHOW(digits)), &end, 16);
  bool fits = td_type_of(type)->encoding == TD_ENCODING_IEEE && payload && payload <= mantissa_mask(type);
  if (*end || !fits) td_scan_fail(s, digits.start, td_invalid("this is no NaN payload of %s", td_type_name(type)));
  td_scan_expect(s, ")");
  return (code & ~mantissa_mask(type)) | payload;
}

uint64_t td_scan_float(td_scanner *s, td_type type) {
  td_word word = {td_scan_here(s)};
  while (s->at < s->end && (td_is_name_character(*s->at) || *s->at == '+')) s->at++;
  word.length = (size_t)(s->at - word.start);
  char brief[64], *digits = word.length < sizeof brief ? brief : TD_NEW(s->arena, char, word.length + 1), *end = NULL;
  memcpy(digits, word.start, word.length);
  digits[word.length] = '\0';
  double value = read_decimal(type, digits, &end);
  if (!word.length || *end) {
    s->at = word.start;
    td_scan_expected(s, "a number");
    return 0;
  }
  uint64_t code = td_float_encode(type, value);
  if (!holds(type, code, value, isfinite(value) || !strpbrk(digits, "nN"))) {
    td_scan_fail(s, word.start, td_invalid("%.*s is out of range for %s", TD_SHOW(word), td_type_name(type)));
  }
  return isnan(value) && td_scan_accept(s, "(") ? scan_payload(s, type, code) : code;
}

static uint64_t scan_real(td_scanner *s, td_type type) {
  if (td_type_is(type, TD_CLASS_FLOAT)) return td_scan_float(s, type);
  if (type == TD_PRED && td_scan_keyword(s, "true")) return 1;
  if (type == TD_PRED && td_scan_keyword(s, "false")) return 0;
  const char *start = td_scan_here(s);
  bool negative = td_scan_accept(s, "-"), is_signed = td_type_is(type, TD_CLASS_SIGNED);
  uint64_t magnitude = td_scan_unsigned(s), most = UINT64_MAX >> (64 - td_type_of(type)->bits);
  if (magnitude > (is_signed ? most / 2 + negative : negative ? 0 : most)) {
    td_scan_fail(
        s, start,
        td_invalid("%s%" PRIu64 " is out of range for %s", negative ? "-" : "", magnitude, td_type_name(type)));
  }
  return negative ? -magnitude : magnitude;
}

static void scan_element(td_scanner *s, td_type type, void *data, int64_t index) {
  td_type component = td_type_of(type)->component;
  if (!component) {
    td_store_bits(type, data, index, scan_real(s, type));
    return;
  }
  td_scan_expect(s, "(");
  td_store_bits(component, data, 2 * index, scan_real(s, component));
  td_scan_expect(s, ",");
  td_store_bits(component, data, 2 * index + 1, scan_real(s, component));
  td_scan_expect(s, ")");
}

static void scan_dimension(td_scanner *s, const td_shape *array, size_t dimension, void *data, int64_t *index) {
  if (dimension == array->rank) {
    scan_element(s, array->type, data, (*index)++);
    return;
  }
  const char *start = td_scan_here(s);
  int64_t count = 0, size = array->dims[dimension];
  TD_SCAN_LIST(s, "{", "}") {
    if (count++ == size) break;
    scan_dimension(s, array, dimension + 1, data, index);
  }
  // {} stands for any array without elements.
  if (count == size || (!count && !td_shape_element_count(array)) || s->error) return;
  td_scan_fail(s, start,
               td_invalid("this list has too %s entries: dimension %zu of %s has %" PRId64,
                          count < size ? "few" : "many", dimension, td_shape_brief(array).text, size));
}

static void refuse_if_elided(td_scanner *s) {
  const char *start = td_scan_here(s);
  if ((td_scan_accept(s, "{") || td_scan_accept(s, "(")) && td_scan_accept(s, "...")) {
    td_scan_fail(
        s, start,
        td_invalid("the values of this constant were elided as {...} when the text was printed. From JAX, export "
                   "lowered.compiler_ir(\"hlo\").as_serialized_hlo_module_proto(), or the text of "
                   "lowered.compiler_ir(\"hlo\").as_hlo_text(print_large_constants=True). For XLA's dumps, add "
                   "--xla_dump_large_constants=true to XLA_FLAGS"));
  }
  s->at = start;
}

static void scan_value(td_scanner *s, const td_shape *shape, const void ***leaves) {
  refuse_if_elided(s);
  if (shape->type == TD_TUPLE) {
    td_scan_expect(s, "(");
    for (size_t i = 0; i < shape->tuple_size && !s->error; i++) {
      if (i) td_scan_expect(s, ",");
      scan_value(s, &shape->elements[i], leaves);
    }
    td_scan_expect(s, ")");
  } else if (shape->type == TD_TOKEN) {
    td_scan_expect(s, "token");
    ++*leaves;
  } else if (td_shape_element_count(shape) > s->end - s->at) {
    td_scan_fail(s, s->at, td_invalid("the text has too few entries left for %s", td_shape_brief(shape).text));
  } else {
    void *data = td_arena_alloc(s->arena, 1, td_shape_bytes(shape));
    scan_dimension(s, shape, 0, data, &(int64_t){0});
    *(*leaves)++ = data;
  }
}

const void *const *td_scan_literal(td_scanner *s, const td_shape *shape) {
  const void **leaves = TD_NEW(s->arena, const void *, td_shape_leaf_count(shape)), **next = leaves;
  scan_value(s, shape, &next);
  return leaves;
}

void td_print_float(td_arena *arena, td_text *text, td_type type, uint64_t code) {
  const td_type_info *info = td_type_of(type);
  double value = td_float_decode(type, code);
  char digits[32];
  // Enough decimal digits for the bits of the mantissa: log10(2) is just under 0.302.
  int precision = 2 + (info->mantissa_bits + 1) * 302 / 1000;
  locale_t previous = uselocale(c_locale());
  (void)snprintf(digits, sizeof digits, "%.*g", TD_MIN(TD_MAX(precision, 6), 17), value);
  uselocale(previous);
  td_text_append(arena, text, digits, strlen(digits));
  if (isnan(value) && code != td_float_encode(type, copysign(NAN, value))) {
    td_text_printf(arena, text, "(0x%" PRIx64 ")", code & mantissa_mask(type));
  }
}

static void print_element(td_arena *arena, td_text *text, td_type type, const void *data, int64_t index) {
  td_type component = td_type_of(type)->component;
  if (component) {
    td_text_printf(arena, text, "(");
    print_element(arena, text, component, data, 2 * index);
    td_text_printf(arena, text, ", ");
    print_element(arena, text, component, data, 2 * index + 1);
    td_text_printf(arena, text, ")");
    return;
  }
  uint64_t code = td_load_bits(type, data, index);
  switch (td_type_of(type)->type_class) {
  case TD_CLASS_PRED: td_text_printf(arena, text, code ? "true" : "false"); break;
  case TD_CLASS_SIGNED: td_text_printf(arena, text, "%" PRId64, td_sign_extend(type, code)); break;
  case TD_CLASS_UNSIGNED: td_text_printf(arena, text, "%" PRIu64, code); break;
  default: td_print_float(arena, text, type, code);
  }
}

static void print_dimension(td_arena *arena, td_text *text, const td_shape *array, size_t dimension, const void *data,
                            int64_t *index) {
  if (dimension == array->rank) {
    print_element(arena, text, array->type, data, (*index)++);
    return;
  }
  td_text_append(arena, text, "{", 1);
  int64_t size = td_shape_element_count(array) ? array->dims[dimension] : 0;
  for (int64_t i = 0; i < size; i++) {
    if (i) td_text_append(arena, text, ", ", 2);
    print_dimension(arena, text, array, dimension + 1, data, index);
  }
  td_text_append(arena, text, "}", 1);
}

void td_print_array(td_arena *arena, td_text *text, const td_shape *array, const void *data) {
  print_dimension(arena, text, array, 0, data, &(int64_t){0});
}
