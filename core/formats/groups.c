#include "core/formats/groups.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/message.h"
#include "core/hlo/collectives.h"

typedef TD_VECTOR(td_group_axis) axis_vector;

// ---- Text ----

static td_ints scan_list(td_scanner *s, const char *open, const char *close) {
  td_int_vector list = {0};
  TD_SCAN_LIST(s, open, close) TD_PUSH(s->arena, &list, td_scan_int(s));
  return td_ints_of(list);
}

td_ints td_scan_transposed_iota(td_scanner *s) {
  const char *start = td_scan_here(s);
  td_ints dims = scan_list(s, "[", "]"), ids = {0};
  td_ints permutation = td_scan_accept(s, "T(") ? (s->at--, scan_list(s, "(", ")")) : (td_ints){0};
  td_scan_fail(s, start, td_transposed_iota(s->arena, dims, permutation, &ids));
  return ids;
}

static td_status set_iota_groups(td_arena *arena, td_attributes *attributes, td_ints shape, td_ints ids) {
  TD_REQUIRE(shape.count == 2, "groups need their number and their size");
  TD_TRY(td_set_equal_groups(arena, attributes, ids, shape.items[1]));
  TD_REQUIRE((uint64_t)shape.items[0] == attributes->group_sizes.count,
             "%zu devices do not make %" PRId64 " groups of %" PRId64, ids.count, shape.items[0], shape.items[1]);
  return NULL;
}

static td_word scan_axis_name(td_scanner *s) {
  if (!td_scan_accept(s, "'")) return td_scan_name(s, "an axis");
  td_word name = {s->at};
  while (s->at < s->end && *s->at != '\'') s->at++;
  name.length = (size_t)(s->at - name.start);
  td_scan_expect(s, "'");
  return name;
}

// ", device_ids=(0,2,1,3)" or ", device_ids=([2,2]T(1,0))", if it is there.
static td_ints scan_mesh_devices(td_scanner *s) {
  if (!td_scan_accept(s, ",")) return (td_ints){0};
  td_scan_expect(s, "device_ids");
  td_scan_expect(s, "=");
  if (!td_scan_accept(s, "([")) return scan_list(s, "(", ")");
  s->at--;
  td_ints devices = td_scan_transposed_iota(s);
  td_scan_expect(s, ")");
  return devices;
}

static td_status scan_mesh_groups(td_scanner *s, td_attributes *attributes) {
  TD_VECTOR(td_word) names = {0};
  td_int_vector sizes = {0};
  TD_SCAN_LIST(s, "[", "]") {
    TD_PUSH(s->arena, &names, scan_axis_name(s));
    td_scan_expect(s, "=");
    TD_PUSH(s->arena, &sizes, td_scan_int(s));
  }
  td_ints devices = scan_mesh_devices(s);
  axis_vector axes = {0};
  TD_SCAN_LIST(s, "{", "}") {
    td_word name = scan_axis_name(s);
    td_group_axis part = {-1};
    for (size_t i = 0; i < TD_MIN(names.count, TD_MAX_RANK); i++) {
      if (names.items[i].length == name.length && !memcmp(names.items[i].start, name.start, name.length))
        part.axis = (int64_t)i;
    }
    if (td_scan_accept(s, ":")) {
      td_scan_expect(s, "(");
      part.size_before = td_scan_int(s);
      td_scan_expect(s, ")");
      part.size = td_scan_int(s);
    }
    TD_PUSH(s->arena, &axes, part);
  }
  return td_set_mesh_groups(s->arena, attributes, td_ints_of(sizes), devices, axes.items, axes.count);
}

void td_scan_groups(td_scanner *s, td_attributes *attributes) {
  const char *start = td_scan_here(s);
  if (td_scan_keyword(s, "mesh")) {
    td_scan_fail(s, start, scan_mesh_groups(s, attributes));
  } else if (td_scan_peek(s) == '[') {
    td_ints shape = scan_list(s, "[", "]");
    td_scan_expect(s, "<=");
    td_scan_fail(s, start, set_iota_groups(s->arena, attributes, shape, td_scan_transposed_iota(s)));
  } else {
    TD_VECTOR(td_ints) groups = {0};
    TD_SCAN_LIST(s, "{", "}") TD_PUSH(s->arena, &groups, td_scan_ints(s));
    td_set_groups(s->arena, attributes, (td_groups){groups.count, groups.items});
  }
}

void td_scan_pairs(td_scanner *s, td_attributes *attributes) {
  td_int_vector ids = {0};
  TD_SCAN_LIST(s, "{", "}") {
    const char *start = td_scan_here(s);
    td_ints pair = td_scan_ints(s);
    if (pair.count != 2) td_scan_fail(s, start, td_invalid("a pair has a source and a target"));
    for (size_t i = 0; i < pair.count; i++) TD_PUSH(s->arena, &ids, pair.items[i]);
  }
  attributes->source_target_pairs = td_ints_of(ids);
}

// Without `sizes`, the lists are pairs.
static void print_lists(td_arena *arena, td_text *text, td_ints ids, const int64_t *sizes) {
  td_text_printf(arena, text, "{");
  for (size_t i = 0, list = 0; i < ids.count; list++) {
    size_t first = i, end = i + (sizes ? (size_t)sizes[list] : 2);
    for (; i < end; i++) td_text_printf(arena, text, "%s%" PRId64, i > first ? "," : i ? ",{" : "{", ids.items[i]);
    td_text_printf(arena, text, "}");
  }
  td_text_printf(arena, text, "}");
}

void td_print_groups(td_arena *arena, td_text *text, const td_attributes *attributes) {
  print_lists(arena, text, attributes->replica_ids, attributes->group_sizes.items);
}

