#include "devices/host/members.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "devices/job/job.h"

typedef struct news {
  td_command command;
  const td_host_members *members;
  td_link_message message;
  _Alignas(8) char body[];
} news;

static void hand_over(td_command *command) {
  news *self = (news *)command;
  td_status_free(self->members->on_member(self->members->context, self->members->device, self->message, self->body));
  free(self);
}

// A message that was dropped would leave a request waiting for ever, so this waits for memory.
static void post(void *context, td_link_message message, const void *body) {
  const td_host_members *members = context;
  news *added = NULL;
  while (!(added = calloc(1, sizeof *added + message.bytes + 1))) nanosleep(&(struct timespec){0, 1000000}, NULL);
  *added = (news){{hand_over}, members, message};
  if (message.bytes) memcpy(added->body, body, message.bytes);
  td_completions_post(members->completions, &added->command, NULL);
}

void td_host_members_tell(td_host_members *members, td_link_message message, const void *body, int file) {
  td_job_hear((td_job_server){post, members, members->allotment}, message, body, file);
}
