// Decoding attributes, types and locations.
#include <limits.h>
#include <string.h>

#include "compiler/stablehlo/bytecode.h"
#include "core/base/plain_text.h"

enum {
  BUILTIN_ARRAY = 0,
  BUILTIN_DICTIONARY = 1,
  BUILTIN_STRING = 2,
  BUILTIN_SYMBOL = 4,
  BUILTIN_INTEGER = 8,
  BUILTIN_CALL_SITE = 10,
  BUILTIN_FILE_POINT = 11,
  BUILTIN_FUSED = 12,
  BUILTIN_FUSED_WITH_METADATA = 13,
  BUILTIN_NAMED = 14,
  BUILTIN_FILE_RANGE = 22,
};
enum { BUILTIN_INTEGER_TYPE };
enum {
  VHLO_COMPLEX_TYPE = 1,
  VHLO_TENSOR_TYPE = 20,
  VHLO_BOUNDED_TYPE = 21,
  VHLO_TOKEN_TYPE = 22,
  VHLO_TUPLE_TYPE = 23,
  VHLO_QUANTIZED_TYPE = 24,
  VHLO_UNRANKED_TYPE = 25,
  VHLO_QUANTIZED_PER_AXIS_TYPE = 30,
  VHLO_NONE_TYPE = 33,
  VHLO_BUFFER_TYPE = 41,
};
enum { MOST_PATH_BYTES = 200, MOST_LOCATION_DEPTH = 64, BYTES_PER_WORK = 16 };

// By VHLO's code.
static const char *const element_names[] = {
    [0] = "pred",           [2] = "bf16",      [3] = "f16",       [4] = "f32",         [5] = "f64",
    [6] = "f8e4m3fn",       [7] = "f8e5m2",    [9] = "s64",       [10] = "s4",         [11] = "s8",
    [12] = "s16",           [13] = "s32",      [14] = "s64",      [15] = "u4",         [16] = "u8",
    [17] = "u16",           [18] = "u32",      [19] = "u64",      [27] = "f8e4m3fnuz", [28] = "f8e5m2fnuz",
    [29] = "f8e4m3b11fnuz", [31] = "s2",       [32] = "u2",       [34] = "tf32",       [35] = "f8e4m3",
    [36] = "f8e3m4",        [37] = "f4e2m1fn", [38] = "f6e2m3fn", [39] = "f6e3m2fn",   [40] = "f8e8m0fnu",
    [43] = "f8e5m3fnu",
};

static uint64_t open_entry(const mlir_entry *entry, mlir_cursor *c) {
  *c = mlir_cursor_of(entry->file, entry->bytes);
  return entry->dialect == MLIR_VHLO || entry->dialect == MLIR_BUILTIN ? mlir_varint(c) : UINT64_MAX;
}

mlir_entry *mlir_read_attribute(mlir_cursor *c) {
  return mlir_attribute_at(c, mlir_varint(c));
}

mlir_entry *mlir_read_optional(mlir_cursor *c) {
  bool is_present = false;
  uint64_t index = mlir_flagged(c, &is_present);
  return is_present ? mlir_attribute_at(c, index) : NULL;
}

td_bytes mlir_read_string(mlir_cursor *c) {
  td_bytes string = mlir_string_at(c, mlir_varint(c));
  mlir_charge(c->file, string.size / BYTES_PER_WORK);
  return string;
}

static mlir_entry *read_type(mlir_cursor *c) {
  return mlir_type_at(c, mlir_varint(c));
}

// ---- Types ----

static const char *element_name(const mlir_entry *type) {
  mlir_cursor c;
  uint64_t code = open_entry(type, &c);
  mlir_expect(&c, type->dialect == MLIR_VHLO, "an element type is not VHLO's");
  if (code == VHLO_COMPLEX_TYPE) {
    const mlir_entry *part = read_type(&c);
    mlir_expect(&c, open_entry(part, &(mlir_cursor){0}) != VHLO_COMPLEX_TYPE, "a complex type is made of another");
    const char *name = element_name(part);
    MLIR_SUPPORT(c.file, strcmp(name, "f32") == 0 || strcmp(name, "f64") == 0, "complex<%s> is not supported", name);
    return strcmp(name, "f32") == 0 ? "c64" : "c128";
  }
  MLIR_SUPPORT(c.file, code != VHLO_QUANTIZED_TYPE && code != VHLO_QUANTIZED_PER_AXIS_TYPE,
               "quantized types are not supported");
  MLIR_SUPPORT(c.file, code < TD_COUNT(element_names) && element_names[code],
               "element type %" PRIu64 " of VHLO is unknown or not supported", code);
  return element_names[code];
}

