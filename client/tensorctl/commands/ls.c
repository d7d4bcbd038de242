// The ls command.
#include <string.h>

#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/table.h"
#include "client/tensorctl/io/text.h"
#include "client/tensorctl/job/published.h"
#include "core/base/nibbles.h"

static td_status list_parts(ctl_job *job) {
  ctl_tensors tensors = {0};
  TD_TRY(ctl_look_up(job, job->options->subject, &tensors));
  ctl_table table = {0};
  CTL_ROW(&job->arena, &table, "NAME", ">SIZE", "SHAPE");
  job->json = json_array();
  for (size_t i = 0; i < tensors.count; i++) {
    const ctl_tensor *tensor = &tensors.items[i];
    const char *shape = ctl_shape_text(&job->arena, &tensor->shape);
    CTL_ROW(&job->arena, &table, tensor->name, td_size(td_shape_device_bytes(&tensor->shape)).text, shape);
    json_array_append_new(job->json, json_pack("{ss ss sI}", "name", td_plain_text(&job->arena, tensor->name), "shape",
                                               shape, "bytes", (json_int_t)td_shape_device_bytes(&tensor->shape)));
  }
  if (job->options->json) return ctl_print_json(json_incref(job->json));
  ctl_print_table(&job->arena, &table);
  return NULL;
}

td_status ctl_ls(ctl_job *job) {
  td_arena *arena = &job->arena;
  TD_TRY(ctl_connect(job));
  if (job->options->subject) return list_parts(job);
  TD_TRY(td_get_server_report(job->session, &job->report));
  TD_TRY(td_list_published(job->session, &job->names));
  ctl_table table = {0};
  CTL_ROW(arena, &table, "NAME", "ACCESS", "KEPT", "DEVICE", ">SIZE", ">AGE", "CONTENTS");
  job->json = json_array();
  for (size_t i = 0; i < job->names->count; i++) {
    const td_published *item = &job->names->items[i];
    const char *device = ctl_device_name(job, item->device);
    bool is_own = strcmp(item->user, job->report->user) == 0;
    CTL_ROW(arena, &table, is_own ? item->name : td_arena_printf(arena, "%s:%s", item->user, item->name),
            item->shared ? "shared" : "private",
            item->is_damaged  ? "damaged"
            : item->is_stored ? "disk"
                              : "memory",
            device, td_size(item->bytes).text, ctl_duration(item->seconds).text, ctl_abridge(arena, item->summary, 48));
    json_array_append_new(
        job->json, json_pack("{ss ss sb sb ss sI sf ss sb sb}", "user", td_plain_text(arena, item->user), "name",
                             td_plain_text(arena, item->name), "shared", item->shared, "queue", item->is_queue,
                             "device", device, "bytes", (json_int_t)item->bytes, "seconds", item->seconds, "summary",
                             item->summary, "stored", item->is_stored, "damaged", item->is_damaged));
  }
  if (job->options->json) return ctl_print_json(json_incref(job->json));
  ctl_print_table(arena, &table);
  return NULL;
}