void td_print_pairs(td_arena *arena, td_text *text, const td_attributes *attributes) {
  print_lists(arena, text, attributes->source_target_pairs, NULL);
}

// ---- Messages ----

typedef Td__HloInstructionProto__ReplicaGroup group_message;

void td_groups_to_proto(td_arena *arena, const td_attributes *attributes, Td__HloInstructionProto *proto) {
  if (!attributes->group_sizes.count) return;
  Td__HloInstructionProto__DeviceList *list = proto->collective_device_list =
      td_message_new(arena, &td__hlo_instruction_proto__device_list__descriptor);
  list->n_replica_groups = attributes->group_sizes.count;
  list->replica_groups = TD_NEW(arena, group_message *, list->n_replica_groups);
  for (size_t i = 0, first = 0; i < list->n_replica_groups; i++) {
    group_message *group = list->replica_groups[i] =
        td_message_new(arena, &td__hlo_instruction_proto__replica_group__descriptor);
    group->n_replica_ids = (size_t)attributes->group_sizes.items[i];
    group->replica_ids = (int64_t *)attributes->replica_ids.items + first;
    first += group->n_replica_ids;
  }
}

void td_pairs_to_proto(td_arena *arena, const td_attributes *attributes, Td__HloInstructionProto *proto) {
  proto->n_source_target_pairs = attributes->source_target_pairs.count / 2;
  proto->source_target_pairs = TD_NEW(arena, Td__HloInstructionProto__SourceTarget *, proto->n_source_target_pairs);
  for (size_t i = 0; i < proto->n_source_target_pairs; i++) {
    proto->source_target_pairs[i] = td_message_new(arena, &td__hlo_instruction_proto__source_target__descriptor);
    proto->source_target_pairs[i]->source = attributes->source_target_pairs.items[2 * i];
    proto->source_target_pairs[i]->target = attributes->source_target_pairs.items[2 * i + 1];
  }
}

void td_pairs_from_proto(td_arena *arena, const Td__HloInstructionProto *proto, td_attributes *attributes) {
  td_int_vector ids = {0};
  for (size_t i = 0; i < proto->n_source_target_pairs; i++) {
    TD_PUSH(arena, &ids, proto->source_target_pairs[i]->source);
    TD_PUSH(arena, &ids, proto->source_target_pairs[i]->target);
  }
  attributes->source_target_pairs = td_ints_of(ids);
}

static td_status read_iota(td_arena *arena, td_ints dims, const int32_t *permutation, size_t count, td_ints *ids) {
  int64_t *wide = TD_NEW(arena, int64_t, count);
  for (size_t i = 0; i < count; i++) wide[i] = permutation[i];
  return td_transposed_iota(arena, dims, (td_ints){count, wide}, ids);
}

static td_status read_iota_groups(td_arena *arena, const Td__HloInstructionProto__IotaDeviceList *list,
                                  td_attributes *attributes) {
  td_ints ids = {0}, dims = {list->n_iota_reshape_dims, list->iota_reshape_dims};
  TD_TRY(read_iota(arena, dims, list->iota_transpose_perm, list->n_iota_transpose_perm, &ids));
  return set_iota_groups(arena, attributes, TD_INTS(list->group_count, list->group_size), ids);
}

static td_status read_mesh_groups(td_arena *arena, const Td__HloInstructionProto__MeshDeviceList *list,
                                  td_attributes *attributes) {
  const Td__HloInstructionProto__MeshDeviceList__Mesh *mesh = list->mesh;
  TD_REQUIRE(mesh, "the groups lack their mesh");
  td_int_vector sizes = {0};
  for (size_t i = 0; i < mesh->n_axes; i++) TD_PUSH(arena, &sizes, mesh->axes[i]->size);
  td_ints devices = {mesh->n_device_ids, mesh->device_ids};
  if (mesh->iota) {
    td_ints dims = {mesh->iota->n_dims, mesh->iota->dims};
    TD_TRY(td_transposed_iota(arena, dims, (td_ints){mesh->iota->n_permutation, mesh->iota->permutation}, &devices));
  }
  axis_vector axes = {0};
  for (size_t i = 0; i < list->n_axes; i++) {
    const Td__HloInstructionProto__MeshDeviceList__Part *part = list->axes[i]->part;
    TD_PUSH(arena, &axes, (td_group_axis){list->axes[i]->axis, part ? part->size_before : 0, part ? part->size : 0});
  }
  return td_set_mesh_groups(arena, attributes, td_ints_of(sizes), devices, axes.items, axes.count);
}

td_status td_groups_from_proto(td_arena *arena, const Td__HloInstructionProto *proto, td_attributes *attributes) {
  TD_SUPPORT(!proto->has_dynamic_root, "a collective whose root is an operand is not supported");
  const Td__HloInstructionProto__DeviceList *list = proto->collective_device_list;
  const Td__HloInstructionProto__IotaDeviceList *iota =
      list && list->iota ? list->iota : proto->iota_collective_device_list;
  if (iota) return read_iota_groups(arena, iota, attributes);
  if (proto->mesh_axes_replica_group_list)
    return read_mesh_groups(arena, proto->mesh_axes_replica_group_list, attributes);
  bool is_listed = list && list->n_replica_groups;
  size_t count = is_listed ? list->n_replica_groups : proto->n_replica_groups;
  group_message *const *messages = is_listed ? list->replica_groups : proto->replica_groups;
  td_ints *groups = TD_NEW(arena, td_ints, count);
  for (size_t i = 0; i < count; i++) groups[i] = (td_ints){messages[i]->n_replica_ids, messages[i]->replica_ids};
  td_set_groups(arena, attributes, (td_groups){count, groups});
  return NULL;
}
