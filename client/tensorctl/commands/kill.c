// The kill command.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "client/tensorctl/commands/commands.h"

static td_status kill_one(ctl_job *job, const char *id) {
  static const char prefix[] = "user:";
  if (strncmp(id, prefix, strlen(prefix)) == 0 && id[strlen(prefix)])
    return td_kill_user(job->session, id + strlen(prefix));
  if (*id && !isdigit((unsigned char)*id)) return td_kill_user(job->session, id);
  char *end = NULL;
  uint64_t client = strtoull(id, &end, 10);
  bool has_request = end[0] == ':' && isdigit((unsigned char)end[1]);
  uint64_t request = has_request ? strtoull(end + 1, &end, 10) : 0;
  if (!isdigit((unsigned char)id[0]) || *end || (has_request && !request)) {
    return td_invalid("'%s' is neither CLIENT nor CLIENT:REQUEST, as ps shows them; for a user, write user:%s", id, id);
  }
  return td_kill(job->session, client, request);
}

td_status ctl_kill(ctl_job *job) {
  TD_TRY(ctl_connect(job));
  TD_TRY(kill_one(job, job->options->subject));
  for (size_t i = 0; i < job->options->arguments.count; i++) TD_TRY(kill_one(job, job->options->arguments.items[i]));
  return NULL;
}
