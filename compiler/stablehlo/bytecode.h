// MLIR bytecode, version 6. A function that meets bad input leaves through mlir_fail, so callers check nothing.
#pragma once

#include <inttypes.h>

#include "core/base/limits.h"
#include "core/hlo/graph.h"

#define MLIR_MAGIC "ML\xefR"

typedef enum mlir_dialect { MLIR_OTHER, MLIR_BUILTIN, MLIR_VHLO, MLIR_SDY } mlir_dialect;
typedef struct mlir_file mlir_file;

// An attribute or a type. It is decoded only when it is asked for.
typedef struct mlir_entry {
  mlir_file *file;
  mlir_dialect dialect;  // MLIR_OTHER also for an entry in text form.
  td_bytes bytes;
  const void *decoded;  // A shape, a tensor, a place, a mesh or a sharding, as its code decides.
} mlir_entry;

typedef struct mlir_op_name {
  mlir_dialect dialect;
  const char *dialect_name, *name;
  const struct shlo_rule *rule;  // For the importer.
} mlir_op_name;

struct mlir_file {
  td_arena *arena;
  td_bytes bytes;
  const char *producer;
  TD_VECTOR(td_bytes) strings;  // Each is followed by a NUL.
  TD_VECTOR(mlir_op_name) op_names;
  TD_VECTOR(mlir_entry) entries;  // The attributes, then the types.
  size_t attribute_count;
  TD_VECTOR(td_bytes) properties;
  td_bytes ir;
  size_t work_left;
  td_status failure;
  jmp_buf escape;
};

// Reads the tables. `arena`, `bytes` and `escape` must be set.
void mlir_open(mlir_file *file);
_Noreturn void mlir_fail(mlir_file *file, td_status status);
static inline void mlir_try(mlir_file *file, td_status status) {
  if (status) mlir_fail(file, status);
}
// Counts toward TD_MAX_BYTECODE_WORK whatever a few bytes can ask for many times over.
void mlir_charge(mlir_file *file, size_t work);

#define MLIR_REQUIRE(file, condition, ...) ((condition) ? (void)0 : mlir_fail(file, td_invalid(__VA_ARGS__)))
#define MLIR_SUPPORT(file, condition, ...) \
  ((condition) ? (void)0 : mlir_fail(file, td_error(TD_UNIMPLEMENTED, __VA_ARGS__)))

// ---- Bytes ----

typedef struct mlir_cursor {
  mlir_file *file;
  const uint8_t *at, *end;
} mlir_cursor;

mlir_cursor mlir_cursor_of(mlir_file *file, td_bytes bytes);
// Fails with the cursor's offset in the file, unless `condition` holds.
void mlir_expect(const mlir_cursor *c, bool condition, const char *fault);
td_bytes mlir_take(mlir_cursor *c, uint64_t size);
uint8_t mlir_byte(mlir_cursor *c);
uint64_t mlir_varint(mlir_cursor *c);
int64_t mlir_signed_varint(mlir_cursor *c);
// A varint with a flag in its lowest bit.
uint64_t mlir_flagged(mlir_cursor *c, bool *flag);
// A number of items that follow, each of a byte or more.
size_t mlir_count(mlir_cursor *c);
td_bytes mlir_section(mlir_cursor *c, int *id);
mlir_entry *mlir_attribute_at(const mlir_cursor *c, uint64_t index);
mlir_entry *mlir_type_at(const mlir_cursor *c, uint64_t index);
td_bytes mlir_string_at(const mlir_cursor *c, uint64_t index);

// ---- Attributes and types ----

// The codes of VHLO's attributes.
typedef enum vhlo_attribute {
  VHLO_ARRAY = 1,
  VHLO_BOOLEAN = 2,
  VHLO_COMPARISON_DIRECTION = 3,
  VHLO_COMPARISON_TYPE = 4,
  VHLO_DICTIONARY = 6,
  VHLO_FFT_TYPE = 7,
  VHLO_FLOAT = 8,
  VHLO_INTEGER = 9,
  VHLO_PRECISION = 11,
  VHLO_RNG_ALGORITHM = 12,
  VHLO_RNG_DISTRIBUTION = 13,
  VHLO_STRING = 14,
  VHLO_TENSOR = 15,
  VHLO_TRANSPOSE = 16,
  VHLO_TYPE = 17,
  VHLO_ACCURACY_MODE = 19,
  VHLO_ACCURACY = 20,
  VHLO_SUB_AXIS = 21,
  VHLO_AXIS = 22,
  VHLO_MESH_AXES = 23,
  VHLO_MESH_AXIS = 24,
  VHLO_MESH = 25,
} vhlo_attribute;

