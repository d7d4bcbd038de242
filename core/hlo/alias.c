#include "core/hlo/alias.h"

#include "core/base/map.h"

// The path of each leaf. That of a parameter's leaf starts with the parameter's number.
typedef TD_VECTOR(td_ints) leaf_paths;
typedef TD_VECTOR(int64_t) path_stack;

static void collect(td_arena *arena, const td_shape *shape, path_stack *stack, leaf_paths *paths) {
  if (shape->type != TD_TUPLE) TD_PUSH(arena, paths, td_ints_copy(arena, (td_ints){stack->count, stack->items}));
  for (size_t i = 0; i < shape->tuple_size; i++) {
    TD_PUSH(arena, stack, (int64_t)i);
    collect(arena, &shape->elements[i], stack, paths);
    stack->count--;
  }
}

static void collect_entry(td_arena *arena, const td_computation *entry, leaf_paths *results, leaf_paths *parameters) {
  path_stack stack = {0};
  collect(arena, entry->root->shape, &stack, results);
  for (size_t i = 0; i < entry->parameters.count; i++) {
    stack.count = 0;
    TD_PUSH(arena, &stack, (int64_t)i);
    collect(arena, entry->parameters.items[i]->shape, &stack, parameters);
  }
}

static td_map index_paths(td_arena *arena, const leaf_paths *paths) {
  td_map map = {0};
  for (td_ints *path = paths->items; path && path < TD_END(*paths); path++) {
    *td_map_slot(arena, &map, path->items, path->count * sizeof(int64_t)) = path;
  }
  return map;
}

td_status td_module_add_aliases(td_module *module, const td_alias_path *paths, size_t count) {
  if (!count) return NULL;
  td_arena *arena = module->arena;
  leaf_paths results = {0}, parameters = {0};
  collect_entry(arena, module->entry, &results, &parameters);
  td_map result_map = index_paths(arena, &results), parameter_map = index_paths(arena, &parameters);
  for (size_t i = 0; i < count; i++) {
    td_text key = {0};
    td_text_append(arena, &key, &paths[i].parameter_number, sizeof(int64_t));
    td_text_append(arena, &key, paths[i].parameter_index.items, paths[i].parameter_index.count * sizeof(int64_t));
    td_ints *parameter = td_map_get(&parameter_map, key.items, key.count);
    td_ints *result =
        td_map_get(&result_map, paths[i].output_index.items, paths[i].output_index.count * sizeof(int64_t));
    if (!result || !parameter) {
      return td_invalid("input_output_alias %zu names no array of the %s", i, result ? "parameters" : "result");
    }
    TD_PUSH(arena, &module->aliases, {(size_t)(result - results.items), (size_t)(parameter - parameters.items)});
  }
  return NULL;
}

const td_alias_path *td_module_alias_paths(td_arena *arena, const td_module *module) {
  if (!module->aliases.count) return NULL;
  leaf_paths results = {0}, parameters = {0};
  collect_entry(arena, module->entry, &results, &parameters);
  td_alias_path *paths = TD_NEW(arena, td_alias_path, module->aliases.count);
  for (size_t i = 0; i < module->aliases.count; i++) {
    td_alias alias = module->aliases.items[i];
    td_ints parameter = parameters.items[alias.parameter_leaf];
    paths[i] = (td_alias_path){
        results.items[alias.result_leaf], parameter.items[0], {parameter.count - 1, parameter.items + 1}};
  }
  return paths;
}