static td_type element_type(const mlir_entry *type) {
  const char *name = element_name(type);
  td_type found = td_type_by_name(name, strlen(name));
  MLIR_SUPPORT(type->file, found, "element type %s is not supported", name);
  return found;
}

void mlir_charge_shape(mlir_file *file, const td_shape *shape) {
  mlir_charge(file, 1);
  for (size_t i = 0; i < shape->tuple_size; i++) mlir_charge_shape(file, &shape->elements[i]);
}

static const td_shape *keep_shape(mlir_file *file, td_shape shape) {
  mlir_charge_shape(file, &shape);
  mlir_try(file, td_shape_check(&shape));
  return TD_COPY(file->arena, td_shape, &shape, 1);
}

const td_shape *mlir_tuple_shape(mlir_file *file, size_t count, const td_shape *const *elements) {
  td_shape *copies = TD_NEW(file->arena, td_shape, count);
  for (size_t i = 0; i < count; i++) copies[i] = *elements[i];
  return keep_shape(file, (td_shape){.type = TD_TUPLE, .tuple_size = count, .elements = copies});
}

static _Noreturn void refuse_dynamic(mlir_file *file) {
  mlir_fail(file, td_error(TD_UNIMPLEMENTED, "dynamic shapes are not supported"));
}

static const td_shape *read_array_shape(mlir_cursor *c) {
  size_t rank = mlir_count(c);
  int64_t *dims = TD_NEW(c->file->arena, int64_t, rank);
  for (size_t i = 0; i < rank; i++) {
    if ((dims[i] = mlir_signed_varint(c)) == INT64_MIN) refuse_dynamic(c->file);
  }
  return keep_shape(c->file, (td_shape){element_type(read_type(c)), rank, dims});
}

static const td_shape *decode_shape(mlir_entry *type, int depth) {
  if (type->decoded) return type->decoded;
  mlir_cursor c;
  uint64_t code = open_entry(type, &c);
  mlir_expect(&c, type->dialect == MLIR_VHLO, "a type is not VHLO's");
  switch (code) {
  case VHLO_TENSOR_TYPE:
  case VHLO_BUFFER_TYPE: return type->decoded = read_array_shape(&c);  // A buffer has one use, so it is a value.
  case VHLO_TOKEN_TYPE: return type->decoded = keep_shape(c.file, (td_shape){TD_TOKEN});
  case VHLO_BOUNDED_TYPE:
  case VHLO_UNRANKED_TYPE: refuse_dynamic(c.file);
  case VHLO_TUPLE_TYPE: break;
  default: mlir_fail(c.file, td_error(TD_UNIMPLEMENTED, "values of VHLO's type %" PRIu64 " are not supported", code));
  }
  MLIR_REQUIRE(c.file, depth < TD_MAX_TUPLE_DEPTH, "tuples are nested more than %d deep", TD_MAX_TUPLE_DEPTH);
  size_t count = mlir_count(&c);
  const td_shape **elements = TD_NEW(c.file->arena, const td_shape *, count);
  for (size_t i = 0; i < count; i++) elements[i] = decode_shape(read_type(&c), depth + 1);
  return type->decoded = mlir_tuple_shape(c.file, count, elements);
}

const td_shape *mlir_shape(mlir_entry *type) {
  if (type->dialect != MLIR_VHLO) return NULL;
  const td_shape *shape = decode_shape(type, 0);
  mlir_charge_shape(type->file, shape);
  return shape;
}

// ---- Attributes ----

bool mlir_is(const mlir_entry *attribute, vhlo_attribute code) {
  return attribute->dialect == MLIR_VHLO && open_entry(attribute, &(mlir_cursor){0}) == code;
}

mlir_cursor mlir_payload(const mlir_entry *attribute, vhlo_attribute code) {
  mlir_cursor c;
  bool matches = open_entry(attribute, &c) == code && attribute->dialect == MLIR_VHLO;
  mlir_expect(&c, matches, "an attribute is of the wrong kind");
  return c;
}

bool mlir_is_sdy(const mlir_entry *attribute, sdy_attribute code) {
  mlir_cursor c = mlir_cursor_of(attribute->file, attribute->bytes);
  return attribute->dialect == MLIR_SDY && mlir_varint(&c) == code;
}

mlir_cursor mlir_sdy_payload(const mlir_entry *attribute, sdy_attribute code) {
  mlir_cursor c = mlir_cursor_of(attribute->file, attribute->bytes);
  mlir_expect(&c, attribute->dialect == MLIR_SDY && mlir_varint(&c) == code, "an attribute is of the wrong kind");
  return c;
}

