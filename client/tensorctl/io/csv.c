#include "client/tensorctl/io/csv.h"

td_status ctl_check_csv(const td_shape *shape) {
  const char *lack = shape->rank > 2                             ? "more than two dimensions"
                     : td_type_is(shape->type, TD_CLASS_COMPLEX) ? "complex numbers"
                     : !td_shape_element_count(shape)            ? "an empty array"
                                                                 : NULL;
  TD_REQUIRE(!lack, "it is %s, and CSV cannot hold %s: name a .npy file", td_shape_brief(shape).text, lack);
  return NULL;
}

static td_element_text format_cell(td_type type, const void *array, int64_t index) {
  uint64_t code = td_load_bits(type, array, index);
  if (type == TD_PRED) return code ? (td_element_text){"1"} : (td_element_text){"0"};
  if (!td_type_is(type, TD_CLASS_FLOAT)) return td_format_element(type, array, index);
  return td_format_element(TD_F64, &(double){td_float_decode(type, code)}, 0);
}

void ctl_write_csv(td_literal array, FILE *file) {
  int64_t count = td_shape_element_count(&array.shape), columns = array.shape.rank == 2 ? array.shape.dims[1] : 1;
  for (int64_t i = 0; i < count && !ferror(file); i++) {
    fputs(format_cell(array.shape.type, array.leaves[0], i).text, file);
    fputc((i + 1) % columns ? ',' : '\n', file);
  }
}
