// The put command.
#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/shards.h"
#include "client/tensorctl/job/import.h"
#include "client/tensorctl/job/published.h"
#include "core/base/plain_text.h"

static td_status assemble(ctl_job *job, const td_shape *tree, const ctl_tensor **next, td_handle *made) {
  if (tree->type == TD_TOKEN) return td_upload(job->session, job->device, TD_LITERAL(*tree, NULL), made, NULL);
  if (tree->type != TD_TUPLE) {
    *made = (*next)++->handle;
    return NULL;
  }
  td_handle *elements = TD_NEW(&job->arena, td_handle, tree->tuple_size);
  for (size_t i = 0; i < tree->tuple_size; i++) TD_TRY(assemble(job, &tree->elements[i], next, &elements[i]));
  return td_construct_tuple(job->session, job->device, (td_handles){tree->tuple_size, elements}, made);
}

td_status ctl_put(ctl_job *job) {
  const ctl_options *options = job->options;
  td_strings files;
  TD_TRY(ctl_list_model_files(&job->arena, options->arguments, &files));
  TD_TRY(ctl_connect(job));
  const td_published *kept = NULL;
  TD_TRY(ctl_find_kept_name(job, options->subject, &kept));
  // This saves an upload. A name that is older than the server may have this very value, which only the server can
  // tell.
  if (kept && kept->seconds <= job->report->uptime_seconds)
    return td_error(TD_ALREADY_EXISTS, "%s is published already: give --replace, or another name", options->subject);
  ctl_manifest *manifest = NULL;
  TD_TRY(ctl_import_files(job, files, &manifest));
  td_handle value = 0;
  TD_TRY(assemble(job, &manifest->tree, &(const ctl_tensor *){manifest->tensors.items}, &value));
  td_publish_options how = {options->shared, options->replace, manifest->names, manifest->metadata,
                            options->memory_only};
  return td_publish(job->session, options->subject, value, &how);
}
