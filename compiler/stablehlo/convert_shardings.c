// Shardy's ops, and the shardings of other ops and of functions. With one partition, none of them changes anything.
#include "compiler/stablehlo/shardings.h"
#include "core/formats/manual.h"

// The instruction that it stands in for only says where the import stands.
#define REPLACER(im)                              \
  ((td_replacer){(im)->scope->reader.computation, \
                 &(td_instruction){.file = (im)->place.file, .line = (im)->place.line, .column = (im)->place.column}})

// `sharding` may be NULL. A platform's index must stay a constant.
static shlo_value constrained(shlo_importer *im, const td_sharding *sharding, shlo_value x) {
  if (!sharding || !td_shape_is_array(x->shape) || shlo_known_index(im, x) != SHLO_NO_INDEX) return x;
  mlir_try(&im->file, td_constrain(REPLACER(im), sharding, &x));
  return x;
}

static void constrain_value(shlo_importer *im, const mlir_entry *dictionary, size_t index, mlir_value *value) {
  shlo_value x = shlo_use(im, value);
  shlo_value result = constrained(im, shlo_stated_sharding(im, dictionary, index, x->shape), x);
  if (result != x) shlo_bind(im, value, result);
}

// ---- What other ops and functions state ----

void shlo_constrain_results(shlo_step *s) {
  if (!s->im->is_partitioned || !s->op->attributes || s->has_taken_sharding) return;
  for (size_t i = 0; i < s->op->result_count; i++) constrain_value(s->im, s->op->attributes, i, &s->op->results[i]);
}

void shlo_place_transfer(shlo_step *s, shlo_value started) {
  const td_sharding *stated = shlo_stated_sharding(s->im, s->op->attributes, 0, shlo_shape_of(s->im, s->op->results));
  if (stated && stated->kind == TD_ON_ONE_DEVICE)
    started->shardings = td_repeat_sharding(s->file->arena, stated, started->shape);
  s->has_taken_sharding = true;
}

// `list` has a dictionary for each of `count` values, or is empty.
static mlir_entries dictionaries_of(const shlo_importer *im, const mlir_entry *list, size_t count) {
  mlir_entries dictionaries = im->is_partitioned ? mlir_array(list) : (mlir_entries){0};
  MLIR_REQUIRE(list->file, dictionaries.count <= count, "a function has attributes for values that it lacks");
  return dictionaries;
}

void shlo_constrain_arguments(shlo_importer *im, const shlo_function *function) {
  mlir_entries stated = dictionaries_of(im, function->argument_attributes, function->body->argument_count);
  for (size_t i = 0; i < stated.count; i++) constrain_value(im, stated.items[i], 0, &function->body->arguments[i]);
}

void shlo_constrain_returned(shlo_importer *im, const shlo_function *function, shlo_values returned) {
  mlir_entries stated = dictionaries_of(im, function->result_attributes, returned.count);
  for (size_t i = 0; i < stated.count; i++) {
    shlo_value x = returned.items[i];
    returned.items[i] = constrained(im, shlo_stated_sharding(im, stated.items[i], 0, x->shape), x);
  }
}

void shlo_shard_parameters(shlo_importer *im, const shlo_function *entry) {
  mlir_entries stated = dictionaries_of(im, entry->argument_attributes, entry->body->argument_count);
  for (size_t i = shlo_takes_platform(entry); i < stated.count; i++) {
    shlo_value parameter = entry->body->arguments[i].made;
    parameter->shardings = shlo_stated_sharding(im, stated.items[i], 0, parameter->shape);
  }
}

// The partitioner chooses for a result that states none, whatever constraints its value has. A program without any
// sharding gets none, as it is that of each device already.
shlo_value shlo_sharded_root(shlo_importer *im, const shlo_function *entry, shlo_values returned) {
  mlir_entries stated = dictionaries_of(im, entry->result_attributes, returned.count);
  const td_sharding **shardings = TD_NEW(im->file.arena, const td_sharding *, returned.count);
  for (size_t i = 0; i < stated.count; i++)
    shardings[i] = shlo_stated_sharding(im, stated.items[i], 0, returned.items[i]->shape);
  shlo_value root = shlo_join(im, returned);
  if (!im->has_shardings || !returned.count) return root;
  if (returned.count == 1) return constrained(im, shardings[0] ? shardings[0] : &TD_OPEN_SHARDING, root);
  td_sharding *leaves = td_repeat_sharding(im->file.arena, &TD_OPEN_SHARDING, root->shape);
  for (size_t i = 0, leaf = 0; i < returned.count; leaf += td_shape_leaf_count(returned.items[i++]->shape)) {
    if (shardings[i]) leaves[leaf] = *shardings[i];
  }
  root->shardings = leaves;
  return root;
}

// ---- Shardy's ops ----

// A constant stays one, so that the regions of later ops can use it.
void shlo_cast(shlo_step *s) {
  shlo_identity(s);
  for (size_t i = 0; i < s->op->result_count; i++) {
    if (s->op->operands[i]->constant) s->op->results[i].constant = s->op->operands[i]->constant;
  }
}

