#include "client/tensorctl/job/job.h"

#include <stdlib.h>
#include <string.h>

#include "client/tensorctl/io/devices.h"
#include "client/tensorctl/io/progress.h"
#include "core/wire/address.h"

typedef struct task {
  td_status (*command)(ctl_job *job);
  ctl_job job;
} task;

static td_status start_task(void *context) {
  task *self = context;
  return self->command(&self->job);
}

td_status ctl_do_job(const ctl_options *options, td_status (*command)(ctl_job *job)) {
  task self = {command, {options, .out = {options->out, options->queue != NULL}}};
  ctl_job *job = &self.job;
  td_status status = ctl_end_progress(td_arena_guard(&job->arena, start_task, &self));
  if (job->input) fclose(job->input);
  if (job->archive) zip_discard(job->archive);
  ctl_draft_close(&job->output);
  status = ctl_out_close(&job->out, status);
  for (size_t i = 0; job->rank_outs && i < job->devices.count; i++) status = ctl_out_close(&job->rank_outs[i], status);
  void *answers[] = {job->info,    job->report,          job->published, job->names,
                     job->clients, job->earlier_clients, job->usage};
  for (size_t i = 0; i < TD_COUNT(answers); i++) td_free(answers[i]);
  td_literal_free(job->literal);
  json_decref(job->json);
  td_disconnect(job->session);
  td_arena_free(&job->arena);
  return status;
}

static td_status connect_for(ctl_job *job, bool private_by_default, bool is_for_program) {
  const ctl_options *options = job->options;
  const char *address = options->server ? options->server : getenv("TENSORD_SERVER");
  if (!private_by_default && address && strcmp(address, TD_PRIVATE_ADDRESS) == 0) {
    return td_error(TD_FAILED_PRECONDITION, "this needs a running server, but %s asks for a private one",
                    options->server ? "--server" : "TENSORD_SERVER");
  }
  td_connect_options how = {options->server, private_by_default, options->token_file, .never_reconnects = true};
  ctl_show_wait("connecting");
  TD_TRY(ctl_end_progress(td_connect(&how, &job->session)));
  if (!options->device) return NULL;
  TD_TRY(ctl_find_devices(&job->arena, job->session, options->device, &job->devices));
  job->device = (uint32_t)job->devices.items[0];
  if (job->devices.count == 1 || is_for_program) return NULL;
  return td_invalid("this takes one device, not %zu", job->devices.count);
}

td_status ctl_connect(ctl_job *job) {
  return connect_for(job, false, false);
}

td_status ctl_connect_for_program(ctl_job *job, bool private_by_default) {
  return connect_for(job, private_by_default, true);
}

const char *ctl_device_name(ctl_job *job, uint32_t device) {
  size_t count = 0;
  const td_device_description *devices = td_list_devices(job->session, &count);
  return device < count ? td_arena_printf(&job->arena, "%s:%u", devices[device].kind, devices[device].ordinal) : "?";
}
