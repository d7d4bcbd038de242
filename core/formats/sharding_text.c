// Both directions go through OpSharding. These are the forms:
//   {replicated}  {manual}  {unknown}  {unreduced}  {maximal device=1}  {{replicated}, {manual}}
//   {devices=[2,1,2]0,2,1,3 last_tile_dim_replicate}  {devices=[2,2]<=[2,2]T(1,0) last_tile_dims={manual}}
//   {mesh['x'=2,'y'=4], device_ids=(1,0,...), [{'x'}, {'y':(1)2, ?}], unreduced={'y':(2)2}}
#include "core/formats/sharding_text.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/limits.h"
#include "core/base/message.h"
#include "core/formats/sharding_proto.h"

typedef Td__NamedShardingProto named_proto;
typedef Td__NamedShardingProto__Mesh mesh_proto;
typedef Td__NamedShardingProto__Axis axis_proto;
typedef Td__NamedShardingProto__Dimension dimension_proto;

// By Td__OpSharding__Type, and by td_pending_op.
static const char *const type_words[] = {"replicated", "maximal", NULL, NULL, "manual", "unknown", "unreduced"};
static const char *const pending_words[] = {"sum", "max", "min"};

// ---- Reading ----

static int scan_one_of(td_scanner *s, const char *const *words, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (words[i] && td_scan_keyword(s, words[i])) return (int)i;
  }
  return -1;
}

static int64_t *scan_numbers(td_scanner *s, size_t *count) {
  td_int_vector list = {0};
  do {
    TD_PUSH(s->arena, &list, td_scan_int(s));
  } while (td_scan_accept(s, ","));
  *count = list.count;
  return list.items;
}

int64_t *td_scan_enclosed(td_scanner *s, const char *open, const char *close, size_t *count) {
  td_scan_expect(s, open);
  if (td_scan_accept(s, close)) return NULL;
  int64_t *numbers = scan_numbers(s, count);
  td_scan_expect(s, close);
  return numbers;
}

void td_scan_iota(td_scanner *s, size_t *rank, int64_t **dims, size_t *order_count, int32_t **order) {
  *dims = td_scan_enclosed(s, "[", "]", rank);
  if (!td_scan_accept(s, "T")) return;
  const int64_t *given = td_scan_enclosed(s, "(", ")", order_count);
  *order = TD_NEW(s->arena, int32_t, *order_count);
  for (size_t i = 0; i < *order_count; i++) (*order)[i] = (int32_t)TD_MAX(TD_MIN(given[i], INT32_MAX), -1);
}

static void scan_devices(td_scanner *s, Td__OpSharding *proto) {
  proto->type = TD__OP_SHARDING__TYPE__OTHER;
  td_scan_expect(s, "=");
  proto->tile_assignment_dimensions = td_scan_enclosed(s, "[", "]", &proto->n_tile_assignment_dimensions);
  if (td_scan_accept(s, "<=")) {
    td_scan_iota(s, &proto->n_iota_reshape_dims, &proto->iota_reshape_dims, &proto->n_iota_transpose_perm,
                 &proto->iota_transpose_perm);
  } else {
    proto->tile_assignment_devices = scan_numbers(s, &proto->n_tile_assignment_devices);
  }
}

static void scan_last_dimensions(td_scanner *s, Td__OpSharding *proto) {
  TD_VECTOR(Td__OpSharding__Type) types = {0};
  td_scan_expect(s, "=");
  TD_SCAN_LIST(s, "{", "}") {
    int type = scan_one_of(s, type_words, TD_COUNT(type_words));
    if (type < 0) td_scan_expected(s, "replicated, manual or unreduced");
    TD_PUSH(s->arena, &types, (Td__OpSharding__Type)TD_MAX(type, 0));
  }
  proto->n_last_tile_dims = types.count;
  proto->last_tile_dims = types.items;
}

static const char *scan_axis_name(td_scanner *s) {
  if (!td_scan_accept(s, "'")) return td_word_copy(s->arena, td_scan_name(s, "an axis"));
  const char *start = s->at;
  while (s->at < s->end && *s->at != '\'') s->at++;
  td_word name = {start, (size_t)(s->at - start)};
  td_scan_expect(s, "'");
  return td_word_copy(s->arena, name);
}

mesh_proto *td_scan_mesh(td_scanner *s) {
  mesh_proto *mesh = td_message_new(s->arena, &td__named_sharding_proto__mesh__descriptor);
  TD_VECTOR(Td__NamedShardingProto__Mesh__Axis *) axes = {0};
  TD_SCAN_LIST(s, "[", "]") {
    if (axes.count == TD_MAX_RANK) td_scan_fail(s, s->at, td_invalid("a mesh has more than %d axes", TD_MAX_RANK));
    TD_PUSH(s->arena, &axes, td_message_new(s->arena, &td__named_sharding_proto__mesh__axis__descriptor));
    axes.items[axes.count - 1]->name = (char *)scan_axis_name(s);
    td_scan_expect(s, "=");
    axes.items[axes.count - 1]->size = td_scan_int(s);
  }
  mesh->n_axes = axes.count;
  mesh->axes = axes.items;
  return mesh;
}

