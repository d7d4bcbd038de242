#include "client/tensorctl/job/published.h"

#include <string.h>

// One that no program uses.
#define SPARE_CHANNEL INT64_MAX

static td_status list_arrays(ctl_job *job, const td_shape *shape, td_handle value, size_t *leaf, ctl_tensors *tensors) {
  if (shape->type != TD_TUPLE) {
    const td_published *about = job->published;
    const char *name =
        *leaf < about->leaf_name_count ? about->leaf_names[*leaf] : td_arena_printf(&job->arena, "%zu", *leaf);
    if (shape->type != TD_TOKEN) TD_PUSH(&job->arena, tensors, (ctl_tensor){name, *shape, value});
    ++*leaf;
    return NULL;
  }
  td_handle *elements = TD_NEW(&job->arena, td_handle, shape->tuple_size);
  TD_TRY(td_deconstruct_tuple(job->session, value, shape->tuple_size, elements));
  for (size_t i = 0; i < shape->tuple_size; i++)
    TD_TRY(list_arrays(job, &shape->elements[i], elements[i], leaf, tensors));
  return NULL;
}

td_status ctl_look_up(ctl_job *job, const char *name, ctl_tensors *tensors) {
  td_handle value = 0;
  td_free(job->published);
  TD_TRY(td_lookup(job->session, name, &value, &job->published));
  return list_arrays(job, &job->published->shape, value, &(size_t){0}, tensors);
}

// A failed Lookup would be a line in the operator's log.
td_status ctl_find_kept_name(ctl_job *job, const char *name, const td_published **kept) {
  *kept = NULL;
  if (job->options->replace) return NULL;
  TD_TRY(td_get_server_report(job->session, &job->report));
  TD_TRY(td_list_published(job->session, &job->names));
  for (size_t i = 0; i < job->names->count; i++) {
    const td_published *item = &job->names->items[i];
    if (strcmp(item->name, name) == 0 && strcmp(item->user, job->report->user) == 0) *kept = item;
  }
  return NULL;
}

td_status ctl_open_queue(ctl_job *job, const char *name) {
  td_feed_queue queue = {job->device, SPARE_CHANNEL};
  td_publish_options how = {job->options->shared, job->options->replace, .memory_only = job->options->memory_only};
  const td_published *kept = NULL;
  TD_TRY(ctl_find_kept_name(job, name, &kept));
  td_status status = kept || strchr(name, ':') ? NULL : td_publish_queue(job->session, name, queue, &how);
  if (td_status_code(status) != TD_ALREADY_EXISTS) TD_TRY(status);
  td_status_free(status);
  TD_TRY(td_attach_queue(job->session, name, 0, &queue));
  if (job->options->device && queue.device != job->device) {
    return td_invalid("the queue %s is not on the device %s", name, job->options->device);
  }
  job->device = queue.device;
  return NULL;
}
