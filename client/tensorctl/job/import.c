#include "client/tensorctl/job/import.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/tensorctl/io/files.h"
#include "client/tensorctl/io/npz.h"
#include "client/tensorctl/io/order.h"
#include "client/tensorctl/io/safetensors.h"
#include "client/tensorctl/job/inputs.h"
#include "core/base/map.h"
#include "core/base/plain_text.h"

static td_status upload(ctl_job *job, td_handle *handle) {
  td_future *stored = NULL;
  TD_TRY(td_upload(job->session, job->device, *job->literal, handle, &stored));
  td_status status = td_future_wait(stored);
  td_future_free(stored);
  return status;
}

// A safetensors file begins with a length, which could look like the first bytes of the others. A pipe cannot be
// looked into, and only a .npy file can be read from one.
static bool starts_with(FILE *file, const char *magic, size_t bytes) {
  char start[8] = "";
  return pread(fileno(file), start, bytes, 0) == (ssize_t)bytes && memcmp(start, magic, bytes) == 0;
}

static bool is_npy(FILE *file) {
  return ftello(file) < 0 || starts_with(file, "\x93NUMPY", 6);
}

static bool is_zip(FILE *file) {
  return starts_with(file, "PK\3\4", 4) || starts_with(file, "PK\5\6", 4);
}

static td_status refuse_mixture(const char *path) {
  return td_invalid("%s: the files must be all .npy, or all .npz and safetensors", path);
}

// ---- .npy files ----

// That which `get --out` left beside the files, if they are all of its files in its order. Otherwise NULL.
static td_status find_manifest(td_arena *arena, td_strings files, ctl_manifest **manifest) {
  const char *path = ctl_beside(arena, files.items[0], CTL_MANIFEST_FILE);
  *manifest = NULL;
  if (strcmp(basename(files.items[0]), "out0.npy") != 0 || access(path, F_OK) != 0) return NULL;
  td_bytes text;
  ctl_manifest *found = NULL;
  TD_TRY(ctl_read_file(arena, path, &text));
  TD_TRY(td_status_prefix(ctl_read_manifest(arena, text, &found), "%s", path));
  bool are_all = found->tensors.count == files.count;
  for (size_t i = 0; i < found->tensors.count; i++) {
    const char *file = ctl_beside(arena, path, td_arena_printf(arena, "%s.npy", found->tensors.items[i].name));
    if (access(file, F_OK) != 0) {
      return td_error(TD_NOT_FOUND, "%s is missing, one of the %zu files that %s lists: remove that to put a part",
                      td_plain_text(arena, file), found->tensors.count, path);
    }
    are_all = are_all && strcmp(file, files.items[i]) == 0;
  }
  if (are_all) *manifest = found;
  return NULL;
}

// The first is open.
static td_status import_arrays(ctl_job *job, td_strings files, ctl_manifest **value) {
  TD_TRY(find_manifest(&job->arena, files, value));
  if (!*value) {
    ctl_tensors tensors = {0};
    for (size_t i = 0; i < files.count; i++)
      TD_PUSH(&job->arena, &tensors, (ctl_tensor){ctl_stem(&job->arena, basename(files.items[i]))});
    *value = ctl_flat_manifest(&job->arena, tensors);
    if (files.count == 1) **value = (ctl_manifest){.tensors = tensors};
  }
  for (size_t i = 0; i < files.count; i++) {
    ctl_tensor *tensor = &(*value)->tensors.items[i];
    if (i) TD_TRY(ctl_open_input(job, files.items[i]));
    if (!is_npy(job->input)) return refuse_mixture(files.items[i]);
    TD_TRY(ctl_read_input_array(job, files.items[i], tensor->shape.type));
    TD_TRY(upload(job, &tensor->handle));
  }
  return NULL;
}

// ---- Files of named arrays ----

typedef struct collection {
  ctl_tensors tensors;
  ctl_manifest *manifest;  // May be NULL.
  const char *metadata;    // May be NULL.
} collection;

static td_map map_by_name(td_arena *arena, ctl_tensors tensors) {
  td_map map = {0};
  for (ctl_tensor *at = tensors.items; at < TD_END(tensors); at++)
    *td_map_slot(arena, &map, at->name, strlen(at->name)) = at;
  return map;
}

static td_status upload_safetensors(ctl_job *job, collection *file) {
  if (job->options->type) return td_invalid("only .npy and .npz files take --type");
  ctl_safetensors header;
  TD_TRY(ctl_read_safetensors_header(&job->arena, job->input, &header));
  *file = (collection){header.tensors, header.manifest, header.metadata};
  for (size_t i = 0; i < file->tensors.count; i++) {
    ctl_tensor *tensor = &file->tensors.items[i];
    size_t bytes = td_shape_bytes(&tensor->shape);
    td_literal_free(job->literal);
    TD_TRY(td_literal_new(tensor->shape, &job->literal));
    if (fseeko(job->input, (off_t)tensor->offset, SEEK_SET) ||
        (bytes && !fread(job->literal->leaves[0], bytes, 1, job->input))) {
      const char *cause = feof(job->input) ? "it is truncated" : strerror(errno);
      return td_invalid("cannot read %.200s: %s", td_plain_text(&job->arena, tensor->name), cause);
    }
    TD_TRY(upload(job, &tensor->handle));
  }
  return NULL;
}