void td_scan_mesh_devices(td_scanner *s, mesh_proto *mesh) {
  td_scan_expect(s, "=");
  td_scan_expect(s, "(");
  if (td_scan_peek(s) == '[') {
    Td__NamedShardingProto__Mesh__Iota *iota = mesh->iota_transform =
        td_message_new(s->arena, &td__named_sharding_proto__mesh__iota__descriptor);
    td_scan_iota(s, &iota->n_reshape_dims, &iota->reshape_dims, &iota->n_transpose_perm, &iota->transpose_perm);
  } else {
    mesh->device_ids = scan_numbers(s, &mesh->n_device_ids);
  }
  td_scan_expect(s, ")");
}

static axis_proto *scan_axis(td_scanner *s, const mesh_proto *mesh) {
  axis_proto *axis = td_message_new(s->arena, &td__named_sharding_proto__axis__descriptor);
  const char *start = td_scan_here(s), *name = scan_axis_name(s);
  size_t index = 0;
  while (index < mesh->n_axes && strcmp(mesh->axes[index]->name, name) != 0) index++;
  if (index == mesh->n_axes) td_scan_fail(s, start, td_invalid("the mesh has no such axis"));
  axis->mesh_axis_index = (int64_t)index;
  if (!td_scan_accept(s, ":")) return axis;
  axis->sub_axis_info = td_message_new(s->arena, &td__named_sharding_proto__axis__part__descriptor);
  td_scan_expect(s, "(");
  axis->sub_axis_info->pre_size = td_scan_int(s);
  td_scan_expect(s, ")");
  axis->sub_axis_info->size = td_scan_int(s);
  return axis;
}

axis_proto **td_scan_mesh_axes(td_scanner *s, const mesh_proto *mesh, size_t *count, protobuf_c_boolean *is_closed) {
  TD_VECTOR(axis_proto *) axes = {0};
  if (is_closed) *is_closed = true;
  TD_SCAN_LIST(s, "{", "}") {
    if (is_closed && td_scan_accept(s, "?")) {
      *is_closed = false;
    } else {
      TD_PUSH(s->arena, &axes, scan_axis(s, mesh));
    }
  }
  *count = axes.count;
  return axes.items;
}

static void scan_dimensions(td_scanner *s, named_proto *named) {
  TD_VECTOR(dimension_proto *) dims = {0};
  TD_SCAN_LIST(s, "[", "]") {
    dimension_proto *dimension = td_message_new(s->arena, &td__named_sharding_proto__dimension__descriptor);
    dimension->axes = td_scan_mesh_axes(s, named->mesh, &dimension->n_axes, &dimension->is_closed);
    TD_PUSH(s->arena, &dims, dimension);
  }
  named->n_dim_shardings = dims.count;
  named->dim_shardings = dims.items;
}

static void scan_named_part(td_scanner *s, named_proto *named) {
  if (td_scan_peek(s) == '[') {
    scan_dimensions(s, named);
  } else if (td_scan_keyword(s, "device_ids")) {
    td_scan_mesh_devices(s, named->mesh);
  } else if (td_scan_keyword(s, "replicated")) {
    if (td_scan_accept(s, "="))
      named->replicated_axes = td_scan_mesh_axes(s, named->mesh, &named->n_replicated_axes, NULL);
  } else if (td_scan_keyword(s, "manual")) {
    td_scan_expect(s, "=");
    named->manual_axes = td_scan_mesh_axes(s, named->mesh, &named->n_manual_axes, NULL);
  } else if (td_scan_keyword(s, "metadata")) {
    td_scan_skip_value(s);
  } else {
    td_scan_expect(s, "unreduced");
    td_scan_expect(s, "=");
    int pending = scan_one_of(s, pending_words, TD_COUNT(pending_words));
    named->reduction_op = TD_MAX(pending, 0);
    named->unreduced_axes = td_scan_mesh_axes(s, named->mesh, &named->n_unreduced_axes, NULL);
  }
}

