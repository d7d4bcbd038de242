// Meshes and their axes. Shardy has them for shardings, and VHLO has its own for the groups of collectives.
#pragma once

#include "compiler/stablehlo/import.h"
#include "core/hlo/collectives.h"

typedef struct shlo_mesh {
  td_mesh grid;
  const char **names;   // Of its axes.
  int64_t only_device;  // Of a mesh that has no axes but names a device. Otherwise -1.
} shlo_mesh;

// From an sdy.mesh op. The mesh is decoded only if it is used.
void shlo_declare_mesh(shlo_importer *im, const mlir_op *op);
// From a mesh, or the name of one.
const shlo_mesh *shlo_mesh_of(shlo_importer *im, mlir_entry *attribute);
// From a name, or a reference that may be to a part of an axis. The numbers of a part are not checked.
td_group_axis shlo_axis_of(const shlo_mesh *mesh, const mlir_entry *given);
// The same for several, as a sharding has them.
td_axes shlo_axes_of(shlo_importer *im, const shlo_mesh *mesh, mlir_entries given);
