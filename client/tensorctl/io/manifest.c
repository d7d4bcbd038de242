#include "client/tensorctl/io/manifest.h"

#include <string.h>

#include "client/tensorctl/io/order.h"
#include "client/tensorctl/io/text.h"
#include "core/base/limits.h"
#include "core/base/literal.h"
#include "core/base/map.h"

// Plain text in place of what is not UTF-8.
static json_t *json_text(td_arena *arena, const char *text) {
  json_t *string = json_string(text);
  return string ? string : json_string(td_plain_text(arena, text));
}

// The first is safetensors' own. The others would lead out of the folder in which an archive is unpacked.
static bool is_fit_key(const char *key) {
  json_auto_t *string = json_string(key);
  return string && *key && strcmp(key, "__metadata__") != 0 && *key != '/' && !strstr(key, "../");
}

void ctl_choose_keys(td_arena *arena, const td_published *about, ctl_tensors tensors) {
  bool is_alone = tensors.count == 1 && (!about->leaf_name_count || !tensors.items->name[0]);
  if (is_alone && (about->leaf_name_count || about->shape.type != TD_TUPLE)) tensors.items->name = about->name;
  td_map taken = {0};
  for (size_t i = 0; i < tensors.count; i++) {
    const char *key = tensors.items[i].name;
    if (!is_fit_key(key)) key = ctl_number(arena, i);
    while (td_map_get(&taken, key, strlen(key))) key = td_arena_printf(arena, "%s#%zu", key, i);
    *td_map_slot(arena, &taken, key, strlen(key)) = &tensors.items[i];
    tensors.items[i].name = key;
  }
}

bool ctl_is_flat(const td_shape *shape) {
  for (size_t i = 0; i < shape->tuple_size; i++) {
    if (!td_shape_is_array(&shape->elements[i])) return false;
  }
  return shape->type == TD_TUPLE;
}

bool ctl_keys_suffice(const td_published *about, ctl_tensors tensors) {
  if (!ctl_is_flat(&about->shape) || about->leaf_name_count != tensors.count) return false;
  for (size_t i = 0; i < tensors.count; i++) {
    if (strcmp(tensors.items[i].name, about->leaf_names[i]) != 0) return false;
    if (i && ctl_compare_names(tensors.items[i - 1].name, tensors.items[i].name) > 0) return false;
  }
  return true;
}

// ---- Writing ----

static json_t *write_tree(const td_shape *shape, const ctl_tensor **next) {
  if (shape->type == TD_TOKEN) return json_null();
  if (shape->type != TD_TUPLE) return json_string((*next)++->name);
  json_auto_t *list = json_array();
  for (size_t i = 0; i < shape->tuple_size; i++) {
    if (json_array_append_new(list, write_tree(&shape->elements[i], next))) return NULL;
  }
  return json_incref(list);
}

td_status ctl_write_manifest(td_arena *arena, const td_published *about, ctl_tensors tensors, const char *metadata,
                             const char **text) {
  json_auto_t *manifest = json_object(), *names = json_array(), *types = json_object();
  int failed = json_object_set_new(manifest, "tree", write_tree(&about->shape, &(const ctl_tensor *){tensors.items}));
  for (size_t i = 0; i < about->leaf_name_count; i++)
    failed |= json_array_append_new(names, json_text(arena, about->leaf_names[i]));
  for (const ctl_tensor *tensor = tensors.items; tensor < TD_END(tensors); tensor++) {
    if (td_numpy_has_type(tensor->shape.type)) continue;
    failed |= json_object_set_new(types, tensor->name, json_string(td_type_name(tensor->shape.type)));
  }
  if (about->leaf_name_count) failed |= json_object_set(manifest, "names", names);
  if (json_object_size(types)) failed |= json_object_set(manifest, "types", types);
  if (*metadata) failed |= json_object_set_new(manifest, "metadata", json_text(arena, metadata));
  *text = failed ? NULL : ctl_json_text(arena, manifest, JSON_ENSURE_ASCII);
  return *text ? NULL : td_out_of_memory();
}

// ---- Reading ----

typedef struct reader {
  td_arena *arena;
  const json_t *types;
  ctl_manifest *manifest;
} reader;

static td_status read_tree(const reader *self, const json_t *node, int depth, td_shape *shape) {
  if (json_is_null(node)) {
    shape->type = TD_TOKEN;
  } else if (json_is_string(node)) {
    const json_t *type = json_object_get(self->types, json_string_value(node));
    ctl_tensor tensor = {td_arena_printf(self->arena, "%s", json_string_value(node))};
    if (json_is_string(type)) tensor.shape.type = td_type_by_name(json_string_value(type), json_string_length(type));
    TD_REQUIRE(!type || td_type_size(tensor.shape.type), "it names an unknown type");
    TD_PUSH(self->arena, &self->manifest->tensors, tensor);
  } else {
    TD_REQUIRE(json_is_array(node), "its tree is not made of lists and keys");
    TD_REQUIRE(depth < TD_MAX_TUPLE_DEPTH, "its tuples are nested more than %d deep", TD_MAX_TUPLE_DEPTH);
    td_shape *elements = TD_NEW(self->arena, td_shape, json_array_size(node));
    *shape = (td_shape){.type = TD_TUPLE, .tuple_size = json_array_size(node), .elements = elements};
    for (size_t i = 0; i < shape->tuple_size; i++)
      TD_TRY(read_tree(self, json_array_get(node, i), depth + 1, &elements[i]));
  }
  return NULL;
}

static td_status read_fields(td_arena *arena, td_bytes text, ctl_manifest *manifest) {
  json_auto_t *object = NULL;
  TD_TRY(ctl_parse_json(text, &object));
  json_t *tree = NULL, *names = NULL, *types = NULL;
  const char *metadata = NULL;
  json_error_t error;
  TD_REQUIRE(json_unpack_ex(object, &error, 0, "{so s?o s?o s?s}", "tree", &tree, "names", &names, "types", &types,
                            "metadata", &metadata) == 0,
             "%s", error.text);
  if (metadata) manifest->metadata = td_arena_printf(arena, "%s", metadata);
  TD_TRY(read_tree(&(reader){arena, types, manifest}, tree, 0, &manifest->tree));
  if (!names) return NULL;
  size_t count = td_shape_leaf_count(&manifest->tree);
  TD_REQUIRE(json_array_size(names) == count, "it has %zu names for %zu leaves", json_array_size(names), count);
  manifest->names = TD_NEW(arena, const char *, count + 1);
  for (size_t i = 0; i < count; i++) {
    TD_REQUIRE(json_is_string(json_array_get(names, i)), "a name in it is no string");
    manifest->names[i] = td_arena_printf(arena, "%s", json_string_value(json_array_get(names, i)));
  }
  return NULL;
}

td_status ctl_read_manifest(td_arena *arena, td_bytes text, ctl_manifest **manifest) {
  *manifest = TD_NEW(arena, ctl_manifest, 1);
  return td_status_prefix(read_fields(arena, text, *manifest), "the manifest that `tensorctl get` wrote is damaged");
}

ctl_manifest *ctl_flat_manifest(td_arena *arena, ctl_tensors tensors) {
  td_shape tree = {.type = TD_TUPLE, .tuple_size = tensors.count, .elements = TD_NEW(arena, td_shape, tensors.count)};
  ctl_manifest manifest = {tree, tensors, TD_NEW(arena, const char *, tensors.count + 1)};
  for (size_t i = 0; i < tensors.count; i++) manifest.names[i] = tensors.items[i].name;
  return TD_COPY(arena, ctl_manifest, &manifest, 1);
}
