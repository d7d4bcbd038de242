// The put command.
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/io/safetensors.h"
#include "client/tensorctl/job/inputs.h"
#include "client/tensorctl/job/published.h"

static td_status upload(ctl_job *job, td_handle *handle) {
  td_future *stored = NULL;
  TD_TRY(td_upload(job->session, job->device, *job->literal, handle, &stored));
  td_status status = td_future_wait(stored);
  td_future_free(stored);
  return status;
}

// Appends to `tensors`. The metadata is that of the first file that has any.
static td_status upload_safetensors(ctl_job *job, ctl_tensors *tensors, const char **metadata) {
  if (job->options->type) return td_invalid("it is no .npy file, and only those take --type");
  ctl_tensors shard = {0};
  const char *own_metadata = NULL;
  TD_TRY(ctl_read_safetensors_header(&job->arena, job->input, &job->json, &shard, &own_metadata));
  if (!*metadata) *metadata = own_metadata;
  for (size_t i = 0; i < shard.count; i++) {
    ctl_tensor *tensor = &shard.items[i];
    size_t bytes = td_shape_bytes(&tensor->shape);
    td_literal_free(job->literal);
    TD_TRY(td_literal_new(tensor->shape, &job->literal));
    if (fseeko(job->input, (off_t)tensor->offset, SEEK_SET) ||
        (bytes && !fread(job->literal->leaves[0], bytes, 1, job->input))) {
      return td_invalid("cannot read %.200s: %s", tensor->name, feof(job->input) ? "it is truncated" : strerror(errno));
    }
    TD_TRY(upload(job, &tensor->handle));
    TD_PUSH(&job->arena, tensors, *tensor);
  }
  return NULL;
}

static const char *stem_of(td_arena *arena, const char *path) {
  const char *name = basename(path), *dot = strrchr(name, '.');
  return td_arena_printf(arena, "%.*s", (int)(dot ? (size_t)(dot - name) : strlen(name)), name);
}

// A safetensors file begins with a length, which could look like the first byte of a .npy file.
static bool is_npy(FILE *file) {
  char start[6] = "";
  if (ftello(file) < 0) return true;
  bool has_magic = fread(start, sizeof start, 1, file) && memcmp(start, "\x93NUMPY", sizeof start) == 0;
  return fseeko(file, 0, SEEK_SET) != 0 || has_magic;
}

static td_status upload_files(ctl_job *job, ctl_tensors *tensors, const char **metadata, bool *are_npy) {
  for (size_t i = 0; i < job->options->arguments.count; i++) {
    const char *path = job->options->arguments.items[i];
    TD_TRY(ctl_open_input(job, path));
    bool has_npy = is_npy(job->input);
    if (i && has_npy != *are_npy) return td_invalid("%s: the files must be all .npy or all safetensors", path);
    *are_npy = has_npy;
    if (!has_npy) {
      TD_TRY(td_status_prefix(upload_safetensors(job, tensors, metadata), "%s", path));
      continue;
    }
    TD_TRY(ctl_read_input_array(job, path));
    TD_PUSH(&job->arena, tensors, (ctl_tensor){stem_of(&job->arena, path)});
    TD_TRY(upload(job, &tensors->items[i].handle));
  }
  return *are_npy ? NULL : ctl_merge_shards(tensors);
}

// How many files the set has that this one's name says it belongs to, or 0.
static size_t shard_total(const char *path) {
  if (fnmatch("*[0-9]-of-[0-9][0-9][0-9][0-9][0-9].safetensors", path, 0) != 0) return 0;
  return strtoul(strrchr(path, '-') + 1, NULL, 10);
}

// A shell's pattern matches what is there, which after a broken download is part of a model.
static td_status check_no_shard_is_missing(const char *const *paths, size_t count) {
  for (size_t i = 0; i < count; i++) {
    size_t total = shard_total(paths[i]), given = 0;
    for (size_t j = 0; total && j < count; j++) given += shard_total(paths[j]) == total;
    if (given < total) {
      return td_invalid("%s is one of %zu files, of which you gave %zu: give all, or rename these to put a part",
                        paths[i], total, given);
    }
  }
  return NULL;
}

td_status ctl_put(ctl_job *job) {
  const ctl_options *options = job->options;
  TD_TRY(check_no_shard_is_missing(options->arguments.items, options->arguments.count));
  TD_TRY(ctl_connect(job, false));
  bool is_kept = false, are_npy = true;
  TD_TRY(ctl_is_name_kept(job, options->subject, &is_kept));
  if (is_kept)
    return td_error(TD_ALREADY_EXISTS, "%s is published already: give --replace, or another name", options->subject);
  ctl_tensors tensors = {0};
  td_publish_options how = {options->shared, options->replace};
  ctl_show_inputs(job);
  TD_TRY(upload_files(job, &tensors, &how.metadata, &are_npy));
  bool is_tuple = !are_npy || options->arguments.count > 1;
  const char **names = TD_NEW(&job->arena, const char *, tensors.count + 1);
  td_handle *handles = TD_NEW(&job->arena, td_handle, tensors.count + 1);
  for (size_t i = 0; i < tensors.count; i++) {
    names[i] = tensors.items[i].name;
    handles[i] = tensors.items[i].handle;
  }
  td_handle value = handles[0];
  if (is_tuple) TD_TRY(td_construct_tuple(job->session, job->device, (td_handles){tensors.count, handles}, &value));
  how.leaf_names = is_tuple ? names : NULL;
  return td_publish(job->session, options->subject, value, &how);
}
