// The rm command.
#include "client/tensorctl/commands/commands.h"

td_status ctl_rm(ctl_job *job) {
  TD_TRY(ctl_connect(job));
  TD_TRY(td_unpublish(job->session, job->options->subject));
  for (size_t i = 0; i < job->options->arguments.count; i++) {
    TD_TRY(td_unpublish(job->session, job->options->arguments.items[i]));
  }
  return NULL;
}
