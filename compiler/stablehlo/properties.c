// From an op's properties to the attributes of its instruction. A property has no name in the file, only a position.
#include <string.h>

#include "compiler/stablehlo/import.h"

// Pairs of low and high.
static void read_padding(mlir_entry *attribute, td_window *window) {
  td_ints pairs = mlir_ints(attribute);
  size_t count = pairs.count / 2;
  MLIR_REQUIRE(attribute->file, pairs.count % 2 == 0, "the padding is not made of pairs");
  int64_t *sides = TD_NEW(attribute->file->arena, int64_t, pairs.count);
  for (size_t i = 0; i < pairs.count; i++) sides[i % 2 * count + i / 2] = pairs.items[i];
  window->pad_low = (td_ints){count, sides};
  window->pad_high = (td_ints){count, sides + count};
}

static td_ints read_precisions(const mlir_entry *attribute) {
  mlir_entries entries = mlir_array(attribute);
  int64_t *items = TD_NEW(attribute->file->arena, int64_t, entries.count);
  for (size_t i = 0; i < entries.count; i++)
    items[i] = mlir_enum(entries.items[i], VHLO_PRECISION, 0, TD_PRECISION_HIGHEST);
  return (td_ints){entries.count, items};
}

static td_accuracy read_accuracy(const mlir_entry *attribute) {
  enum { DEFAULT, HIGHEST, TOLERANCE };
  mlir_cursor c = mlir_payload(attribute, VHLO_ACCURACY);
  td_accuracy accuracy = {0};
  accuracy.absolute = td_float_decode(TD_F64, (uint64_t)mlir_signed_varint(&c));
  accuracy.relative = td_float_decode(TD_F64, (uint64_t)mlir_signed_varint(&c));
  accuracy.ulps = mlir_signed_varint(&c);
  unsigned mode = mlir_enum(mlir_read_attribute(&c), VHLO_ACCURACY_MODE, DEFAULT, TOLERANCE);
  accuracy.is_highest = mode == HIGHEST;
  accuracy.has_tolerance = mode == TOLERANCE;
  return accuracy;
}

static void read_property(shlo_step *s, const shlo_property *property, mlir_entry *given) {
  static const td_direction directions[] = {TD_DIR_EQ, TD_DIR_NE, TD_DIR_GE, TD_DIR_GT, TD_DIR_LE, TD_DIR_LT};
  td_attributes *kept = &s->draft.attributes.kept;
  void *field = (char *)kept + property->offset;
  switch (property->kind) {
  case SHLO_KEPT: break;
  case SHLO_INT: *(int64_t *)field = mlir_integer(given); break;
  case SHLO_BOOL: *(bool *)field = mlir_integer(given); break;
  case SHLO_FLOAT: *(double *)field = (float)mlir_float(given); break;
  case SHLO_LIST: *(td_ints *)field = mlir_ints(given); break;
  case SHLO_SINGLE: *(td_ints *)field = td_ints_copy(s->file->arena, TD_INTS(mlir_integer(given))); break;
  case SHLO_PAIRS: *(td_ints *)field = mlir_ints_up_to(given, 2 * (size_t)TD_MAX_MESH_SIZE); break;
  case SHLO_GROUPS: shlo_read_groups(s, given); break;
  case SHLO_PADDING: read_padding(given, &kept->window); break;
  case SHLO_DIRECTION:
    kept->direction = directions[mlir_enum(given, VHLO_COMPARISON_DIRECTION, 0, TD_COUNT(directions) - 1)];
    break;
  // VHLO numbers the next five as XLA does.
  case SHLO_COMPARISON:
    s->draft.attributes.comparison_type = mlir_enum(given, VHLO_COMPARISON_TYPE, 0, TD_COMPARE_UNSIGNED);
    break;
  case SHLO_FFT: kept->fft_type = mlir_enum(given, VHLO_FFT_TYPE, 0, TD_FFT_INVERSE_REAL); break;
  case SHLO_TRANSPOSE: kept->transpose_a = mlir_enum(given, VHLO_TRANSPOSE, TD_A_PLAIN, TD_A_ADJOINT); break;
  case SHLO_DISTRIBUTION:
    kept->distribution = mlir_enum(given, VHLO_RNG_DISTRIBUTION, TD_DISTRIBUTION_UNIFORM, TD_DISTRIBUTION_NORMAL);
    break;
  case SHLO_ALGORITHM: kept->algorithm = mlir_enum(given, VHLO_RNG_ALGORITHM, 0, TD_ALGORITHM_PHILOX); break;
  case SHLO_PRECISION: kept->operand_precision = read_precisions(given); break;
  case SHLO_ACCURACY: s->draft.accuracy = read_accuracy(given); break;
  case SHLO_UNSET:
    MLIR_SUPPORT(s->file, mlir_is(given, VHLO_TYPE) && !mlir_type_name(given), "%s is not supported", property->name);
    break;
  }
}

void shlo_read_properties(shlo_step *s) {
  const shlo_property *properties = s->op->name->rule->properties;
  mlir_cursor c = mlir_cursor_of(s->file, s->op->properties);
  for (size_t i = 0; properties && properties[i].name; i++) {
    MLIR_REQUIRE(s->file, c.at < c.end, "it lacks %s", properties[i].name);
    s->properties[i] = mlir_read_attribute(&c);
    read_property(s, &properties[i], s->properties[i]);
  }
  mlir_expect(&c, c.at == c.end || s->op->name->dialect != MLIR_VHLO, "it has too many properties");
}

mlir_entry *shlo_property_named(const shlo_step *s, const char *name) {
  const shlo_property *properties = s->op->name->rule->properties;
  for (size_t i = 0; properties && properties[i].name; i++) {
    if (strcmp(properties[i].name, name) == 0) return s->properties[i];
  }
  return NULL;
}
