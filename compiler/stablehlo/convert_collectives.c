// Collectives, with their groups and pairs.
#include <string.h>

#include "compiler/stablehlo/meshes.h"
#include "core/formats/scanner.h"

// ---- Groups ----

// Shorter rows are filled up with -1.
static void read_listed_groups(mlir_entry *attribute, td_attributes *a) {
  td_arena *arena = attribute->file->arena;
  const td_shape *shape = mlir_tensor_of(attribute)->shape;
  td_ints listed = mlir_ints_up_to(attribute, (size_t)TD_MAX_MESH_SIZE * TD_MAX_MESH_SIZE);
  MLIR_REQUIRE(attribute->file, shape->rank == 2 || !listed.count, "its groups are not the rows of a matrix");
  td_int_vector ids = {0}, sizes = {0};
  for (size_t i = 0; i < listed.count; i++) {
    if (i % (size_t)shape->dims[1] == 0) TD_PUSH(arena, &sizes, 0);
    if (listed.items[i] == -1) continue;
    TD_PUSH(arena, &ids, listed.items[i]);
    sizes.items[sizes.count - 1]++;
  }
  a->replica_ids = td_ints_of(ids);
  a->group_sizes = td_ints_of(sizes);
}

static void read_mesh_groups(shlo_importer *im, const mlir_entry *attribute, td_attributes *a) {
  mlir_cursor c = mlir_payload(attribute, VHLO_MESH_AXES);
  const shlo_mesh *mesh = shlo_mesh_of(im, mlir_read_attribute(&c));
  mlir_entries given = mlir_array(mlir_read_attribute(&c));
  td_group_axis *axes = TD_NEW(im->file.arena, td_group_axis, given.count);
  for (size_t i = 0; i < given.count; i++) axes[i] = shlo_axis_of(mesh, given.items[i]);
  mlir_try(&im->file, td_set_mesh_groups(im->file.arena, a, mesh->grid.sizes, mesh->grid.devices, axes, given.count));
}

// A few bytes may stand for many devices, so ops with the same groups share one list.
void shlo_read_groups(shlo_step *s, mlir_entry *attribute) {
  void **slot = td_map_slot(s->file->arena, &s->im->groups, (const void *)&attribute, sizeof attribute);
  if (!*slot) {
    td_attributes *read = *slot = TD_NEW(s->file->arena, td_attributes, 1);
    if (mlir_is(attribute, VHLO_MESH_AXES)) {
      read_mesh_groups(s->im, attribute, read);
      mlir_charge(s->file, read->replica_ids.count);
    } else {
      read_listed_groups(attribute, read);
    }
  }
  s->draft.attributes.kept.replica_ids = ((td_attributes *)*slot)->replica_ids;
  s->draft.attributes.kept.group_sizes = ((td_attributes *)*slot)->group_sizes;
}

// ---- Ops that HLO has in another form ----

// HLO puts the pieces that arrive in the place of those that it sent, along `split`. This moves them to `concat`.
static shlo_value move_pieces(shlo_importer *im, shlo_value x, size_t split, size_t concat, int64_t count) {
  size_t rank = x->shape->rank;
  int64_t parted[TD_MAX_RANK + 1], moved[TD_MAX_RANK + 1], joined[TD_MAX_RANK];
  int64_t *order = TD_NEW(im->file.arena, int64_t, rank + 1);
  for (size_t d = 0, at = 0; d < rank; d++) {
    size_t place = d + (d >= split);
    parted[place] = joined[d] = x->shape->dims[d] / (d == split ? count : 1);
    if (d == concat) order[at++] = (int64_t)split;
    order[at++] = (int64_t)place;
  }
  parted[split] = count;
  MLIR_REQUIRE(&im->file, !__builtin_mul_overflow(joined[concat], count, &joined[concat]), "its result is too large");
  for (size_t d = 0; d <= rank; d++) moved[d] = parted[order[d]];
  td_type type = x->shape->type;
  x = shlo_emit(im, TD_OP_RESHAPE, shlo_array_shape(im, type, (td_ints){rank + 1, parted}), NULL, SHLO_VALUES(x));
  x = shlo_emit(im, TD_OP_TRANSPOSE, shlo_array_shape(im, type, (td_ints){rank + 1, moved}),
                &(td_attributes){.dimensions = {rank + 1, order}}, SHLO_VALUES(x));
  return shlo_emit(im, TD_OP_RESHAPE, shlo_array_shape(im, type, (td_ints){rank, joined}), NULL, SHLO_VALUES(x));
}

static void exchange_each(shlo_step *s, int64_t split, int64_t concat, int64_t count) {
  MLIR_REQUIRE(s->file, s->operands.count == s->op->result_count, "it needs a result for each operand");
  s->draft.instruction.opcode = TD_OP_ALL_TO_ALL;
  s->draft.attributes.kept.dimensions = td_ints_copy(s->file->arena, TD_INTS(split));
  for (size_t i = 0; i < s->operands.count; i++) {
    const td_shape *shape = s->operands.items[i]->shape;
    MLIR_REQUIRE(s->file, (uint64_t)split < shape->rank && (uint64_t)concat < shape->rank,
                 "%s lacks the dimension to split, or that to join", td_shape_brief(shape).text);
    shlo_value x = shlo_emit_draft(s, shape, SHLO_VALUES(s->operands.items[i]));
    MLIR_REQUIRE(s->file, count > 0 && (uint64_t)count == td_group_size(s->im->module->counts, x),
                 "its split_count is not the size of its groups");
    if (split != concat && count > 1) x = move_pieces(s->im, x, (size_t)split, (size_t)concat, count);
    shlo_bind(s->im, &s->op->results[i], x);
  }
}