static void scan_part(td_scanner *s, Td__OpSharding *proto) {
  int type = scan_one_of(s, type_words, TD_COUNT(type_words));
  if (type >= 0) {
    proto->type = (Td__OpSharding__Type)type;
  } else if (td_scan_keyword(s, "device")) {
    td_scan_expect(s, "=");
    proto->tile_assignment_devices = scan_numbers(s, &proto->n_tile_assignment_devices);
  } else if (td_scan_keyword(s, "devices")) {
    scan_devices(s, proto);
  } else if (td_scan_keyword(s, "last_tile_dim_replicate")) {
    proto->replicate_on_last_tile_dim = true;
  } else if (td_scan_keyword(s, "last_tile_dims")) {
    scan_last_dimensions(s, proto);
  } else if (td_scan_keyword(s, "shard_as") || td_scan_keyword(s, "shard_like")) {
    proto->is_shard_group = true;
    proto->shard_group_id = td_scan_int(s);
  } else if (td_scan_keyword(s, "mesh")) {
    proto->named_sharding = td_message_new(s->arena, &td__named_sharding_proto__descriptor);
    proto->named_sharding->mesh = td_scan_mesh(s);
    while (td_scan_accept(s, ",")) scan_named_part(s, proto->named_sharding);
  } else if (td_scan_keyword(s, "metadata")) {
    td_scan_skip_value(s);
  } else {
    td_scan_expected(s, "a part of a sharding");
  }
}

// After its opening brace.
static Td__OpSharding *scan_leaf(td_scanner *s) {
  Td__OpSharding *proto = td_message_new(s->arena, &td__op_sharding__descriptor);
  while (!td_scan_accept(s, "}") && !s->error) scan_part(s, proto);
  return proto;
}

Td__OpSharding *td_scan_sharding(td_scanner *s) {
  td_scan_expect(s, "{");
  if (td_scan_peek(s) != '{') return scan_leaf(s);
  TD_VECTOR(Td__OpSharding *) leaves = {0};
  do {
    td_scan_expect(s, "{");
    TD_PUSH(s->arena, &leaves, scan_leaf(s));
  } while (td_scan_more(s, "}"));
  Td__OpSharding *tuple = td_message_new(s->arena, &td__op_sharding__descriptor);
  tuple->type = TD__OP_SHARDING__TYPE__TUPLE;
  tuple->n_tuple_shardings = leaves.count;
  tuple->tuple_shardings = leaves.items;
  return tuple;
}

// ---- Printing ----

#define PUT(...) td_text_printf(arena, text, __VA_ARGS__)

static void print_axes(td_arena *arena, td_text *text, size_t count, axis_proto *const *axes, bool is_open) {
  PUT("{");
  for (size_t i = 0; i < count; i++) {
    const Td__NamedShardingProto__Axis__Part *part = axes[i]->sub_axis_info;
    PUT("%s'a%" PRId64 "'", i ? ", " : "", axes[i]->mesh_axis_index);
    if (part) PUT(":(%" PRId64 ")%" PRId64, part->pre_size, part->size);
  }
  PUT("%s}", !is_open ? "" : count ? ", ?" : "?");
}

static void print_set(td_arena *arena, td_text *text, const char *label, const char *op, size_t count,
                      axis_proto *const *axes) {
  if (!count) return;
  PUT(", %s=%s", label, op);
  print_axes(arena, text, count, axes, false);
}

static void print_named(td_arena *arena, td_text *text, const named_proto *named) {
  const mesh_proto *mesh = named->mesh;
  PUT("mesh[");
  for (size_t i = 0; i < mesh->n_axes; i++)
    PUT("%s'%s'=%" PRId64, i ? "," : "", mesh->axes[i]->name, mesh->axes[i]->size);
  PUT("]");
  for (size_t i = 0; i < mesh->n_device_ids; i++)
    PUT("%s%" PRId64 "%s", i ? "," : ", device_ids=(", mesh->device_ids[i], i + 1 == mesh->n_device_ids ? ")" : "");
  PUT(", [");
  for (size_t d = 0; d < named->n_dim_shardings; d++) {
    const dimension_proto *dimension = named->dim_shardings[d];
    if (d) PUT(", ");
    print_axes(arena, text, dimension->n_axes, dimension->axes, !dimension->is_closed);
  }
  PUT("]");
  print_set(arena, text, "replicated", "", named->n_replicated_axes, named->replicated_axes);
  print_set(arena, text, "unreduced", named->reduction_op ? pending_words[named->reduction_op] : "",
            named->n_unreduced_axes, named->unreduced_axes);
  print_set(arena, text, "manual", "", named->n_manual_axes, named->manual_axes);
}

static void print_proto(td_arena *arena, td_text *text, const Td__OpSharding *proto) {
  PUT("{");
  for (size_t i = 0; i < proto->n_tuple_shardings; i++) {
    if (i) PUT(", ");
    print_proto(arena, text, proto->tuple_shardings[i]);
  }
  if (proto->named_sharding) {
    print_named(arena, text, proto->named_sharding);
  } else if (!proto->n_tuple_shardings) {
    PUT("%s", type_words[proto->type]);
  }
  if (proto->n_tile_assignment_devices) PUT(" device=%" PRId64, proto->tile_assignment_devices[0]);
  if (proto->is_shard_group) PUT(" shard_as %" PRId64, proto->shard_group_id);
  PUT("}");
}

void td_print_shardings(td_arena *arena, td_text *text, const td_sharding *shardings, const td_shape *shape) {
  print_proto(arena, text, td_shardings_to_proto(arena, shardings, shape));
}
