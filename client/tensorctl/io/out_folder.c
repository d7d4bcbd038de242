#include "client/tensorctl/io/out_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/tensorctl/io/draft.h"
#include "client/tensorctl/io/files.h"
#include "client/tensorctl/io/manifest.h"
#include "client/tensorctl/io/values.h"

enum { WRITABLE = S_IWUSR | S_IWGRP | S_IWOTH };

// ---- Numbered files ----

static const char *numbered_path(td_arena *arena, const char *folder, const char *stem, size_t number) {
  return td_arena_printf(arena, "%s/%s%zu.npy", folder, stem, number);
}

static bool exists(const char *path) {
  return lstat(path, &(struct stat){0}) == 0;
}

typedef TD_VECTOR(size_t) numbers;

// Only of names that numbered_path could have made, in ascending order.
static td_status list_numbers(td_arena *arena, const char *folder, const char *stem, numbers *found) {
  td_strings paths = {0};
  TD_TRY(ctl_list_folder(arena, folder, td_arena_printf(arena, "%s[0-9]*.npy", stem), &paths));
  for (size_t i = 0; i < paths.count; i++) {
    const char *name = basename(paths.items[i]);
    size_t number = strtoull(name + strlen(stem), NULL, 10);
    if (strcmp(name, basename(numbered_path(arena, "", stem, number))) == 0) TD_PUSH(arena, found, number);
  }
  return NULL;
}

// Commands that write to one folder take turns. Some file systems have no locks. Closing the descriptor unlocks.
static int lock_folder(const char *folder) {
  int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor >= 0) flock(descriptor, LOCK_EX);
  return descriptor;
}

// ---- Batches ----

static td_status open_draft(ctl_batch *batch, const char *path, ctl_draft **draft) {
  *draft = TD_NEW(&batch->arena, ctl_draft, 1);
  TD_PUSH(&batch->arena, &batch->drafts, *draft);
  return ctl_draft_open(&batch->arena, path, *draft);
}

typedef struct addition {
  ctl_batch *batch;
  td_literal value;
  const char *folder, *stem;
  size_t *number;
  bool is_only_copy;
} addition;

static td_status add_array(const addition *self, td_literal array) {
  const char *path = NULL;
  do {
    path = numbered_path(&self->batch->arena, self->folder, self->stem, (*self->number)++);
  } while (self->is_only_copy && exists(path));
  ctl_draft *draft = NULL;
  TD_TRY(open_draft(self->batch, path, &draft));
  struct stat about;
  if (self->is_only_copy && fstat(fileno(draft->file), &about) == 0)
    (void)fchmod(fileno(draft->file), about.st_mode & ACCESSPERMS & ~WRITABLE);
  TD_TRY(td_status_prefix(td_literal_write_npy(array, draft->file), "%s", path));
  return ctl_draft_seal(draft);
}

static td_status add_arrays(void *context) {
  const addition *self = context;
  size_t count = 0;
  const td_shape **leaves = td_list_leaves(&self->batch->arena, &self->value.shape, &count);
  for (size_t i = 0; i < count; i++) {
    if (td_shape_is_array(leaves[i])) TD_TRY(add_array(self, (td_literal){*leaves[i], &self->value.leaves[i]}));
  }
  return NULL;
}

static td_status finish_batch(const ctl_batch *batch) {
  for (size_t i = 0; i < batch->drafts.count; i++) TD_TRY(ctl_draft_finish(batch->drafts.items[i]));
  return NULL;
}

static void close_batch(ctl_batch *batch) {
  while (batch->drafts.count) ctl_draft_close(batch->drafts.items[--batch->drafts.count]);
  td_arena_free(&batch->arena);
}

static td_status save_outfeed(const char *folder, td_literal entry, size_t *number, bool is_only_copy) {
  ctl_batch batch = {0};
  td_status status =
      td_arena_guard(&batch.arena, add_arrays, &(addition){&batch, entry, folder, "outfeed", number, is_only_copy});
  ctl_hold_interruptions();
  if (!status) status = finish_batch(&batch);
  ctl_allow_interruptions();
  close_batch(&batch);
  return status;
}

// ---- Entries of a published queue ----

td_status ctl_find_entry_number(td_arena *arena, const char *folder, size_t *number) {
  numbers taken = {0};
  TD_TRY(list_numbers(arena, folder, "outfeed", &taken));
  *number = taken.count ? taken.items[taken.count - 1] + 1 : 0;
  return NULL;
}

td_status ctl_save_entry(const char *folder, td_literal entry, size_t *number) {
  int lock = lock_folder(folder);
  td_status status = save_outfeed(folder, entry, number, true);
  if (lock >= 0) close(lock);
  return status;
}

// ---- A result ----

static bool is_read_only(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 && !(about.st_mode & WRITABLE);
}

static td_status refuse(td_code code, const char *path, const char *why) {
  return td_error(code, "cannot replace %s, which %s: move it, or give another --out", path, why);
}

