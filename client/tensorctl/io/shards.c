#include "client/tensorctl/io/shards.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/tensorctl/io/files.h"
#include "client/tensorctl/io/order.h"
#include "client/tensorctl/io/safetensors.h"
#include "client/tensorctl/io/text.h"
#include "core/base/map.h"

// As in model.safetensors.index.json and model.safetensors.index.fp16.json.
static const char index_pattern[] = "*.safetensors.index*.json";

typedef struct shard_index {
  const char *path;
  td_strings tensors, shards;  // The shards are distinct paths.
} shard_index;

typedef struct listing {
  td_arena *arena;
  td_strings files;
  td_map given, indexed;  // Sets of files.
} listing;

static bool add_text(td_arena *arena, td_map *set, const char *text) {
  void **slot = td_map_slot(arena, set, text, strlen(text));
  bool is_new = !*slot;
  *slot = set;
  return is_new;
}

static bool has_text(const td_map *set, const char *text) {
  return td_map_get(set, text, strlen(text));
}

// The same for each way to write a file's folder. The file's own link is not followed: in Hugging Face's cache it
// leads to a store of blobs.
static const char *identify(td_arena *arena, const char *path) {
  struct stat folder = {0};
  if (stat(ctl_beside(arena, path, "."), &folder) != 0) return path;
  return td_arena_printf(arena, "%ju/%ju/%s", (uintmax_t)folder.st_dev, (uintmax_t)folder.st_ino, basename(path));
}

// ---- With an index ----

static td_status parse_index(td_arena *arena, td_bytes text, shard_index *index) {
  json_auto_t *object = NULL;
  TD_TRY(ctl_parse_json(text, &object));
  json_t *map = json_object_get(object, "weight_map"), *value = NULL;
  TD_REQUIRE(json_object_size(map), "it has no weight_map, so it is no index of shards");
  td_map seen = {0};
  const char *tensor = NULL;
  json_object_foreach(map, tensor, value) {
    const char *shard = json_string_value(value);
    TD_REQUIRE(shard && *shard != '/' && !strstr(shard, "../"), "the shard of %.200s is no file in its folder",
               td_plain_text(arena, tensor));
    TD_PUSH(arena, &index->tensors, td_arena_printf(arena, "%s", tensor));
    if (add_text(arena, &seen, shard)) TD_PUSH(arena, &index->shards, ctl_beside(arena, index->path, shard));
  }
  return NULL;
}

static td_status read_index(td_arena *arena, const char *path, shard_index *index) {
  *index = (shard_index){path};
  td_bytes text;
  TD_TRY(ctl_read_file(arena, path, &text));
  return td_status_prefix(parse_index(arena, text, index), "%s", path);
}

static td_status add_tensors_of(td_arena *arena, const char *shard, td_map *present) {
  FILE *file = fopen(shard, "rbe");
  if (!file) return ctl_file_error("read", shard);
  ctl_safetensors header;
  td_status status = ctl_read_safetensors_header(arena, file, &header);
  fclose(file);
  for (size_t i = 0; !status && i < header.tensors.count; i++) add_text(arena, present, header.tensors.items[i].name);
  return td_status_prefix(status, "%s", shard);
}

// Reads every header, so that a damaged last shard is found before the first is uploaded.
static td_status check_index(listing *self, const shard_index *index) {
  td_map present = {0};
  for (size_t i = 0; i < index->shards.count; i++) {
    const char *shard = index->shards.items[i], *identity = identify(self->arena, shard);
    const char *shown = td_plain_text(self->arena, shard);
    if (stat(shard, &(struct stat){0}) != 0) {
      return td_error(TD_NOT_FOUND, "%s is missing, one of the %zu shards that %s lists", shown, index->shards.count,
                      index->path);
    }
    TD_REQUIRE(has_text(&self->given, identity),
               "you left out %s, one of the %zu shards that %s lists: give the index, or rename these to put a part",
               shown, index->shards.count, index->path);
    add_text(self->arena, &self->indexed, identity);
    TD_TRY(add_tensors_of(self->arena, shard, &present));
  }
  for (size_t i = 0; i < index->tensors.count; i++) {
    TD_REQUIRE(has_text(&present, index->tensors.items[i]), "%s lists the tensor %.200s, which no shard holds",
               index->path, td_plain_text(self->arena, index->tensors.items[i]));
  }
  return NULL;
}

// An index counts if it lists one of the files. One that cannot be read counts if the file is named after it.
static td_status check_indexes_beside(listing *self, const char *file) {
  td_strings paths = {0};
  // A folder may let its files be read but not listed.
  td_status_free(ctl_list_folder(self->arena, ctl_beside(self->arena, file, ""), index_pattern, &paths));
  for (size_t i = 0; i < paths.count; i++) {
    shard_index index;
    td_status status = read_index(self->arena, paths.items[i], &index);
    const char *name = basename(index.path);
    if (status && strncmp(name, basename(file), strcspn(name, ".")) == 0) return status;
    td_status_free(status);
    bool counts = false;
    for (size_t j = 0; !status && j < index.shards.count; j++) {
      const char *identity = identify(self->arena, index.shards.items[j]);
      counts |= has_text(&self->given, identity) && !has_text(&self->indexed, identity);
    }
    if (counts) TD_TRY(check_index(self, &index));
  }
  return NULL;
}

// ---- Without one, by names such as model-00001-of-00004.safetensors ----

