// The module: its functions, its devices, and the donated arguments of its entry.
#include <string.h>

#include "compiler/stablehlo/meshes.h"
#include "compiler/stablehlo/stablehlo.h"
#include "core/base/nibbles.h"
#include "core/formats/serialize.h"
#include "core/hlo/names.h"
#include "core/verify/verify.h"

static bool is_op(const mlir_op *op, mlir_dialect dialect, const char *name) {
  return op->name->dialect == dialect && strcmp(op->name->name, name) == 0;
}

static const char *read_module_name(mlir_file *file, const mlir_op *module) {
  if (!module->properties.size) return NULL;
  mlir_cursor c = mlir_cursor_of(file, module->properties);
  const mlir_entry *name = mlir_read_optional(&c);
  return name ? td_plain_name(file->arena, td_brief_name(mlir_string(name)).text) : NULL;
}

// `asked` is 0 if the request leaves it to the module.
static size_t read_count(mlir_file *file, const mlir_op *module, const char *key, size_t asked) {
  const mlir_entry *stated = mlir_lookup(module->attributes, key);
  uint64_t count = asked ? asked : stated ? (uint64_t)mlir_integer(stated) : 1;
  MLIR_REQUIRE(file, count && count <= TD_MAX_RANKS, "%s must be from 1 to %d, not %" PRIu64, key, TD_MAX_RANKS, count);
  return count;
}

static void declare_function(shlo_importer *im, const mlir_op *op) {
  enum { ARGUMENT_ATTRIBUTES, TYPE, RESULT_ATTRIBUTES, NAME, PROPERTY_COUNT };
  mlir_cursor c = mlir_cursor_of(&im->file, op->properties);
  mlir_entry *properties[PROPERTY_COUNT];
  for (size_t i = 0; i < PROPERTY_COUNT; i++) properties[i] = mlir_read_attribute(&c);
  const char *name = mlir_string(properties[NAME]);
  void **slot = td_map_slot(im->file.arena, &im->functions, name, strlen(name));
  MLIR_REQUIRE(&im->file, !*slot && op->region_count == 1, "function %s must have one body", td_brief_name(name).text);
  shlo_function function = {op->regions, properties[ARGUMENT_ATTRIBUTES], properties[RESULT_ATTRIBUTES]};
  im->has_platforms |= shlo_takes_platform(&function);
  *slot = TD_COPY(im->file.arena, shlo_function, &function, 1);
}

static void declare_functions(shlo_importer *im, const mlir_region *body) {
  for (size_t i = 0; i < body->op_count; i++) {
    const mlir_op *op = &body->ops[i];
    if (is_op(op, MLIR_VHLO, "func_v1")) {
      declare_function(im, op);
      continue;
    }
    MLIR_SUPPORT(&im->file, is_op(op, MLIR_SDY, "mesh"),
                 "the module holds %s.%s, so it is no portable artifact. From JAX, save "
                 "jax.export.export(jax.jit(f))(*args).mlir_module_serialized",
                 td_brief_name(op->name->dialect_name).text, td_brief_name(op->name->name).text);
    shlo_declare_mesh(im, op);
  }
}

// ---- Donation ----

typedef struct donor {
  size_t leaf, size;
} donor;

// Equal for arrays whose sizes are equal both as literals and on a device.
static size_t size_class(const td_shape *array) {
  return 2 * td_shape_bytes(array) + td_type_is_packed(array->type);
}

// The results of one size that no argument has been given to yet.
typedef struct free_results {
  TD_VECTOR(size_t) leaves;
  size_t taken;
} free_results;

static td_map list_free_results(td_module *module) {
  const td_shape *result = module->entry->root->shape;
  size_t count = td_shape_leaf_count(result);
  const td_shape **leaves = TD_NEW(module->arena, const td_shape *, count);
  td_shape_leaves(result, leaves);
  for (size_t i = 0; i < module->aliases.count; i++) leaves[module->aliases.items[i].result_leaf] = NULL;
  td_map by_size = {0};
  for (size_t i = 0; i < count; i++) {
    if (!leaves[i] || !td_shape_is_array(leaves[i])) continue;
    void **slot = td_map_slot(module->arena, &by_size, &(size_t){size_class(leaves[i])}, sizeof(size_t));
    if (!*slot) *slot = TD_NEW(module->arena, free_results, 1);
    TD_PUSH(module->arena, &((free_results *)*slot)->leaves, i);
  }
  return by_size;
}