static mlir_cursor payload_of_either(const mlir_entry *attribute, vhlo_attribute code, uint64_t builtin_code) {
  mlir_cursor c;
  if (open_entry(attribute, &c) == builtin_code && attribute->dialect == MLIR_BUILTIN) return c;
  return mlir_payload(attribute, code);
}

td_bytes mlir_string_bytes(const mlir_entry *attribute) {
  mlir_cursor c = payload_of_either(attribute, VHLO_STRING, BUILTIN_STRING);
  return mlir_read_string(&c);
}

const char *mlir_string(const mlir_entry *attribute) {
  return mlir_string_bytes(attribute).data;
}

// VHLO has a string for it.
const char *mlir_symbol(const mlir_entry *attribute) {
  mlir_cursor c;
  bool is_builtin = open_entry(attribute, &c) == BUILTIN_SYMBOL && attribute->dialect == MLIR_BUILTIN;
  return mlir_string(is_builtin ? mlir_read_attribute(&c) : attribute);
}

static uint64_t read_bits(mlir_cursor *c, uint64_t width) {
  mlir_expect(c, width && width <= 64, "a number has no bits, or too many");
  return (width <= 8 ? mlir_byte(c) : (uint64_t)mlir_signed_varint(c)) & td_low_bits((int)width);
}

static int64_t widen(td_type type, uint64_t bits) {
  return td_type_is(type, TD_CLASS_SIGNED) ? td_sign_extend(type, bits) : (int64_t)bits;
}

int64_t mlir_integer(const mlir_entry *attribute) {
  if (mlir_is(attribute, VHLO_BOOLEAN)) return mlir_enum(attribute, VHLO_BOOLEAN, 0, 1);
  mlir_cursor c = payload_of_either(attribute, VHLO_INTEGER, BUILTIN_INTEGER), of_type;
  const mlir_entry *type = read_type(&c);
  if (open_entry(type, &of_type) == BUILTIN_INTEGER_TYPE && type->dialect == MLIR_BUILTIN) {
    return (int64_t)read_bits(&c, mlir_varint(&of_type) >> 2);  // Only counts come so, and they have no sign.
  }
  td_type element = element_type(type);
  mlir_expect(&c, td_type_is(element, TD_CLASS_BITS), "an integer has another kind of type");
  return widen(element, read_bits(&c, (uint64_t)td_type_of(element)->bits));
}

double mlir_float(const mlir_entry *attribute) {
  mlir_cursor c = mlir_payload(attribute, VHLO_FLOAT);
  td_type type = element_type(read_type(&c));
  mlir_expect(&c, td_type_is(type, TD_CLASS_FLOAT), "a float has another kind of type");
  return td_float_decode(type, read_bits(&c, (uint64_t)td_type_of(type)->bits));
}

unsigned mlir_enum(const mlir_entry *attribute, vhlo_attribute code, unsigned least, unsigned most) {
  mlir_cursor c = mlir_payload(attribute, code);
  uint64_t value = mlir_varint(&c);
  MLIR_SUPPORT(c.file, value >= least && value <= most, "an attribute has the unknown value %" PRIu64, value);
  return (unsigned)value;
}

static mlir_entries read_attributes(mlir_cursor *c, size_t per_item) {
  size_t count = per_item * mlir_count(c);
  mlir_entry **items = TD_NEW(c->file->arena, mlir_entry *, count);
  for (size_t i = 0; i < count; i++) items[i] = mlir_read_attribute(c);
  return (mlir_entries){count, items};
}

mlir_entries mlir_read_attributes(mlir_cursor *c) {
  return read_attributes(c, 1);
}

mlir_entries mlir_array(const mlir_entry *attribute) {
  mlir_cursor c = payload_of_either(attribute, VHLO_ARRAY, BUILTIN_ARRAY);
  return read_attributes(&c, 1);
}

mlir_entries mlir_dictionary(const mlir_entry *attribute) {
  if (!attribute) return (mlir_entries){0};
  mlir_cursor c = payload_of_either(attribute, VHLO_DICTIONARY, BUILTIN_DICTIONARY);
  return read_attributes(&c, 2);
}

mlir_entry *mlir_lookup(const mlir_entry *dictionary, const char *key) {
  mlir_entries pairs = mlir_dictionary(dictionary);
  for (size_t i = 0; i < pairs.count; i += 2) {
    if (strcmp(mlir_string(pairs.items[i]), key) == 0) return pairs.items[i + 1];
  }
  return NULL;
}

const char *mlir_type_name(const mlir_entry *attribute) {
  mlir_cursor c = mlir_payload(attribute, VHLO_TYPE);
  const mlir_entry *type = read_type(&c);
  return open_entry(type, &c) == VHLO_NONE_TYPE && type->dialect == MLIR_VHLO ? NULL : element_name(type);
}