typedef struct shard_name {
  const char *series;  // The name without the shard's number. NULL if it has none.
  uint64_t number, total;
} shard_name;

static shard_name read_shard_name(td_arena *arena, const char *path) {
  const char *name = basename(path);
  for (const char *of = name; ctl_has_suffix(name, ".safetensors") && *of; of++) {
    if (fnmatch("[-_]of[-_][0-9]*", of, 0) != 0) continue;
    const char *number = of;
    while (number > name && strchr(CTL_DIGITS, number[-1])) number--;
    if (number == of) continue;
    return (shard_name){td_arena_printf(arena, "%.*s*%s", (int)(number - name), name, of), strtoull(number, NULL, 10),
                        strtoull(of + strlen("-of-"), NULL, 10)};
  }
  return (shard_name){0};
}

// Some count from 1 to the total, and gpt-oss from 0 to the total. From 0 to one less may be the latter without its
// end.
static td_status check_names(listing *self) {
  td_arena *arena = self->arena;
  td_map present = {0}, checked = {0};
  shard_name *names = TD_NEW(arena, shard_name, self->files.count);
  for (size_t i = 0; i < self->files.count; i++) {
    if (has_text(&self->indexed, identify(arena, self->files.items[i]))) continue;
    names[i] = read_shard_name(arena, self->files.items[i]);
    if (names[i].series)
      add_text(arena, &present, td_arena_printf(arena, "%" PRIu64 "/%s", names[i].number, names[i].series));
  }
  for (size_t i = 0; i < self->files.count; i++) {
    if (!names[i].series || !add_text(arena, &checked, names[i].series)) continue;
    for (uint64_t number = 1; number <= names[i].total; number++) {
      TD_REQUIRE(has_text(&present, td_arena_printf(arena, "%" PRIu64 "/%s", number, names[i].series)),
                 "%s is part of a model whose shard %" PRIu64 " of %" PRIu64
                 " is missing: give all the shards or their index, or rename these to put a part",
                 self->files.items[i], number, names[i].total);
    }
  }
  return NULL;
}

// ---- From what the user names to files ----

static void add_file(listing *self, const char *path) {
  TD_PUSH(self->arena, &self->files, path);
  add_text(self->arena, &self->given, identify(self->arena, path));
}

static td_status add_index(listing *self, const char *path) {
  shard_index index;
  TD_TRY(read_index(self->arena, path, &index));
  for (size_t i = 0; i < index.shards.count; i++) {
    if (!has_text(&self->given, identify(self->arena, index.shards.items[i]))) add_file(self, index.shards.items[i]);
  }
  return check_index(self, &index);
}

static bool are_one_series(td_arena *arena, td_strings paths) {
  const char *first = read_shard_name(arena, paths.items[0]).series;
  for (size_t i = 1; i < paths.count; i++) {
    const char *series = read_shard_name(arena, paths.items[i]).series;
    if (!first || !series || strcmp(first, series) != 0) return false;
  }
  return true;
}

static td_status add_folder(listing *self, const char *folder) {
  enum { SAVED, INDEX, SAFETENSORS, NPZ, NPY, KIND_COUNT };
  static const char *const patterns[] = {"out[0-9]*.npy", index_pattern, "*.safetensors", "*.npz", "*.npy"};
  bool has_manifest = access(td_arena_printf(self->arena, "%s/" CTL_MANIFEST_FILE, folder), F_OK) == 0;
  for (size_t kind = has_manifest ? SAVED : INDEX; kind < KIND_COUNT; kind++) {
    td_strings paths = {0};
    TD_TRY(ctl_list_folder(self->arena, folder, patterns[kind], &paths));
    if (!paths.count) continue;
    TD_REQUIRE(kind == SAVED || kind == NPY || are_one_series(self->arena, paths),
               "%s may hold several models, such as %s and %s: name the files that you mean", folder,
               td_plain_text(self->arena, basename(paths.items[0])),
               td_plain_text(self->arena, basename(paths.items[1])));
    if (kind == INDEX) return add_index(self, paths.items[0]);
    for (size_t i = 0; i < paths.count; i++) add_file(self, paths.items[i]);
    return NULL;
  }
  return td_error(TD_NOT_FOUND, "the folder %s has no .safetensors, .npz or .npy files", folder);
}

td_status ctl_list_model_files(td_arena *arena, td_strings paths, td_strings *files) {
  listing self = {arena};
  td_strings indexes = {0};
  for (size_t i = 0; i < paths.count; i++) {
    struct stat about;
    if (stat(paths.items[i], &about) == 0 && S_ISDIR(about.st_mode)) {
      TD_TRY(add_folder(&self, paths.items[i]));
    } else if (ctl_has_suffix(paths.items[i], ".json")) {
      TD_PUSH(arena, &indexes, paths.items[i]);
    } else {
      add_file(&self, paths.items[i]);
    }
  }
  // Last, since a pattern such as model* gives the shards as well.
  for (size_t i = 0; i < indexes.count; i++) TD_TRY(add_index(&self, indexes.items[i]));
  td_map folders = {0};
  for (size_t i = 0; i < self.files.count; i++) {
    const char *file = self.files.items[i];
    if (ctl_has_suffix(file, ".npy") || has_text(&self.indexed, identify(arena, file))) continue;
    if (add_text(arena, &folders, ctl_beside(arena, file, ""))) TD_TRY(check_indexes_beside(&self, file));
  }
  *files = self.files;
  return check_names(&self);
}