// For each result of the entry function, its first leaf. One more entry holds the number of leaves.
static size_t *find_result_leaves(td_module *module, size_t count) {
  const td_shape *result = module->entry->root->shape;
  size_t *first = TD_NEW(module->arena, size_t, count + 1);
  for (size_t i = 0; i < count; i++)
    first[i + 1] = first[i] + td_shape_leaf_count(count == 1 ? result : &result->elements[i]);
  return first;
}

// An argument names the result that may take its memory, or offers it to any. Such a donor gets the first result of
// its size that is left.
static void add_aliases(shlo_importer *im, const shlo_function *entry) {
  td_module *module = im->module;
  const td_instructions *parameters = &module->entry->parameters;
  mlir_entries attributes = mlir_array(entry->argument_attributes);
  MLIR_REQUIRE(&im->file, attributes.count <= entry->body->argument_count,
               "main has attributes for arguments that it lacks");
  size_t result_count = entry->body->ops[entry->body->op_count - 1].operand_count;
  const size_t *result_leaves = find_result_leaves(module, result_count);
  TD_VECTOR(donor) donors = {0};
  for (size_t i = shlo_takes_platform(entry), number = 0, leaf = 0; i < attributes.count; i++) {
    const td_instruction *parameter = entry->body->arguments[i].made;
    const td_shape *shape = parameter->shape;
    while (parameters->items[number] != parameter) leaf += td_shape_leaf_count(parameters->items[number++]->shape);
    if (!td_shape_is_array(shape)) continue;
    const mlir_entry *output = mlir_lookup(attributes.items[i], "tf.aliasing_output");
    const mlir_entry *is_donor = mlir_lookup(attributes.items[i], "jax.buffer_donor");
    if (output) {
      uint64_t result = (uint64_t)mlir_integer(output);
      MLIR_REQUIRE(&im->file, result < result_count && result_leaves[result + 1] == result_leaves[result] + 1,
                   "tf.aliasing_output of argument %zu names no array of the result", i);
      TD_PUSH(module->arena, &module->aliases, {result_leaves[result], leaf});
    } else if (is_donor && mlir_integer(is_donor)) {
      TD_PUSH(module->arena, &donors, {leaf, size_class(shape)});
    }
  }
  td_map by_size = donors.count ? list_free_results(module) : (td_map){0};
  for (size_t i = 0; i < donors.count; i++) {
    free_results *left = td_map_get(&by_size, &donors.items[i].size, sizeof(size_t));
    if (!left || left->taken == left->leaves.count) continue;
    TD_PUSH(module->arena, &module->aliases, {left->leaves.items[left->taken++], donors.items[i].leaf});
  }
}

// ---- The whole ----

// One try at a program.
typedef struct attempt {
  shlo_importer im;
  const shlo_export *export;
  int platform;
  td_device_counts counts;  // Of the request.
  bool takes_platform;
} attempt;

// The program takes what the exported function did: no platform, and its unused arguments too. Any tokens come first.
static void convert_entry(attempt *self, shlo_function *entry) {
  shlo_importer *im = &self->im;
  const mlir_region *body = entry->body;
  size_t next = self->takes_platform = shlo_takes_platform(entry), kept = 0, listed = self->export->unused.count;
  const td_shape *const *unused = self->export->unused.items;
  for (size_t i = 0; i < listed; i++) kept += !unused[i];
  MLIR_REQUIRE(&im->file, next + kept <= body->argument_count, "main lacks arguments that its export lists");
  entry->is_open = true;
  shlo_enter(im, "main");
  if (self->takes_platform) shlo_bind_index(im, body->arguments, shlo_shape_of(im, body->arguments), self->platform);
  for (size_t i = 0, unlisted = body->argument_count - next - kept; i < unlisted + listed; i++) {
    const td_shape *ignored = i < unlisted ? NULL : unused[i - unlisted];
    shlo_value parameter = shlo_parameter(im, ignored ? ignored : shlo_shape_of(im, &body->arguments[next]));
    if (!ignored) shlo_bind(im, &body->arguments[next++], parameter);
  }
  shlo_shard_parameters(im, entry);
  im->module->entry = shlo_leave(im, NULL, shlo_sharded_root(im, entry, shlo_convert_ops(im, body)));
}

