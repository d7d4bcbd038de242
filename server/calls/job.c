// OpenJob and JoinJob, which are answered when the job's member has done as they ask.
#include "server/state/job.h"
#include "server/calls/calls.h"

static td_status start_opening(td_request *request, const void *message) {
  return td_job_open(request, message);
}

static td_status start_joining(td_request *request, const void *message) {
  return td_job_join(request, message);
}

static td_status go_on_waiting(td_request *request) {
  (void)request;
  return NULL;
}

static const char *describe_joining(const td_request *request) {
  (void)request;
  return "waits for other members";
}

const td_call td_open_job_call = {
    .bytes = sizeof(td_request), .start = start_opening, .advance = go_on_waiting, .finished = td_job_settle};
const td_call td_join_job_call = {.bytes = sizeof(td_request),
                                  .start = start_joining,
                                  .advance = go_on_waiting,
                                  .finished = td_job_settle,
                                  .describe = describe_joining};
