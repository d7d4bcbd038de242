// The get command.
#include <string.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/csv.h"
#include "client/tensorctl/io/files.h"
#include "client/tensorctl/io/npz.h"
#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/io/safetensors.h"
#include "client/tensorctl/io/text.h"
#include "client/tensorctl/job/published.h"

static td_status download(ctl_job *job, const ctl_tensor *tensor) {
  td_literal_free(job->literal);
  return td_download(job->session, tensor->handle, &job->literal, NULL);
}

// ---- A value, as one file ----

static td_status check_one_array(const ctl_job *job, ctl_tensors tensors, const char *suffix) {
  TD_REQUIRE(tensors.count == 1,
             "%s has %zu arrays, and a %s file holds one: name a .safetensors or .npz file, or use --out",
             job->options->subject, tensors.count, suffix);
  return NULL;
}

static td_status save_npy(ctl_job *job, ctl_tensors tensors) {
  TD_TRY(check_one_array(job, tensors, ".npy"));
  TD_TRY(download(job, tensors.items));
  return td_literal_write_npy(*job->literal, job->output.file);
}

static td_status save_csv(ctl_job *job, ctl_tensors tensors) {
  TD_TRY(check_one_array(job, tensors, ".csv"));
  TD_TRY(td_status_prefix(ctl_check_csv(&tensors.items->shape), "%s", job->options->subject));
  TD_TRY(download(job, tensors.items));
  ctl_write_csv(*job->literal, job->output.file);
  return NULL;
}

static td_status save_npz(ctl_job *job, ctl_tensors tensors) {
  ctl_choose_keys(&job->arena, job->published, tensors);
  const char *manifest = NULL;
  TD_TRY(ctl_write_manifest(&job->arena, job->published, tensors, job->published->metadata, &manifest));
  return ctl_write_npz(&job->arena, job->session, tensors, manifest, job->output.file);
}

static td_status save_safetensors(ctl_job *job, ctl_tensors tensors) {
  ctl_choose_keys(&job->arena, job->published, tensors);
  TD_TRY(ctl_write_safetensors_header(&job->arena, job->output.file, job->published, tensors));
  for (size_t i = 0; i < tensors.count && !ferror(job->output.file); i++) {
    TD_TRY(download(job, &tensors.items[i]));
    size_t bytes = td_shape_bytes(&tensors.items[i].shape);
    if (bytes) fwrite(job->literal->leaves[0], bytes, 1, job->output.file);
  }
  return NULL;
}

typedef td_status saver(ctl_job *job, ctl_tensors tensors);

// A name without an extension, such as /dev/stdout, promises no format.
static td_status find_saver(const char *path, saver **save) {
  *save = ctl_has_suffix(path, ".safetensors")                           ? save_safetensors
          : ctl_has_suffix(path, ".npz")                                 ? save_npz
          : ctl_has_suffix(path, ".csv")                                 ? save_csv
          : ctl_has_suffix(path, ".npy") || !strchr(basename(path), '.') ? save_npy
                                                                         : NULL;
  TD_REQUIRE(*save, "cannot write %s files: name a .npy, .npz, .safetensors or .csv file, or use --out",
             strrchr(path, '.'));
  return NULL;
}

// ---- A value, as a folder or as text ----

// Plain .npy files need nothing beside them. The arrays' names alone are not worth a file.
static bool needs_manifest(const td_published *about, ctl_tensors tensors) {
  for (size_t i = 0; i < tensors.count; i++) {
    if (!td_numpy_has_type(tensors.items[i].shape.type)) return true;
  }
  bool is_nested = about->shape.type == TD_TUPLE && !ctl_is_flat(&about->shape);
  return is_nested || (*about->metadata && !ctl_is_safetensors_metadata(about->metadata));
}

static td_status save_folder(ctl_job *job, ctl_tensors tensors) {
  TD_TRY(ctl_out_open(&job->arena, &job->out, tensors.count));
  for (size_t i = 0; i < tensors.count; i++) {
    TD_TRY(download(job, &tensors.items[i]));
    TD_TRY(ctl_out_add_result(&job->out, *job->literal));
    tensors.items[i].name = td_arena_printf(&job->arena, "out%zu", i);
  }
  if (needs_manifest(job->published, tensors)) {
    const char *manifest = NULL;
    TD_TRY(ctl_write_manifest(&job->arena, job->published, tensors, job->published->metadata, &manifest));
    TD_TRY(ctl_out_add_manifest(&job->out, manifest));
  }
  return ctl_out_finish(&job->arena, &job->out);
}

static td_status print_arrays(ctl_job *job, ctl_tensors tensors) {
  for (size_t i = 0; i < tensors.count; i++) {
    TD_TRY(download(job, &tensors.items[i]));
    const char *name = td_plain_text(&job->arena, tensors.items[i].name);
    ctl_hide_progress();
    if (job->published->leaf_name_count) printf("%s: ", name);
    td_status status = td_literal_print(*job->literal, stdout);
    ctl_allow_progress();
    TD_TRY(status);
  }
  return NULL;
}

static td_status get_value(ctl_job *job, const char *path) {
  saver *save = job->options->out ? save_folder : print_arrays;
  if (path) {
    TD_TRY(find_saver(path, &save));
    TD_TRY(ctl_draft_open(&job->arena, path, &job->output));
  }
  ctl_tensors tensors = {0};
  TD_TRY(ctl_look_up(job, job->options->subject, &tensors));
  ctl_show_transfer("downloading", job->session, job->published->bytes);
  TD_TRY(save(job, tensors));
  return path ? ctl_draft_finish(&job->output) : NULL;
}

// ---- Entries of a queue ----

// An entry's shape is not known beforehand, so it needs a place that holds any. It stays in the queue until it is
// written.
static td_status get_entries(ctl_job *job, const char *path) {
  const char *folder = job->options->out;
  if (path) return td_invalid("%s is a queue, whose entries are written with --out", job->options->subject);
  td_feed_queue queue;
  TD_TRY(td_attach_queue(job->session, job->options->subject, 0, &queue));
  queue.timeout_seconds = job->options->timeout_seconds;
  size_t number = 0;
  if (folder) TD_TRY(ctl_find_entry_number(&job->arena, folder, &number));
  for (size_t i = 0; i < TD_MAX(job->options->count, 1); i++) {
    td_literal_free(job->literal);
    uint64_t receipt = 0;
    ctl_show_wait("waiting for outfeed");
    TD_TRY(ctl_end_progress(td_outfeed_borrow(job->session, queue, &job->literal, &receipt, NULL)));
    td_status status =
        folder ? ctl_save_entry(folder, *job->literal, &number) : td_literal_print(*job->literal, stdout);
    if (status) {
      // Disconnecting would give it back too, but perhaps not before the next command asks.
      td_status_free(td_outfeed_decline(job->session, queue, receipt));
      return td_status_append(status, "\nThe entry is still in the queue.");
    }
    TD_TRY(td_outfeed_confirm(job->session, queue, receipt));
  }
  return NULL;
}

td_status ctl_get(ctl_job *job) {
  const ctl_options *options = job->options;
  const char *path = options->arguments.count ? options->arguments.items[0] : NULL;
  if (path && options->out) return td_invalid("give a file or --out, not both");
  TD_TRY(ctl_connect(job));
  TD_TRY(td_lookup(job->session, options->subject, NULL, &job->published));
  if (options->out) TD_TRY(ctl_make_folder(&job->arena, options->out));
  return (job->published->is_queue ? get_entries : get_value)(job, path);
}