static void import_module(attempt *self) {
  shlo_importer *im = &self->im;
  mlir_file *file = &im->file;
  mlir_open(file);
  const mlir_op *module = mlir_read_operations(file);
  MLIR_REQUIRE(file, is_op(module, MLIR_BUILTIN, "module") && module->region_count == 1,
               "the file must hold one module");
  im->module = td_module_new(file->arena, read_module_name(file, module));
  im->module->counts = (td_device_counts){read_count(file, module, "mhlo.num_replicas", self->counts.replicas),
                                          read_count(file, module, "mhlo.num_partitions", self->counts.partitions)};
  im->stated_partitions = read_count(file, module, "mhlo.num_partitions", 0);
  im->is_partitioned = im->module->counts.partitions > 1;
  declare_functions(im, module->regions);
  shlo_function *entry = shlo_find_function(im, "main");
  convert_entry(self, entry);
  add_aliases(im, entry);
  td_module_sort(im->module);
}

static td_status explain_failure(const shlo_importer *im) {
  td_status status = im->file.failure;
  if (!im->op) return td_status_prefix(status, "reading StableHLO");
  const mlir_op_name *op = im->op->name;
  status = td_status_prefix(status, "%s.%s", td_brief_name(op->dialect_name).text, td_brief_name(op->name).text);
  return td_status_at(status,
                      &(td_instruction){.file = im->place.file, .line = im->place.line, .column = im->place.column});
}

static td_status import(void *context) {
  attempt *self = context;
  if (setjmp(self->im.file.escape)) return explain_failure(&self->im);
  import_module(self);
  return NULL;
}

// Takes the first platform whose code is supported, and otherwise gives the error of the first. A bare artifact does
// not list its platforms, but chooses among as many branches as it has of them.
static td_status import_for_any_platform(td_arena *arena, const shlo_export *export, td_device_counts counts,
                                         td_module **module) {
  td_status first = NULL;
  for (size_t i = 0, count = 1; i < count; i++) {
    attempt self = {
        {{arena, export->artifact}}, export, export->platforms.count ? export->platforms.items[i] : (int)i, counts};
    td_status status = td_arena_guard(arena, import, &self);
    if (!status) status = td_verify(*module = self.im.module);
    if (td_status_code(status) != TD_UNIMPLEMENTED) {
      td_status_free(first);
      return status;
    }
    td_status_free(first ? status : NULL);
    if (!first) first = status;
    size_t seen = TD_MIN(TD_MAX(count, self.im.widest_choice), SHLO_MOST_PLATFORMS);
    if (self.takes_platform) count = export->platforms.count ? export->platforms.count : seen;
  }
  return first;
}

static bool is_artifact(td_bytes bytes) {
  return bytes.size >= strlen(MLIR_MAGIC) && memcmp(bytes.data, MLIR_MAGIC, strlen(MLIR_MAGIC)) == 0;
}

td_status td_load_program_for(td_arena *arena, td_bytes program, td_device_counts counts, td_module **module) {
  shlo_export export = {program};
  if (is_artifact(program)) return import_for_any_platform(arena, &export, counts, module);
  if (!shlo_is_export(program)) return td_read_program_for(arena, program, counts, module);
  TD_TRY(shlo_read_export(arena, program, &export));
  TD_REQUIRE(is_artifact(export.artifact), "the function that jax.export serialized holds no StableHLO");
  return import_for_any_platform(arena, &export, counts, module);
}