static td_status upload_npz(ctl_job *job, const char *path, collection *file) {
  TD_TRY(ctl_open_npz(&job->arena, path, &job->archive, &file->tensors, &file->manifest));
  td_map listed = file->manifest ? map_by_name(&job->arena, file->manifest->tensors) : (td_map){0};
  for (size_t i = 0; i < file->tensors.count; i++) {
    ctl_tensor *tensor = &file->tensors.items[i];
    const ctl_tensor *known = td_map_get(&listed, tensor->name, strlen(tensor->name));
    td_type void_type = known && known->shape.type ? known->shape.type : job->options->type;
    const char *name = td_plain_text(&job->arena, tensor->name);
    FILE *member = NULL;
    TD_TRY(ctl_open_npz_member(job->archive, tensor, &member));
    td_status status = ctl_read_array(job, member, name, void_type);
    fclose(member);
    TD_TRY(status);
    TD_TRY(upload(job, &tensor->handle));
  }
  return NULL;
}

// Gives the manifest's tensors their handles, if it lists exactly these.
static bool bind(td_arena *arena, ctl_manifest *manifest, ctl_tensors tensors) {
  td_map listed = map_by_name(arena, manifest->tensors);
  for (const ctl_tensor *at = tensors.items; at < TD_END(tensors); at++) {
    ctl_tensor *place = td_map_get(&listed, at->name, strlen(at->name));
    if (!place) return false;
    place->handle = at->handle;
  }
  return manifest->tensors.count == tensors.count;
}

static td_status merge(td_arena *arena, const collection *files, size_t count, collection *all) {
  for (const collection *file = files; file < files + count; file++) {
    for (size_t i = 0; i < file->tensors.count; i++) TD_PUSH(arena, &all->tensors, file->tensors.items[i]);
    if (!all->manifest) all->manifest = file->manifest;
    if (!all->metadata) all->metadata = file->metadata;
  }
  ctl_sort_tensors(all->tensors);
  for (size_t i = 1; i < all->tensors.count; i++) {
    const char *name = all->tensors.items[i].name;
    TD_REQUIRE(strcmp(all->tensors.items[i - 1].name, name) != 0, "the tensor %.200s is in %s",
               td_plain_text(arena, name), count > 1 ? "two of the files" : "the file twice");
  }
  return NULL;
}

// Values that were saved apart follow each other, each in its own order.
static td_status concatenate(td_arena *arena, td_strings paths, const collection *files, ctl_manifest **value) {
  ctl_tensors all = {0};
  for (size_t i = 0; i < paths.count; i++) {
    const collection *file = &files[i];
    TD_REQUIRE(!file->manifest || bind(arena, file->manifest, file->tensors),
               "%s does not have the tensors that its manifest lists, so their order is not known\nSave it without "
               "the manifest, which is the metadata `tensord` or an archive's comments, to have them sorted by name.",
               paths.items[i]);
    ctl_sort_tensors(file->tensors);
    ctl_tensors own = file->manifest ? file->manifest->tensors : file->tensors;
    for (size_t j = 0; j < own.count; j++) TD_PUSH(arena, &all, own.items[j]);
  }
  *value = ctl_flat_manifest(arena, all);
  return NULL;
}

// The first is open.
static td_status import_collections(ctl_job *job, td_strings paths, ctl_manifest **value) {
  td_arena *arena = &job->arena;
  collection *files = TD_NEW(arena, collection, paths.count), all = {0};
  for (size_t i = 0; i < paths.count; i++) {
    const char *path = paths.items[i];
    if (i) TD_TRY(ctl_open_input(job, path));
    if (is_npy(job->input)) return refuse_mixture(path);
    TD_TRY(td_status_prefix(is_zip(job->input) ? upload_npz(job, path, &files[i]) : upload_safetensors(job, &files[i]),
                            "%s", path));
  }
  TD_TRY(merge(arena, files, paths.count, &all));
  *value = all.manifest ? all.manifest : ctl_flat_manifest(arena, all.tensors);
  if (all.manifest && !bind(arena, all.manifest, all.tensors)) TD_TRY(concatenate(arena, paths, files, value));
  if (!(*value)->metadata) (*value)->metadata = all.metadata;
  return NULL;
}

td_status ctl_import_files(ctl_job *job, td_strings files, ctl_manifest **value) {
  TD_TRY(ctl_open_input(job, files.items[0]));
  bool are_arrays = is_npy(job->input);
  if (are_arrays) {
    const char *first = files.items[0];
    files = ctl_mend_shell_order(&job->arena, files, TD_MIN(files.count, CTL_SHORTEST_MISLISTED_SERIES));
    if (files.items[0] != first) TD_TRY(ctl_open_input(job, files.items[0]));
  }
  ctl_show_inputs(job, files);
  return (are_arrays ? import_arrays : import_collections)(job, files, value);
}
