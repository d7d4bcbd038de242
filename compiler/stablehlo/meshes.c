#include "compiler/stablehlo/meshes.h"

#include <string.h>

#include "core/hlo/names.h"

void shlo_declare_mesh(shlo_importer *im, const mlir_op *op) {
  mlir_cursor c = mlir_cursor_of(&im->file, op->properties);
  mlir_entry *mesh = mlir_read_attribute(&c);
  const char *name = mlir_string(mlir_read_attribute(&c));
  *td_map_slot(im->file.arena, &im->meshes, name, strlen(name)) = mesh;
}

// Reads the name that an axis, or a reference to one, begins with.
static const char *open_axis(const mlir_entry *axis, sdy_attribute sdy_code, vhlo_attribute vhlo_code, mlir_cursor *c) {
  bool is_sdy = axis->dialect == MLIR_SDY;
  *c = is_sdy ? mlir_sdy_payload(axis, sdy_code) : mlir_payload(axis, vhlo_code);
  return is_sdy ? mlir_read_string(c).data : mlir_string(mlir_read_attribute(c));
}

static void read_axes(mlir_file *file, mlir_entries axes, shlo_mesh *mesh) {
  MLIR_REQUIRE(file, axes.count <= TD_MAX_RANK, "a mesh has more than %d axes", TD_MAX_RANK);
  int64_t *sizes = TD_NEW(file->arena, int64_t, axes.count);
  mesh->names = TD_NEW(file->arena, const char *, axes.count);
  for (size_t i = 0; i < axes.count; i++) {
    mlir_cursor c;
    mesh->names[i] = open_axis(axes.items[i], SDY_MESH_AXIS, VHLO_MESH_AXIS, &c);
    sizes[i] = mlir_signed_varint(&c);
  }
  mesh->grid.sizes = (td_ints){axes.count, sizes};
}

static void read_sdy_mesh(mlir_cursor c, shlo_mesh *mesh) {
  read_axes(c.file, mlir_read_attributes(&c), mesh);
  size_t count = mlir_count(&c);
  int64_t *devices = TD_NEW(c.file->arena, int64_t, count);
  for (size_t i = 0; i < count; i++) devices[i] = mlir_signed_varint(&c);
  mesh->grid.devices = (td_ints){count, devices};
}

static void read_vhlo_mesh(mlir_cursor c, shlo_mesh *mesh) {
  read_axes(c.file, mlir_array(mlir_read_attribute(&c)), mesh);
  mlir_entry *devices = mlir_read_optional(&c);
  if (devices) mesh->grid.devices = mlir_ints_up_to(devices, TD_MAX_MESH_SIZE);
}

static mlir_entry *find_mesh(shlo_importer *im, const mlir_entry *symbol) {
  const char *name = mlir_symbol(symbol);
  mlir_entry *mesh = td_map_get(&im->meshes, name, strlen(name));
  MLIR_REQUIRE(&im->file, mesh, "there is no mesh %s", td_brief_name(name).text);
  return mesh;
}

const shlo_mesh *shlo_mesh_of(shlo_importer *im, mlir_entry *attribute) {
  bool is_vhlo = mlir_is(attribute, VHLO_MESH);
  if (!is_vhlo && attribute->dialect != MLIR_SDY) attribute = find_mesh(im, attribute);
  mlir_cursor c = is_vhlo ? mlir_payload(attribute, VHLO_MESH) : mlir_sdy_payload(attribute, SDY_MESH);
  if (attribute->decoded) return attribute->decoded;
  shlo_mesh mesh = {.only_device = -1};
  (is_vhlo ? read_vhlo_mesh : read_sdy_mesh)(c, &mesh);
  if (!mesh.grid.sizes.count && mesh.grid.devices.count == 1 && mesh.grid.devices.items[0] >= 0) {
    mesh.only_device = mesh.grid.devices.items[0];
    mesh.grid.devices.count = 0;
  }
  mlir_try(&im->file, td_mesh_check(mesh.grid));
  return attribute->decoded = TD_COPY(im->file.arena, shlo_mesh, &mesh, 1);
}

static td_group_axis find_axis(mlir_file *file, const shlo_mesh *mesh, const char *name, const mlir_entry *part) {
  size_t index = 0;
  while (index < mesh->grid.sizes.count && strcmp(mesh->names[index], name) != 0) index++;
  MLIR_REQUIRE(file, index < mesh->grid.sizes.count, "the mesh has no axis %s", td_brief_name(name).text);
  td_group_axis axis = {(int64_t)index};
  if (!part) return axis;
  mlir_cursor c = part->dialect == MLIR_SDY ? mlir_sdy_payload(part, SDY_SUB_AXIS) : mlir_payload(part, VHLO_SUB_AXIS);
  axis.size_before = mlir_signed_varint(&c);
  axis.size = mlir_signed_varint(&c);
  mlir_expect(&c, axis.size, "a part of an axis is empty");
  return axis;
}

td_group_axis shlo_axis_of(const shlo_mesh *mesh, const mlir_entry *given) {
  if (given->dialect == MLIR_BUILTIN) return find_axis(given->file, mesh, mlir_string(given), NULL);
  mlir_cursor c;
  const char *name = open_axis(given, SDY_AXIS, VHLO_AXIS, &c);
  if (given->dialect == MLIR_SDY) return find_axis(c.file, mesh, name, mlir_read_optional(&c));
  return find_axis(c.file, mesh, name, mlir_varint(&c) ? mlir_read_attribute(&c) : NULL);
}

td_axes shlo_axes_of(shlo_importer *im, const shlo_mesh *mesh, mlir_entries given) {
  td_axis *axes = TD_NEW(im->file.arena, td_axis, given.count);
  for (size_t i = 0; i < given.count; i++) {
    td_group_axis part = shlo_axis_of(mesh, given.items[i]);
    mlir_try(&im->file, td_mesh_axis(mesh->grid, part.axis, part.size_before, part.size, &axes[i]));
  }
  return (td_axes){given.count, axes};
}
