// From VHLO's ops to the HLO graph. Instructions get the shapes that the file declares, and td_verify judges them.
#pragma once

#include "compiler/stablehlo/bytecode.h"
#include "compiler/stablehlo/export.h"
#include "core/base/map.h"
#include "core/formats/reader.h"

typedef td_instruction *shlo_value;

typedef struct shlo_values {
  size_t count;
  shlo_value *items;
} shlo_values;
#define SHLO_VALUES(...) ((shlo_values){TD_COUNT(((shlo_value[]){__VA_ARGS__})), (shlo_value[]){__VA_ARGS__}})

// A computation that is being made.
typedef struct shlo_scope {
  td_reader reader;
  td_map brought_in;  // By mlir_value: what stands here for a constant, or for a value of an outer computation.
} shlo_scope;

enum { SHLO_NO_INDEX = SHLO_MOST_PLATFORMS };

typedef struct shlo_function {
  const mlir_region *body;
  mlir_entry *argument_attributes, *result_attributes;
  bool is_open;  // It is being converted.
  // Once they are finished: by the known index that is the first argument, and last without one.
  td_computation *computations[SHLO_MOST_PLATFORMS + 1];
} shlo_function;

typedef struct shlo_importer {
  mlir_file file;
  td_module *module;
  td_map functions, meshes;  // By name.
  td_map groups;             // Of collectives, by attribute.
  bool is_partitioned;       // Otherwise no sharding is read.
  bool has_shardings;        // One has been read.
  size_t stated_partitions;  // The request may have asked for another count.
  bool has_platforms;        // A function takes a platform's index.
  size_t widest_choice;      // The most branches that a known index has chosen from.
  shlo_scope *scope;
  int depth;
  // Where the import stands.
  const mlir_op *op;
  mlir_place place;
} shlo_importer;

// ---- The rules ----

typedef enum shlo_kind {
  SHLO_KEPT,  // Left to the converter, or of no effect.
  SHLO_INT,
  SHLO_BOOL,
  SHLO_FLOAT,
  SHLO_LIST,
  SHLO_SINGLE,  // An integer, as a list of one.
  SHLO_PAIRS,
  SHLO_GROUPS,
  SHLO_PADDING,
  SHLO_DIRECTION,
  SHLO_COMPARISON,
  SHLO_FFT,
  SHLO_TRANSPOSE,
  SHLO_DISTRIBUTION,
  SHLO_ALGORITHM,
  SHLO_PRECISION,
  SHLO_ACCURACY,
  SHLO_UNSET,  // Refused if it is set.
} shlo_kind;

typedef struct shlo_property {
  const char *name;
  shlo_kind kind;
  size_t offset;  // In td_attributes, for the kinds up to SHLO_PAIRS.
} shlo_property;

enum { SHLO_MOST_PROPERTIES = 17 };

// The conversion of one op.
typedef struct shlo_step {
  shlo_importer *im;
  mlir_file *file;
  const mlir_op *op;
  shlo_values operands;
  mlir_entry *properties[SHLO_MOST_PROPERTIES];
  td_instruction_draft draft;  // With the rule's opcode, and the attributes that the properties give.
  bool has_taken_sharding;     // The converter has dealt with the op's own.
} shlo_step;

typedef void shlo_converter(shlo_step *s);

typedef struct shlo_rule {
  const char *name;
  td_opcode opcode;
  // In the file's order, which is that of their names. Ends with one that has no name. NULL if there are none. Those of
  // Shardy's ops are listed only as far as they are needed.
  const shlo_property *properties;
  shlo_converter *convert;  // The default is shlo_direct.
} shlo_rule;

// Fails if there is none.
const shlo_rule *shlo_rule_of(mlir_file *file, mlir_op_name *name);
void shlo_read_properties(shlo_step *s);
// NULL if this version of the op does not have it.
mlir_entry *shlo_property_named(const shlo_step *s, const char *name);