void shlo_all_to_all(shlo_step *s) {
  exchange_each(s, mlir_integer(shlo_property_named(s, "split_dimension")),
                mlir_integer(shlo_property_named(s, "concat_dimension")),
                mlir_integer(shlo_property_named(s, "split_count")));
}

// HLO has neither a root that a last operand names, nor a reduction to a root. One device is its own root.
void shlo_rooted(shlo_step *s) {
  bool is_dynamic = mlir_integer(shlo_property_named(s, "has_dynamic_root"));
  MLIR_SUPPORT(s->file,
               td_rank_count(s->im->module->counts) == 1 ||
                   (!is_dynamic && s->draft.instruction.opcode == TD_OP_COLLECTIVE_BROADCAST),
               "%s is not supported on several devices", is_dynamic ? "a dynamic root" : "a reduction to a root");
  if (is_dynamic && s->operands.count) s->operands.count--;
  shlo_reducing(s);
}

void shlo_ragged_all_to_all(shlo_step *s) {
  const mlir_entry *config = shlo_backend_config(s), *channel = mlir_lookup(config, "channel_id");
  mlir_entry *groups = mlir_lookup(config, "replica_groups");
  MLIR_REQUIRE(s->file, groups, "ragged_all_to_all needs replica_groups");
  shlo_read_groups(s, groups);
  s->draft.attributes.kept.channel_id = channel ? mlir_integer(channel) : 0;
  shlo_finish_as(s, TD_OP_RAGGED_ALL_TO_ALL);
}

// ---- JAX's asynchronous collectives: custom-calls whose attributes are in JSON ----

typedef struct async_config {
  int64_t dimension, concat_dimension, split_count;
} async_config;

static int64_t scan_row(td_scanner *json, td_int_vector *all) {
  size_t before = all->count;
  TD_SCAN_LIST(json, "[", "]") TD_PUSH(json->arena, all, td_scan_int(json));
  return (int64_t)(all->count - before);
}

static void scan_rows(td_scanner *json, td_ints *items, td_ints *lengths) {
  td_int_vector all = {0}, counts = {0};
  TD_SCAN_LIST(json, "[", "]") TD_PUSH(json->arena, &counts, scan_row(json, &all));
  *items = td_ints_of(all);
  *lengths = td_ints_of(counts);
}

static void scan_setting(td_scanner *json, td_word key, td_attributes *a, async_config *config) {
  if (td_word_is(key, "replica_groups")) {
    scan_rows(json, &a->replica_ids, &a->group_sizes);
  } else if (td_word_is(key, "permutation")) {
    scan_rows(json, &a->source_target_pairs, &(td_ints){0});
  } else if (td_word_is(key, "channel_id")) {
    a->channel_id = td_scan_int(json);
  } else if (td_word_is(key, "use_global_device_ids")) {
    a->use_global_device_ids = td_word_is(td_scan_word(json), "true");
  } else if (td_word_is(key, "concat_dimension")) {
    config->concat_dimension = td_scan_int(json);
  } else if (td_word_is(key, "split_count")) {
    config->split_count = td_scan_int(json);
  } else if (td_word_is(key, "all_gather_dimension") || td_word_is(key, "scatter_dimension") ||
             td_word_is(key, "split_dimension")) {
    config->dimension = td_scan_int(json);
  } else {
    td_scan_skip_value(json);
  }
}

static async_config read_async_config(shlo_step *s) {
  const mlir_entry *text =
      mlir_lookup(mlir_lookup(s->op->attributes, "mhlo.frontend_attributes"), "async_collective_config");
  MLIR_REQUIRE(s->file, text, "it lacks its async_collective_config");
  td_bytes bytes = mlir_string_bytes(text);
  mlir_charge(s->file, bytes.size / 2);
  td_scanner json = td_scanner_of(s->file->arena, bytes);
  async_config config = {0};
  TD_SCAN_LIST(&json, "{", "}") {
    td_word key = td_scan_string(&json);
    td_scan_expect(&json, ":");
    scan_setting(&json, key, &s->draft.attributes.kept, &config);
  }
  mlir_try(s->file, td_status_prefix(json.error, "async_collective_config"));
  return config;
}

void shlo_start_collective(shlo_step *s, td_opcode opcode) {
  if (td_rank_count(s->im->module->counts) == 1 && opcode != TD_OP_COLLECTIVE_PERMUTE) {
    shlo_identity(s);
    return;
  }
  async_config config = read_async_config(s);
  if (opcode == TD_OP_ALL_TO_ALL) {
    exchange_each(s, config.dimension, config.concat_dimension, config.split_count);
    return;
  }
  if (opcode == TD_OP_ALL_GATHER || opcode == TD_OP_REDUCE_SCATTER)
    s->draft.attributes.kept.dimensions = td_ints_copy(s->file->arena, TD_INTS(config.dimension));
  if (opcode == TD_OP_ALL_REDUCE || opcode == TD_OP_REDUCE_SCATTER) shlo_set_only_callee(s);
  shlo_finish_as(s, opcode);
}