// Booleans are packed, or else take a byte each. One byte that is all ones, or is too few bits, is a splat.
static td_bytes unpack_booleans(td_arena *arena, td_bytes given, size_t count) {
  const uint8_t *bytes = given.data;
  if (given.size != (count + 7) / 8 || given.size == count || (given.size == 1 && bytes[0] == UINT8_MAX)) return given;
  uint8_t *unpacked = TD_NEW(arena, uint8_t, count);
  for (size_t i = 0; i < count; i++) unpacked[i] = bytes[i / 8] >> (i % 8) & 1;
  return (td_bytes){unpacked, count};
}

const mlir_tensor *mlir_tensor_of(mlir_entry *attribute) {
  mlir_cursor c = mlir_payload(attribute, VHLO_TENSOR);
  if (attribute->decoded) return attribute->decoded;
  const td_shape *shape = decode_shape(read_type(&c), 0);
  mlir_expect(&c, td_shape_is_array(shape), "a tensor has another kind of type");
  td_bytes given = mlir_take(&c, mlir_varint(&c));
  if (shape->type == TD_PRED) given = unpack_booleans(c.file->arena, given, td_shape_bytes(shape));
  bool is_splat = given.size == td_type_size(shape->type);
  MLIR_REQUIRE(c.file, is_splat || given.size == td_shape_bytes(shape), "a tensor of %s has %zu bytes",
               td_shape_brief(shape).text, given.size);
  void *data = td_arena_copy(c.file->arena, given.data, given.size, 1);
  for (size_t i = 0; td_type_of(shape->type)->bits < 8 && i < given.size; i++) {
    td_store_bits(shape->type, data, (int64_t)i, td_load_bits(shape->type, data, (int64_t)i));
  }
  mlir_tensor tensor = {shape, is_splat, {data, given.size}};
  return attribute->decoded = TD_COPY(c.file->arena, mlir_tensor, &tensor, 1);
}

td_ints mlir_ints_up_to(mlir_entry *attribute, size_t most) {
  const mlir_tensor *tensor = mlir_tensor_of(attribute);
  td_type type = tensor->shape->type;
  int64_t count = td_shape_element_count(tensor->shape);
  MLIR_REQUIRE(attribute->file, td_type_is(type, TD_CLASS_BITS) && (size_t)count <= most,
               "%s is no list of at most %zu integers", td_shape_brief(tensor->shape).text, most);
  mlir_charge(attribute->file, (size_t)count);
  int64_t *items = TD_NEW(attribute->file->arena, int64_t, (size_t)count);
  for (int64_t i = 0; i < count; i++) {
    items[i] = widen(type, td_load_bits(type, tensor->data.data, tensor->is_splat ? 0 : i));
  }
  return (td_ints){(size_t)count, items};
}

// ---- Locations ----

static int read_position(mlir_cursor *c) {
  uint64_t position = mlir_varint(c);
  return (int)TD_MIN(position, INT_MAX);
}

// Keeps the end of a long path.
static mlir_place read_file_location(mlir_cursor *c, bool is_range) {
  const char *path = mlir_string(mlir_read_attribute(c));
  size_t length = strlen(path), numbers = is_range ? mlir_count(c) : 2;
  const char *end = path + length - TD_MIN(length, MOST_PATH_BYTES);
  while (td_is_within_character(end)) end++;
  mlir_place place = {td_plain_text(c->file->arena, end)};
  if (numbers > 0) place.line = read_position(c);
  if (numbers > 1) place.column = read_position(c);
  return place;
}

static mlir_place find_place(mlir_entry *location, int depth) {
  mlir_cursor c;
  mlir_place place = {0};
  if (location->dialect != MLIR_BUILTIN || depth == MOST_LOCATION_DEPTH) return place;
  if (location->decoded) return *(const mlir_place *)location->decoded;
  mlir_place *kept = TD_NEW(location->file->arena, mlir_place, 1);
  location->decoded = kept;  // At once, which ends any cycle.
  uint64_t code = open_entry(location, &c);
  if (code == BUILTIN_FILE_POINT || code == BUILTIN_FILE_RANGE)
    place = read_file_location(&c, code == BUILTIN_FILE_RANGE);
  if (code == BUILTIN_NAMED) mlir_read_attribute(&c);
  size_t parts = code == BUILTIN_NAMED ? 1 : code == BUILTIN_CALL_SITE ? 2 : 0;
  if (code == BUILTIN_FUSED || code == BUILTIN_FUSED_WITH_METADATA) parts = mlir_count(&c);
  for (; parts && !place.file; parts--) place = find_place(mlir_read_attribute(&c), depth + 1);
  return *kept = place;
}

mlir_place mlir_place_of(mlir_entry *location) {
  return find_place(location, 0);
}
