// One element on its own, with every digit that it needs.
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/literal.h"

static td_element_text format_float(td_type type, uint64_t code) {
  double value = td_float_decode(type, code);
  if (isnan(value)) return (td_element_text){"nan"};
  // For a type that NumPy lacks, the fewest digits that tell 1.125 from its neighbours would be 1.1.
  if (type != TD_F16 && type != TD_F64) type = TD_F32;
  code = td_float_encode(type, value);
  // With fewer digits than its whole part has, a number would get an exponent.
  int digits = fabs(value) >= 10 && fabs(value) < 1e8 ? (int)log10(fabs(value)) + 1 : 1;
  // A normal number that needs fewer digits than its type always keeps comes out the same with them all.
  if (type != TD_F16 && fabs(value) < 1e8 && fabs(value) >= (type == TD_F64 ? DBL_MIN : FLT_MIN)) {
    digits = TD_MAX(digits, type == TD_F64 ? DBL_DIG : FLT_DIG);
  }
  td_element_text element;
  do {
    (void)snprintf(element.text, sizeof element.text, "%.*g", digits, value);
  } while (digits++ < 17 && td_float_encode(type, strtod(element.text, NULL)) != code);
  return element;
}

td_element_text td_format_element(td_type type, const void *array, int64_t offset) {
  td_element_text element;
  if (td_type_is(type, TD_CLASS_COMPLEX)) {
    td_element_text real = td_format_element(td_type_of(type)->component, array, 2 * offset);
    td_element_text imaginary = td_format_element(td_type_of(type)->component, array, 2 * offset + 1);
    (void)snprintf(element.text, sizeof element.text, "%.30s%s%.30sj", real.text, *imaginary.text == '-' ? "" : "+",
                   imaginary.text);
    return element;
  }
  uint64_t code = td_load_bits(type, array, offset);
  if (td_type_is(type, TD_CLASS_FLOAT)) return format_float(type, code);
  if (type == TD_PRED) return code ? (td_element_text){"True"} : (td_element_text){"False"};
  if (td_type_is(type, TD_CLASS_SIGNED)) {
    (void)snprintf(element.text, sizeof element.text, "%" PRId64, td_sign_extend(type, code));
  } else {
    (void)snprintf(element.text, sizeof element.text, "%" PRIu64, code);
  }
  return element;
}