// convert_data.c
shlo_converter shlo_direct, shlo_identity, shlo_constant, shlo_broadcast, shlo_broadcast_in_dim;
shlo_converter shlo_convolution, shlo_dot, shlo_dot_general, shlo_dimension_size, shlo_reducing, shlo_rng, shlo_sort;
shlo_converter shlo_windowed;
// convert_control.c
shlo_converter shlo_while, shlo_conditional, shlo_inlined, shlo_barrier, shlo_receive, shlo_send;
void shlo_expect_one_region(const shlo_step *s);
// convert_calls.c
shlo_converter shlo_call, shlo_composite, shlo_custom_call;
const mlir_entry *shlo_backend_config(const shlo_step *s);
void shlo_set_only_callee(shlo_step *s);
// convert_collectives.c
shlo_converter shlo_all_to_all, shlo_ragged_all_to_all, shlo_rooted;
void shlo_start_collective(shlo_step *s, td_opcode opcode);
void shlo_read_groups(shlo_step *s, mlir_entry *attribute);
// convert_shardings.c
shlo_converter shlo_cast, shlo_constraint, shlo_manual_computation, shlo_sharding_group;

// ---- The shardings that other ops and functions state ----

// After the op has been converted.
void shlo_constrain_results(shlo_step *s);
// `started` is the op's send or recv.
void shlo_place_transfer(shlo_step *s, shlo_value started);
// For a function that is called, once its arguments are bound and once its body is converted.
void shlo_constrain_arguments(shlo_importer *im, const shlo_function *function);
void shlo_constrain_returned(shlo_importer *im, const shlo_function *function, shlo_values returned);
// The same for the entry. The second joins what it returns.
void shlo_shard_parameters(shlo_importer *im, const shlo_function *entry);
shlo_value shlo_sharded_root(shlo_importer *im, const shlo_function *entry, shlo_values returned);

// ---- Making instructions ----

// `attributes` may be NULL, and is copied.
shlo_value shlo_emit(shlo_importer *im, td_opcode opcode, const td_shape *shape, const td_attributes *attributes,
                     shlo_values operands);
// Appends the step's draft, with these operands.
shlo_value shlo_emit_draft(shlo_step *s, const td_shape *shape, shlo_values operands);
shlo_value shlo_tuple(shlo_importer *im, shlo_values elements);
// Several values, or none, make a tuple.
shlo_value shlo_join(shlo_importer *im, shlo_values values);
shlo_value shlo_element(shlo_importer *im, shlo_value tuple, size_t index);
// Checks the shape.
const td_shape *shlo_array_shape(shlo_importer *im, td_type type, td_ints dims);

// ---- Values ----

// What stands for the value in the present computation.
shlo_value shlo_use(shlo_importer *im, mlir_value *value);
// Checks `made` against the value's type.
void shlo_bind(shlo_importer *im, mlir_value *value, shlo_value made);
const td_shape *shlo_shape_of(shlo_importer *im, const mlir_value *value);
// Of the first `count` results, as shlo_join or shlo_tuple would have them.
const td_shape *shlo_joined_shape(const shlo_step *s, size_t count);
const td_shape *shlo_tuple_shape(const shlo_step *s, size_t count);
// Binds the first `count` results to the elements of a tuple.
void shlo_give_elements(shlo_step *s, shlo_value tuple, size_t count);
// Binds all results. Undoes shlo_join.
void shlo_give(shlo_step *s, shlo_value joined);
// Appends the draft as this op, with the step's operands, and binds all results.
void shlo_finish_as(shlo_step *s, td_opcode opcode);

// ---- Computations ----

// Makes a new computation the present one. Returns the scope to go back to.
shlo_scope *shlo_enter(shlo_importer *im, const char *name);
td_computation *shlo_leave(shlo_importer *im, shlo_scope *outer, shlo_value root);
shlo_value shlo_parameter(shlo_importer *im, const td_shape *shape);
// Converts the ops of a region whose arguments are bound, and gives what it returns.
shlo_values shlo_convert_ops(shlo_importer *im, const mlir_region *region);
// With a parameter for each argument. Of the outer values it can use only constants.
td_computation *shlo_closed_region(shlo_importer *im, const mlir_region *region, const char *name);
shlo_function *shlo_find_function(shlo_importer *im, const char *name);
// Converted on first use. `index` is the value of its first argument, or SHLO_NO_INDEX.
td_computation *shlo_function_named(shlo_importer *im, const char *name, int index);

// ---- Exports for several platforms ----

bool shlo_takes_platform(const shlo_function *function);
// The value of a constant that may be a platform's index or come from one. Otherwise SHLO_NO_INDEX.
int shlo_known_index(const shlo_importer *im, shlo_value value);
const mlir_tensor *shlo_index_tensor(shlo_importer *im, const td_shape *shape, int index);
void shlo_bind_index(shlo_importer *im, mlir_value *value, const td_shape *shape, int index);
