#include "client/tensorctl/io/clients.h"

#include <inttypes.h>

#include "client/tensorctl/io/text.h"

const char *ctl_client_origin(td_arena *arena, const td_client_info *client) {
  return client->peer[0] ? client->peer : td_arena_printf(arena, "pid %" PRIu32, client->pid);
}

const char *ctl_describe_work(td_arena *arena, const td_job_info *job) {
  td_text text = {0};
  td_text_printf(arena, &text, "%s%s%s", job->call, job->function[0] ? " " : "", job->function);
  if (job->program[0]) td_text_printf(arena, &text, " %s", job->program);
  td_text_printf(arena, &text, "%s%s: %s, %s", job->device[0] ? " on " : "", job->device, job->state,
                 ctl_duration(job->seconds).text);
  return text.items;
}