// Without `read_only_reason`, such a file is left in peace.
static td_status check_replaceable(const char *path, const char *read_only_reason) {
  struct stat about;
  if (stat(path, &about) == 0 && S_ISDIR(about.st_mode)) return refuse(TD_FAILED_PRECONDITION, path, "is a folder");
  return read_only_reason && is_read_only(path) ? refuse(TD_PERMISSION_DENIED, path, read_only_reason) : NULL;
}

td_status ctl_out_open(td_arena *arena, ctl_out_folder *out, size_t array_count) {
  numbers results = {0}, outfeed = {0};
  TD_TRY(list_numbers(arena, out->path, "out", &results));
  TD_TRY(list_numbers(arena, out->path, "outfeed", &outfeed));
  for (size_t i = 0; i < results.count; i++) {
    size_t number = results.items[i];
    const char *path = numbered_path(arena, out->path, "out", number);
    TD_TRY(check_replaceable(path, "is read-only"));
    if (number < array_count || number == (i ? results.items[i - 1] + 1 : 0)) continue;
    return refuse(TD_FAILED_PRECONDITION, path, "is named like part of a result but follows none");
  }
  for (size_t i = 0; i < outfeed.count; i++) {
    const char *path = numbered_path(arena, out->path, "outfeed", outfeed.items[i]);
    TD_TRY(
        check_replaceable(path, out->may_hold_entries ? NULL : "is read-only, as the entries taken from a queue are"));
  }
  if (results.count || outfeed.count) out->aside = td_arena_printf(arena, "%s/unfinished.XXXXXX", out->path);
  return NULL;
}

td_status ctl_out_add_outfeed(ctl_out_folder *out, td_literal entry) {
  if (!ctl_array_count(&entry.shape)) return NULL;
  if (out->aside && !out->outfeed_count && !mkdtemp((char *)out->aside)) return ctl_file_error("write in", out->path);
  return save_outfeed(out->aside ? out->aside : out->path, entry, &out->outfeed_count, false);
}

td_status ctl_out_add_result(ctl_out_folder *out, td_literal value) {
  return td_arena_guard(&out->result.arena, add_arrays,
                        &(addition){&out->result, value, out->path, "out", &out->out_count});
}

typedef struct manifest_addition {
  ctl_out_folder *out;
  const char *text;
} manifest_addition;

static td_status add_manifest(void *context) {
  const manifest_addition *self = context;
  ctl_batch *batch = &self->out->result;
  ctl_draft *draft = NULL;
  TD_TRY(open_draft(batch, td_arena_printf(&batch->arena, "%s/" CTL_MANIFEST_FILE, self->out->path), &draft));
  fprintf(draft->file, "%s\n", self->text);
  return ctl_draft_seal(draft);
}

td_status ctl_out_add_manifest(ctl_out_folder *out, const char *text) {
  out->has_manifest = true;
  return td_arena_guard(&out->result.arena, add_manifest, &(manifest_addition){out, text});
}

static td_status remove_file(const char *path) {
  return unlink(path) == 0 || errno == ENOENT ? NULL : ctl_file_error("remove", path);
}

// From the last, so that what an error leaves is still a series.
static td_status remove_from(td_arena *arena, const char *folder, const char *stem, size_t first) {
  numbers found = {0};
  TD_TRY(list_numbers(arena, folder, stem, &found));
  while (found.count && found.items[found.count - 1] >= first) {
    const char *path = numbered_path(arena, folder, stem, found.items[--found.count]);
    if (!is_read_only(path)) TD_TRY(remove_file(path));
  }
  return NULL;
}

static td_status replace_result(td_arena *arena, ctl_out_folder *out) {
  TD_TRY(finish_batch(&out->result));
  if (!out->has_manifest) TD_TRY(remove_file(td_arena_printf(arena, "%s/" CTL_MANIFEST_FILE, out->path)));
  TD_TRY(remove_from(arena, out->path, "out", out->out_count));
  TD_TRY(remove_from(arena, out->path, "outfeed", out->outfeed_count));
  for (size_t i = 0; out->aside && i < out->outfeed_count; i++) {
    const char *path = numbered_path(arena, out->path, "outfeed", i);
    if (rename(numbered_path(arena, out->aside, "outfeed", i), path) != 0) return ctl_file_error("write", path);
  }
  return NULL;
}

td_status ctl_out_finish(td_arena *arena, ctl_out_folder *out) {
  int lock = lock_folder(out->path);
  ctl_hold_interruptions();
  td_status status = replace_result(arena, out);
  ctl_allow_interruptions();
  if (lock >= 0) close(lock);
  return status;
}

td_status ctl_out_close(ctl_out_folder *out, td_status status) {
  close_batch(&out->result);
  if (!out->aside || !out->outfeed_count || rmdir(out->aside) == 0) return status;
  return td_status_append(status, "\n%s keeps the earlier result. The outfeed of this run is in %s.", out->path,
                          out->aside);
}
