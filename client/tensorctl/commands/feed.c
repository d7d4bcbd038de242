// The feed command.
#include "client/tensorctl/commands/commands.h"
#include "client/tensorctl/io/order.h"
#include "client/tensorctl/job/inputs.h"
#include "client/tensorctl/job/published.h"

td_status ctl_feed(ctl_job *job) {
  const ctl_options *options = job->options;
  TD_TRY(ctl_connect(job));
  TD_TRY(ctl_open_queue(job, options->subject));
  td_feed_queue queue = {job->device, .timeout_seconds = options->timeout_seconds};
  td_strings files = ctl_mend_shell_order(&job->arena, options->arguments, CTL_SHORTEST_MISLISTED_SERIES);
  ctl_show_inputs(job, files);
  for (size_t i = 0; i < files.count; i++) {
    TD_TRY(ctl_open_input(job, files.items[i]));
    TD_TRY(ctl_read_input_array(job, files.items[i], TD_INVALID_TYPE));
    TD_TRY(td_status_prefix(td_infeed_put(job->session, queue, *job->literal, NULL), "%s", files.items[i]));
  }
  return options->close ? td_infeed_close(job->session, queue) : NULL;
}
