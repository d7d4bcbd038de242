#include "client/tensorctl/io/plan.h"

#include <inttypes.h>
#include <string.h>

const char *ctl_text_at(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

uint64_t ctl_count_at(const json_t *object, const char *key) {
  return (uint64_t)json_integer_value(json_object_get(object, key));
}

bool ctl_node_is(const json_t *node, const char *kind) {
  return strcmp(ctl_text_at(node, "kind"), kind) == 0;
}

const char *ctl_scope_title(td_arena *arena, const json_t *node) {
  td_text title = {0};
  const char *name = ctl_text_at(node, "name");
  td_text_printf(arena, &title, "%s", *name ? name : ctl_node_is(node, "loop") ? "while" : "conditional");
  if (ctl_node_is(node, "branch")) td_text_printf(arena, &title, ", if %s", ctl_text_at(node, "case"));
  uint64_t count = ctl_count_at(node, "count");
  if (json_object_get(node, "count"))
    td_text_printf(arena, &title, ", %" PRIu64 " time%s", count, count == 1 ? "" : "s");
  if (json_is_true(json_object_get(node, "doubled"))) td_text_printf(arena, &title, ", two turns each time");
  return title.items;
}

const char *ctl_node_title(td_arena *arena, const json_t *node) {
  const char *kind = ctl_text_at(node, "kind"), *name = ctl_text_at(node, "name"),
             *library = ctl_text_at(node, "library");
  if (ctl_node_is(node, "kernel")) return *library ? td_arena_printf(arena, "%s or %s", name, library) : name;
  if (ctl_node_is(node, "routine")) return *library ? td_arena_printf(arena, "%s by %s", name, library) : name;
  if (ctl_node_is(node, "exchange")) return name;
  if (!json_object_get(node, "number")) return kind;
  return td_arena_printf(arena, "%s %" PRIu64 "%s%s", kind, ctl_count_at(node, "number"), *name ? ": " : "", name);
}

const char *ctl_op_title(td_arena *arena, const json_t *op) {
  const char *name = ctl_text_at(op, "name"), *kind = ctl_text_at(op, "op");
  if (!*name) return kind;
  // JAX has mul for multiply, and reduce_sum for reduce.
  return strncmp(name, kind, 3) == 0 ? name : td_arena_printf(arena, "%s=%s", name, kind);
}

const char *ctl_node_place(td_arena *arena, const json_t *node) {
  size_t i = 0;
  const json_t *op = NULL;
  json_array_foreach(json_object_get(node, "ops"), i, op) {
    const char *file = ctl_text_at(op, "file");
    if (*file) return td_arena_printf(arena, "%s:%" PRIu64, basename(file), ctl_count_at(op, "line"));
  }
  return "";
}
