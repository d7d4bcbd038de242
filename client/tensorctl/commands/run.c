// The run command.
#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/progress.h"
#include "client/tensorctl/job/arguments.h"
#include "client/tensorctl/job/execute.h"
#include "client/tensorctl/job/program.h"
#include "client/tensorctl/job/published.h"
#include "client/tensorctl/job/results.h"

td_status ctl_run(ctl_job *job) {
  td_bytes code;
  TD_TRY(ctl_prepare_program(job, &code));
  if (job->options->queue) TD_TRY(ctl_open_queue(job, job->options->queue));
  TD_TRY(ctl_compile(job, code, (td_program_options){0}));
  TD_TRY(ctl_place_program(job));
  TD_TRY(ctl_upload_files(job));
  td_handle *results = TD_NEW(&job->arena, td_handle, job->devices.count);
  ctl_show_wait("running");
  TD_TRY(ctl_execute(job, true, results));
  return ctl_output_results(job, results);
}
