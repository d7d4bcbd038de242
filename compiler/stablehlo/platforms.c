// A function that jax.export made for several platforms takes the index of one as its first argument, passes it on to
// those that it calls, and chooses among branches by it. The branches for other platforms may call libraries that are
// not here, so the index is followed as a constant and only the branches that it chooses are converted.
#include <string.h>

#include "compiler/stablehlo/import.h"

bool shlo_takes_platform(const shlo_function *function) {
  mlir_entries attributes = mlir_array(function->argument_attributes);
  const mlir_entry *role = attributes.count ? mlir_lookup(attributes.items[0], "jax.global_constant") : NULL;
  return role && function->body->argument_count && strcmp(mlir_string(role), "_platform_index") == 0;
}

static bool is_index_shape(const td_shape *shape) {
  return (shape->type == TD_S32 || shape->type == TD_S64) && !shape->rank;
}

int shlo_known_index(const shlo_importer *im, shlo_value value) {
  if (!im->has_platforms || !is_index_shape(value->shape)) return SHLO_NO_INDEX;
  if (value->opcode == TD_OP_CONVERT && value->operand_count == 1) value = value->operands[0];
  if (value->opcode != TD_OP_CONSTANT || !is_index_shape(value->shape)) return SHLO_NO_INDEX;
  uint64_t index = td_load_bits(value->shape->type, value->attributes->literal.data, 0);
  return index < SHLO_MOST_PLATFORMS ? (int)index : SHLO_NO_INDEX;
}

const mlir_tensor *shlo_index_tensor(shlo_importer *im, const td_shape *shape, int index) {
  MLIR_REQUIRE(&im->file, is_index_shape(shape), "a platform's index cannot be %s", td_shape_brief(shape).text);
  void *element = TD_NEW(im->file.arena, int64_t, 1);
  td_store_bits(shape->type, element, 0, (uint64_t)index);
  mlir_tensor tensor = {shape, false, {element, td_shape_bytes(shape)}};
  return TD_COPY(im->file.arena, mlir_tensor, &tensor, 1);
}

void shlo_bind_index(shlo_importer *im, mlir_value *value, const td_shape *shape, int index) {
  value->scope = NULL;
  value->constant = shlo_index_tensor(im, shape, index);
}
