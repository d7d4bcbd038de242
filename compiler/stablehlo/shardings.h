// The shardings that arguments, results and ops state: Shardy's `sdy.sharding`, or the older `mhlo.sharding`.
#pragma once

#include "compiler/stablehlo/meshes.h"

typedef struct shlo_sharding {
  td_sharding sharding;
  const shlo_mesh *mesh;
} shlo_sharding;

const shlo_sharding *shlo_sharding_of(shlo_importer *im, mlir_entry *attribute);
// The attributes in a list of them, of which there must be `count`.
mlir_entries shlo_sharding_list(const mlir_entry *attribute, size_t count);
// From `mhlo.sharding`. NULL if the dictionary has none, or the module has one partition.
const Td__OpSharding *shlo_xla_sharding(shlo_importer *im, const mlir_entry *dictionary);
// What the dictionary states for an array of this shape. An op's has a sharding for each result, of which `index` picks
// one. NULL if it states none, or the module has one partition.
const td_sharding *shlo_stated_sharding(shlo_importer *im, const mlir_entry *dictionary, size_t index,
                                        const td_shape *shape);