// Its collectives, too, only change how a value is spread.
void shlo_constraint(shlo_step *s) {
  MLIR_REQUIRE(s->file, s->operands.count == 1, "it takes one operand");
  const td_sharding *stated =
      s->im->is_partitioned ? &shlo_sharding_of(s->im, shlo_property_named(s, "sharding"))->sharding : NULL;
  shlo_value x = s->operands.items[0] = constrained(s->im, stated, s->operands.items[0]);
  // Another computation makes a constant anew, without the constraint.
  bool must_stay = stated && (x->shape->rank || stated->unreduced.count);
  (must_stay ? shlo_identity : shlo_cast)(s);
}

void shlo_sharding_group(shlo_step *s) {
  MLIR_REQUIRE(s->file, s->operands.count == 1 && !s->op->result_count, "it takes one operand, and has no results");
  if (!s->im->is_partitioned) return;
  uint64_t group = (uint64_t)mlir_integer(shlo_property_named(s, "group_id"));
  MLIR_REQUIRE(s->file, group < INT64_MAX, "its group_id is out of range");
  constrained(s->im, &(td_sharding){.open = UINT64_MAX, .group = (int64_t)group + 1}, s->operands.items[0]);
}

typedef struct manual_region {
  shlo_importer *im;
  mlir_entries names;  // Of its axes.
  const shlo_mesh *mesh;
} manual_region;

// A value that is not split may be stated on a mesh without axes, so the region's is the first that has any.
static void find_region_mesh(manual_region *region, mlir_entries shardings) {
  for (size_t i = 0; i < shardings.count && !region->mesh; i++) {
    const shlo_mesh *mesh = shlo_sharding_of(region->im, shardings.items[i])->mesh;
    if (mesh->grid.sizes.count) region->mesh = mesh;
  }
}

typedef td_status manual_edge(td_replacer r, const td_sharding *outside, td_axes manual, td_instruction **x);

static shlo_value cross(const manual_region *region, manual_edge *edge, mlir_entry *stated, shlo_value x) {
  shlo_importer *im = region->im;
  const shlo_sharding *given = shlo_sharding_of(im, stated);
  const shlo_mesh *mesh = given->mesh->grid.sizes.count ? given->mesh : region->mesh;
  td_sharding outside = given->sharding;
  outside.mesh = mesh->grid;
  mlir_try(&im->file, edge(REPLACER(im), &outside, shlo_axes_of(im, mesh, region->names), &x));
  return x;
}

// With neither operands nor results it names no mesh. All it can do is call back, which is done by every device.
static const td_sharding *call_shardings(const manual_region *region, const td_shape *result) {
  td_arena *arena = region->im->file.arena;
  if (!region->mesh) return td_repeat_sharding(arena, &(td_sharding){TD_ALL_MANUAL}, result);
  return td_manual_call_shardings(arena, region->mesh->grid, shlo_axes_of(region->im, region->mesh, region->names),
                                  result);
}

// The body's arguments have Shardy's types, which are not read. The casts that follow them check the shapes.
static td_computation *convert_body(shlo_step *s, shlo_values local) {
  shlo_importer *im = s->im;
  const mlir_region *body = s->op->regions;
  shlo_scope *outer = shlo_enter(im, "manual");
  for (size_t i = 0; i < local.count; i++) {
    shlo_bind(im, &body->arguments[i], shlo_parameter(im, local.items[i]->shape));
    int index = shlo_known_index(im, s->operands.items[i]);
    if (index != SHLO_NO_INDEX) shlo_bind_index(im, &body->arguments[i], local.items[i]->shape, index);
  }
  shlo_values returned = shlo_convert_ops(im, body);
  MLIR_REQUIRE(s->file, returned.count == s->op->result_count, "its body must return a value for each result");
  return shlo_leave(im, outer, shlo_tuple(im, returned));
}

void shlo_manual_computation(shlo_step *s) {
  shlo_importer *im = s->im;
  if (!im->is_partitioned) {
    MLIR_REQUIRE(s->file, im->stated_partitions == 1, "it is written for %zu partitions, and cannot run on one",
                 im->stated_partitions);
    shlo_inlined(s);
    return;
  }
  shlo_expect_one_region(s);
  mlir_entries inputs = shlo_sharding_list(shlo_property_named(s, "in_shardings"), s->operands.count);
  mlir_entries outputs = shlo_sharding_list(shlo_property_named(s, "out_shardings"), s->op->result_count);
  mlir_cursor names = mlir_sdy_payload(shlo_property_named(s, "manual_axes"), SDY_MANUAL_AXES);
  manual_region region = {im, mlir_read_attributes(&names)};
  find_region_mesh(&region, inputs);
  find_region_mesh(&region, outputs);
  MLIR_REQUIRE(s->file, region.mesh || !(inputs.count + outputs.count), "none of its shardings has a mesh with axes");

  shlo_values local = {inputs.count, TD_NEW(s->file->arena, shlo_value, inputs.count)};
  for (size_t i = 0; i < local.count; i++)
    local.items[i] = cross(&region, td_enter_manual, inputs.items[i], s->operands.items[i]);
  td_computation *body = convert_body(s, local);
  s->draft.instruction.called_count = 1;
  s->draft.instruction.called = &body;
  shlo_value call = shlo_emit_draft(s, body->root->shape, local);
  call->shardings = call_shardings(&region, call->shape);
  for (size_t i = 0; i < outputs.count; i++)
    shlo_bind(im, &s->op->results[i], cross(&region, td_leave_manual, outputs.items[i], shlo_element(im, call, i)));
}
