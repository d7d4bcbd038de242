#include "core/formats/groups.h"

#include <inttypes.h>

#include "core/base/limits.h"
#include "core/base/message.h"
#include "core/formats/sharding_proto.h"
#include "core/formats/sharding_text.h"
#include "core/hlo/collectives.h"

typedef Td__HloInstructionProto__IotaDeviceList iota_list;
typedef Td__HloInstructionProto__MeshDeviceList mesh_list;

// ---- The short forms ----

static td_status read_iota_groups(td_arena *arena, const iota_list *list, td_attributes *attributes) {
  TD_REQUIRE(list->group_count >= 1 && list->group_size >= 1 && list->group_count <= TD_MAX_RANKS / list->group_size,
             "there cannot be %" PRId64 " groups of %" PRId64, list->group_count, list->group_size);
  int64_t count = list->group_count * list->group_size, *ids = TD_NEW(arena, int64_t, (size_t)count);
  td_ints dims = {list->n_iota_reshape_dims, list->iota_reshape_dims};
  TD_TRY(td_status_prefix(td_list_iota(dims, list->n_iota_transpose_perm, list->iota_transpose_perm, count, ids),
                          "replica_groups"));
  return td_set_equal_groups(arena, attributes, (td_ints){(size_t)count, ids}, list->group_size);
}

static td_status read_mesh_groups(td_arena *arena, const mesh_list *list, td_attributes *attributes) {
  TD_REQUIRE(list->mesh, "the groups lack their mesh");
  td_mesh mesh = {0};
  TD_TRY(td_mesh_from_proto(arena, list->mesh, &mesh));
  td_group_axis *axes = TD_NEW(arena, td_group_axis, list->n_axes);
  for (size_t i = 0; i < list->n_axes; i++) {
    const Td__NamedShardingProto__Axis__Part *part = list->axes[i]->sub_axis_info;
    axes[i] = (td_group_axis){list->axes[i]->mesh_axis_index, part ? part->pre_size : 0, part ? part->size : 0};
  }
  return td_set_mesh_groups(arena, attributes, mesh.sizes, mesh.devices, axes, list->n_axes);
}

// ---- Text ----

static td_status scan_iota_groups(td_scanner *s, td_attributes *attributes) {
  iota_list list = {0};
  size_t rank = 0;
  const int64_t *shape = td_scan_enclosed(s, "[", "]", &rank);
  TD_REQUIRE(rank == 2, "groups need their number and their size");
  list.group_count = shape[0];
  list.group_size = shape[1];
  td_scan_expect(s, "<=");
  td_scan_iota(s, &list.n_iota_reshape_dims, &list.iota_reshape_dims, &list.n_iota_transpose_perm,
               &list.iota_transpose_perm);
  return read_iota_groups(s->arena, &list, attributes);
}

static td_status scan_mesh_groups(td_scanner *s, td_attributes *attributes) {
  mesh_list list = {.mesh = td_scan_mesh(s)};
  if (td_scan_accept(s, ",")) {
    td_scan_expect(s, "device_ids");
    td_scan_mesh_devices(s, list.mesh);
  }
  list.axes = td_scan_mesh_axes(s, list.mesh, &list.n_axes, NULL);
  return read_mesh_groups(s->arena, &list, attributes);
}

void td_scan_groups(td_scanner *s, td_attributes *attributes) {
  const char *start = td_scan_here(s);
  if (td_scan_keyword(s, "mesh")) {
    td_scan_fail(s, start, scan_mesh_groups(s, attributes));
  } else if (td_scan_peek(s) == '[') {
    td_scan_fail(s, start, scan_iota_groups(s, attributes));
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

td_status td_groups_from_proto(td_arena *arena, const Td__HloInstructionProto *proto, td_attributes *attributes) {
  TD_SUPPORT(!proto->has_dynamic_root, "a collective whose root is an operand is not supported");
  const Td__HloInstructionProto__DeviceList *list = proto->collective_device_list;
  const iota_list *iota = list && list->iota ? list->iota : proto->iota_collective_device_list;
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