// The codes of Shardy's attributes.
typedef enum sdy_attribute {
  SDY_MANUAL_AXES = 0,
  SDY_MESH_AXIS = 1,
  SDY_MESH = 2,
  SDY_SUB_AXIS = 3,
  SDY_AXIS = 4,
  SDY_DIMENSION = 5,
  SDY_SHARDING = 6,
  SDY_SHARDINGS = 7,
  SDY_UNREDUCED_SHARDING = 15,
  SDY_UNREDUCED_SHARDINGS = 16,
  SDY_SHARDING_WITH_REDUCTION = 17,
} sdy_attribute;

typedef struct mlir_entries {
  size_t count;
  mlir_entry **items;
} mlir_entries;

typedef struct mlir_tensor {
  const td_shape *shape;
  bool is_splat;
  td_bytes data;  // In the arena, as a literal has it. One element if `is_splat`.
} mlir_tensor;

typedef struct mlir_place {
  const char *file;  // Plain text, or NULL if there is none.
  int line, column;
} mlir_place;

bool mlir_is(const mlir_entry *attribute, vhlo_attribute code);
// What follows the code, which must be this one.
mlir_cursor mlir_payload(const mlir_entry *attribute, vhlo_attribute code);
bool mlir_is_sdy(const mlir_entry *attribute, sdy_attribute code);
mlir_cursor mlir_sdy_payload(const mlir_entry *attribute, sdy_attribute code);

// The parts of a payload, or of an op's properties.
mlir_entry *mlir_read_attribute(mlir_cursor *c);
// NULL if it is absent.
mlir_entry *mlir_read_optional(mlir_cursor *c);
mlir_entries mlir_read_attributes(mlir_cursor *c);
td_bytes mlir_read_string(mlir_cursor *c);

// These take the builtin kind of attribute as well as VHLO's. An integer may be a boolean.
const char *mlir_string(const mlir_entry *attribute);
// It may hold NULs, and is followed by one.
td_bytes mlir_string_bytes(const mlir_entry *attribute);
// The name in a reference to a symbol.
const char *mlir_symbol(const mlir_entry *attribute);
int64_t mlir_integer(const mlir_entry *attribute);
mlir_entries mlir_array(const mlir_entry *attribute);
// Keys and values in turn. A NULL dictionary is empty.
mlir_entries mlir_dictionary(const mlir_entry *attribute);
// NULL if the key is absent.
mlir_entry *mlir_lookup(const mlir_entry *dictionary, const char *key);

double mlir_float(const mlir_entry *attribute);
unsigned mlir_enum(const mlir_entry *attribute, vhlo_attribute code, unsigned least, unsigned most);
const mlir_tensor *mlir_tensor_of(mlir_entry *attribute);
// The elements of a tensor of integers or booleans.
td_ints mlir_ints_up_to(mlir_entry *attribute, size_t most);
// The same for one about dimensions. The longest are paddings, with two numbers for each.
static inline td_ints mlir_ints(mlir_entry *attribute) {
  return mlir_ints_up_to(attribute, 2 * (size_t)TD_MAX_RANK);
}
// The element type in a type attribute, by its name in HLO. NULL for `none`, which stands for an attribute left out.
const char *mlir_type_name(const mlir_entry *attribute);
// The innermost frame of a location.
mlir_place mlir_place_of(mlir_entry *location);

// NULL for a type from outside VHLO.
const td_shape *mlir_shape(mlir_entry *type);
// The elements are shared, not copied.
const td_shape *mlir_tuple_shape(mlir_file *file, size_t count, const td_shape *const *elements);
// For a walk over the shape.
void mlir_charge_shape(mlir_file *file, const td_shape *shape);

// ---- Operations ----

typedef struct mlir_value {
  mlir_entry *type;
  const struct mlir_region *region;  // That defines it.
  // For the importer.
  const mlir_tensor *constant;
  const struct shlo_scope *scope;
  td_instruction *made;
} mlir_value;

typedef TD_VECTOR(mlir_value *) mlir_values;

typedef struct mlir_op {
  mlir_op_name *name;
  mlir_entry *location, *attributes;  // The second is a dictionary, or NULL.
  td_bytes properties;
  size_t operand_count, result_count, region_count;
  mlir_value **operands, *results;
  struct mlir_region *regions;
} mlir_op;

// It has one block, or none and no ops.
typedef struct mlir_region {
  struct mlir_region *outer;
  size_t argument_count, op_count;
  mlir_value *arguments;
  mlir_op *ops;
  mlir_values captures;  // The outer values that it or its inner regions use, in order of first use.
} mlir_region;

// The one op of the file. Every operand is defined before its use.
const mlir_op *mlir_read_operations(mlir_file *file);
