// The walk over a region's ops. The converters of ops that have regions call it in turn.
#include <string.h>

#include "compiler/stablehlo/import.h"
#include "core/hlo/names.h"

static shlo_values start_op(shlo_importer *im, const mlir_op *op, mlir_place outer_place) {
  mlir_place place = mlir_place_of(op->location);
  im->op = op;
  im->place = place.file ? place : outer_place;
  shlo_values operands = {op->operand_count, TD_NEW(im->file.arena, shlo_value, op->operand_count)};
  for (size_t i = 0; i < operands.count; i++) operands.items[i] = shlo_use(im, op->operands[i]);
  return operands;
}

static bool is_return(const mlir_op_name *op) {
  return (op->dialect == MLIR_VHLO && strcmp(op->name, "return_v1") == 0) ||
         (op->dialect == MLIR_SDY && strcmp(op->name, "return") == 0);
}

shlo_values shlo_convert_ops(shlo_importer *im, const mlir_region *region) {
  const mlir_op *owner = im->op;
  mlir_place place = im->place;
  MLIR_REQUIRE(&im->file, im->depth++ < TD_MAX_CALL_DEPTH, "calls are nested more than %d deep", TD_MAX_CALL_DEPTH);
  MLIR_REQUIRE(&im->file, region->op_count && is_return(region->ops[region->op_count - 1].name),
               "a body does not end with a return");
  const mlir_op *op = region->ops;
  for (; op < region->ops + region->op_count - 1; op++) {
    shlo_step step = {im, &im->file, op, start_op(im, op, place)};
    const shlo_rule *rule = shlo_rule_of(&im->file, op->name);
    step.draft.instruction.opcode = rule->opcode;
    if (op->name->dialect == MLIR_VHLO || im->is_partitioned) shlo_read_properties(&step);
    (rule->convert ? rule->convert : shlo_direct)(&step);
    shlo_constrain_results(&step);
  }
  shlo_values returned = start_op(im, op, place);
  im->op = owner;
  im->place = place;
  im->depth--;
  return returned;
}

static shlo_scope *enter_closed(shlo_importer *im, const mlir_region *region, const char *name) {
  shlo_scope *outer = shlo_enter(im, name);
  for (size_t i = 0; i < region->argument_count; i++) {
    shlo_bind(im, &region->arguments[i], shlo_parameter(im, shlo_shape_of(im, &region->arguments[i])));
  }
  return outer;
}

td_computation *shlo_closed_region(shlo_importer *im, const mlir_region *region, const char *name) {
  shlo_scope *outer = enter_closed(im, region, name);
  return shlo_leave(im, outer, shlo_join(im, shlo_convert_ops(im, region)));
}

static td_computation *convert_function(shlo_importer *im, const shlo_function *function, const char *name, int index) {
  const mlir_region *body = function->body;
  shlo_scope *outer = enter_closed(im, body, name);
  if (index != SHLO_NO_INDEX && body->argument_count)
    shlo_bind_index(im, body->arguments, shlo_shape_of(im, body->arguments), index);
  shlo_constrain_arguments(im, function);
  shlo_values returned = shlo_convert_ops(im, body);
  shlo_constrain_returned(im, function, returned);
  return shlo_leave(im, outer, shlo_join(im, returned));
}

shlo_function *shlo_find_function(shlo_importer *im, const char *name) {
  shlo_function *function = td_map_get(&im->functions, name, strlen(name));
  MLIR_REQUIRE(&im->file, function, "there is no function %s", td_brief_name(name).text);
  return function;
}

td_computation *shlo_function_named(shlo_importer *im, const char *name, int index) {
  shlo_function *function = shlo_find_function(im, name);
  MLIR_REQUIRE(&im->file, !function->is_open, "function %s calls itself", td_brief_name(name).text);
  if (function->computations[index]) return function->computations[index];
  function->is_open = true;
  const char *plain = td_plain_name(im->file.arena, td_brief_name(name).text);
  function->computations[index] = convert_function(im, function, plain, index);
  function->is_open = false;
  return function->computations[index];
}
