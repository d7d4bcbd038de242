#include "client/tensorctl/io/values.h"

#include "client/tensorctl/io/files.h"

size_t ctl_array_count(const td_shape *shape) {
  size_t count = td_shape_is_array(shape);
  for (size_t i = 0; i < shape->tuple_size; i++) count += ctl_array_count(&shape->elements[i]);
  return count;
}

static td_status load_array(const td_shape *shape, const char *path, const char *role, td_literal **array) {
  FILE *file = fopen(path, "rbe");
  if (!file) return td_status_prefix(ctl_file_error("open", path), "%s", role);
  td_status status = td_literal_read_npy(file, shape, array);
  (void)fclose(file);
  return td_status_prefix(status, "%s, for %s", path, role);
}

// Gives `shape` the layouts of the files.
static td_status load_leaves(td_shape *shape, const char *const **path, const char *role, ctl_loaded *value) {
  for (size_t i = 0; i < shape->tuple_size; i++)
    TD_TRY(load_leaves((td_shape *)&shape->elements[i], path, role, value));
  if (shape->type == TD_TUPLE) return NULL;
  size_t leaf = value->leaf_count++;
  if (shape->type == TD_TOKEN) return NULL;
  TD_TRY(load_array(shape, *(*path)++, role, &value->arrays[leaf]));
  *shape = value->arrays[leaf]->shape;
  ((void **)value->literal.leaves)[leaf] = value->arrays[leaf]->leaves[0];
  return NULL;
}

typedef struct load_job {
  const td_shape *shape;
  const char *const *paths;
  const char *role;
  ctl_loaded *value;
} load_job;

static td_status load_value(void *context) {
  load_job *job = context;
  ctl_loaded *value = job->value;
  size_t count = td_shape_leaf_count(job->shape);
  value->literal = (td_literal){*td_shape_copy(&value->arena, job->shape), TD_NEW(&value->arena, void *, count)};
  value->arrays = TD_NEW(&value->arena, td_literal *, count);
  return load_leaves(&value->literal.shape, &job->paths, job->role, value);
}

td_status ctl_load(const td_shape *shape, const char *const *paths, const char *role, ctl_loaded *value) {
  *value = (ctl_loaded){0};
  return td_arena_guard(&value->arena, load_value, &(load_job){shape, paths, role, value});
}

void ctl_unload(ctl_loaded *value) {
  for (size_t i = 0; i < value->leaf_count; i++) td_literal_free(value->arrays[i]);
  td_arena_free(&value->arena);
}
