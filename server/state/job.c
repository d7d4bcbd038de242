#include "server/state/job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/limits.h"
#include "devices/remote/remote.h"
#include "server/state/run.h"

enum {
  // About what UCX and the terms of sums take.
  MEMBER_BYTES = 16 << 20,
  // UCX needs two or three.
  MOST_DIALS_PER_MEMBER = 16,
};

struct td_launch_record {
  td_job *job;
  uint64_t name;
  td_request *request;
  td_share *share;
  td_launch_record *prev, *next;
};

struct td_job {
  td_client *client;
  uint64_t name;
  uint32_t member, member_count;
  enum { OPENING, OPEN, JOINING, JOINED } state;
  td_request *awaiting;  // The request that it is opening or joining for.
  td_status loss;        // Once this is set, the member is gone.
  size_t dial_count;
  td_launch_record *launches;
  td_job *prev, *next;
  td_endpoint endpoints[];  // By member.
};

static uint64_t last_name;

static td_device *device_of(const td_client *client) {
  return client->user->places[client->service->device_count - TD_HOST_DEVICES].device;
}

// Takes `file`. If the device has lost its process, td_jobs_lose_device follows.
static td_status try_telling(const td_job *job, td_link_message message, const void *body, int file) {
  td_device *device = device_of(job->client);
  message.subject = job->name;
  return device->calls->tell_member(device, message, body, file);
}

static void tell(const td_job *job, td_link_message message, const void *body) {
  if (!job->loss) td_status_free(try_telling(job, message, body, -1));
}

static void log_job(const td_job *job, const char *state, td_status cause) {
  const td_endpoint *own = &job->endpoints[job->member];
  TD_LOG_CLIENT(job->client, cause ? TD_TOPIC_FAILURES : TD_TOPIC_VISITS, cause ? TD_WARNING : TD_INFO, "job",
                TD_LOG_TEXT("state", state), TD_LOG_COUNT("member", job->member),
                TD_LOG_COUNT("members", job->member_count), TD_LOG_TEXT("host", td_endpoint_host(own).text),
                TD_LOG_COUNT("port", td_endpoint_port(own)), TD_LOG_STATUS(cause));
}

// ---- The end ----

static size_t record_bytes(uint32_t member_count) {
  return sizeof(td_job) + member_count * sizeof(td_endpoint) + MEMBER_BYTES;
}

void td_job_leave(td_client *client) {
  td_job *job = client->job;
  if (!job) return;
  if (job->state == JOINED && !job->loss) log_job(job, "left", NULL);
  tell(job, (td_link_message){TD_JOB_CLOSE}, NULL);
  td_memory_refund(td_client_account(client), TD_RECORDS, record_bytes(job->member_count));
  DL_DELETE(client->service->jobs, job);
  td_status_free(job->loss);
  free(job);
  client->job = NULL;
}

// Takes `cause`. The job may be freed.
static void lose(td_job *job, td_status cause) {
  job->loss = cause;
  if (job->awaiting) {
    td_request_finish(job->awaiting, td_status_clone(job->loss));
    return;
  }
  log_job(job, "lost", job->loss);
  while (job->launches) {
    job->launches->request->is_failure_told = true;
    td_request_finish(job->launches->request, td_status_clone(job->loss));
  }
}

void td_jobs_lose_device(td_service *service, const td_device *device, td_status cause) {
  td_job *job = NULL, *next = NULL;
  DL_FOREACH_SAFE(service->jobs, job, next) {
    if (!job->loss && device_of(job->client) == device)
      lose(job, td_status_prefix(td_status_clone(cause), TD_JOB_LOSS_WORDS));
  }
}

// ---- Opening and joining ----

static td_status check_opening(const td_client *client, const Td__OpenJob *call) {
  if (client->job) return td_error(TD_ALREADY_EXISTS, "a connection can be in only one job");
  TD_REQUIRE(call->secret.len == TD_JOB_SECRET_BYTES, "a job's secret has %d bytes", TD_JOB_SECRET_BYTES);
  TD_REQUIRE(call->member < call->member_count && call->member_count <= TD_MAX_RANKS,
             "there can be no member %u in a job of %u: a job has 1 to %d", call->member, call->member_count,
             TD_MAX_RANKS);
  size_t count = 0;
  for (const td_job *job = client->service->jobs; job; job = job->next) count += job->client->user == client->user;
  if (count >= TD_MAX_USER_JOBS)
    return td_error(TD_RESOURCE_EXHAUSTED, "a user can have at most %d members of jobs on a server", TD_MAX_USER_JOBS);
  return td_memory_check_records(td_client_account(client), record_bytes(call->member_count), "a job");
}

td_status td_job_open(td_request *request, const Td__OpenJob *call) {
  td_client *client = request->client;
  const td_options *options = client->service->options;
  td_job_interface own;
  TD_TRY(td_job_network_find(&options->job_network, &own));
  TD_TRY(check_opening(client, call));
  td_job *job = calloc(1, sizeof *job + call->member_count * sizeof(td_endpoint));
  if (!job) return td_out_of_memory();
  *job = (td_job){client, ++last_name, call->member, call->member_count, OPENING, request};
  int listener = -1;
  td_status status = td_job_network_listen(&options->job_network, &own.address, &listener);
  if (!status) status = try_telling(job, (td_link_message){TD_JOB_LISTEN}, NULL, listener);
  if (status) {
    free(job);
    return status;
  }
  job->endpoints[job->member] = own.address;
  client->job = job;
  DL_APPEND(client->service->jobs, job);
  td_memory_charge(td_client_account(client), TD_RECORDS, record_bytes(job->member_count));
  td_job_opening opening = {.member = job->member, job->member_count, (uint32_t)options->peer_timeout};
  memcpy(opening.secret, call->secret.data, sizeof opening.secret);
  tell(job, (td_link_message){TD_JOB_OPEN, .bytes = sizeof opening}, &opening);
  return NULL;
}

static td_status read_address(td_job *job, uint32_t member, const Td__JobAddress *given, td_job_address *address) {
  td_endpoint endpoint;
  TD_TRY(td_job_network_locate(&job->client->service->options->job_network, given->host, given->port, &endpoint));
  TD_REQUIRE(given->details.len && given->details.len <= sizeof address->bytes, "no server gives such an address");
  if (member != job->member) job->endpoints[member] = endpoint;
  address->size = (uint32_t)given->details.len;
  memcpy(address->bytes, given->details.data, address->size);
  return NULL;
}

td_status td_job_join(td_request *request, const Td__JoinJob *call) {
  td_job *job = request->client->job;
  if (!job || job->state != OPEN)
    return td_error(TD_FAILED_PRECONDITION, "a job is joined once, after it has been opened");
  job->awaiting = request;
  TD_TRY(td_status_clone(job->loss));
  TD_REQUIRE(call->n_addresses == job->member_count, "the job has %u members, but %zu addresses were given",
             job->member_count, call->n_addresses);
  td_job_address *addresses = TD_NEW(td_request_scratch(request), td_job_address, job->member_count);
  for (uint32_t i = 0; i < job->member_count; i++)
    TD_TRY(td_status_prefix(read_address(job, i, call->addresses[i], &addresses[i]), "member %u", i));
  job->state = JOINING;
  tell(job, (td_link_message){TD_JOB_JOIN, .bytes = job->member_count * sizeof *addresses}, addresses);
  return NULL;
}

void td_job_settle(td_request *request, td_status status) {
  td_job *job = request->client->job;
  if (!job || job->awaiting != request) return;
  job->awaiting = NULL;
  if (status) td_job_leave(request->client);
}

static void answer_opening(td_job *job, const td_job_address *own) {
  td_host_text host = td_endpoint_host(&job->endpoints[job->member]);
  Td__JobAddress address = TD__JOB_ADDRESS__INIT;
  address.host = host.text;
  address.port = td_endpoint_port(&job->endpoints[job->member]);
  address.details = (ProtobufCBinaryData){own->size, (uint8_t *)own->bytes};
  Td__Response response = TD__RESPONSE__INIT;
  response.body_case = TD__RESPONSE__BODY_JOB_ADDRESS;
  response.job_address = &address;
  job->state = OPEN;
  td_request_finish(job->awaiting, td_request_respond(job->awaiting, &response));
}

// ---- Launches ----

static td_status check_launch(const td_job *job, const Td__Launch *call) {
  if (!job || job->state != JOINED)
    return td_error(TD_FAILED_PRECONDITION, "a run across hosts needs a job, and this client has joined none");
  TD_TRY(td_status_clone(job->loss));
  TD_REQUIRE(call->member == job->member, "this client is member %u of its job, not %u", job->member, call->member);
  for (size_t i = 0; i < call->n_members; i++)
    TD_REQUIRE(call->members[i] < job->member_count, "the job has no member %u", call->members[i]);
  return NULL;
}

td_status td_job_begin_launch(td_request *request, const Td__Execute *call, td_launch_record **launch) {
  td_job *job = request->client->job;
  size_t ranks = call->launch->n_members, bytes = sizeof(td_job_launch) + ranks * sizeof(uint32_t);
  TD_REQUIRE(ranks && ranks == call->n_devices && ranks <= TD_MAX_RANKS,
             "a run across hosts needs a device and a member for each of 1 to %d ranks", TD_MAX_RANKS);
  if (!call->launch->number) return NULL;
  TD_TRY(check_launch(job, call->launch));
  td_job_launch *wanted = td_arena_alloc(td_request_scratch(request), 1, bytes);
  wanted->id = call->launch->number;
  memcpy(wanted->members, call->launch->members, ranks * sizeof(uint32_t));
  td_launch_record *added = *launch = malloc(sizeof *added);
  if (!added) return td_out_of_memory();
  *added = (td_launch_record){job, ++last_name, request};
  td_request_charge(request, sizeof *added + bytes + job->member_count * sizeof(void *));
  DL_APPEND(job->launches, added);
  request->client->service->has_chores = true;
  tell(job, (td_link_message){TD_JOB_BEGIN, .detail = added->name, .bytes = bytes}, wanted);
  return NULL;
}

void td_job_name_launch(const td_launch_record *launch, td_gang *gang) {
  gang->job = launch->job->name;
  gang->launch = launch->name;
}

static void end_share(td_service *service, td_share *share, td_status outcome) {
  td_completions_post(service->completions, &share->command, outcome);
}

void td_job_end_launch(td_launch_record *launch, td_status outcome) {
  td_job *job = launch->job;
  if (launch->share) end_share(job->client->service, launch->share, td_status_clone(outcome));
  tell(job, td_link_with_outcome((td_link_message){TD_JOB_END, .detail = launch->name}, outcome),
       td_status_message(outcome));
  DL_DELETE(job->launches, launch);
  free(launch);
}

static td_job *job_named(const td_service *service, uint64_t name) {
  td_job *found = NULL;
  DL_SEARCH_SCALAR(service->jobs, found, name, name);
  return found;
}

static td_launch_record *launch_named(const td_job *job, uint64_t name) {
  td_launch_record *found = NULL;
  if (job) DL_SEARCH_SCALAR(job->launches, found, name, name);
  return found;
}

void td_job_share(td_service *service, td_share *share) {
  const td_gang *gang = share->gang;
  td_launch_record *launch = launch_named(job_named(service, gang->job), gang->launch);
  if (!launch) {
    end_share(service, share, gang->job ? td_error(TD_CANCELLED, "the run was cancelled") : td_gang_lacks_launch());
    return;
  }
  launch->share = share;
  size_t bytes = gang->ranks[0].host == gang->host ? share->bytes : 0;
  tell(launch->job, (td_link_message){TD_JOB_SHARE, .detail = launch->name, .bytes = bytes}, share->data);
}

void td_job_broadcast(td_service *service, const td_gang *gang, td_bytes bytes) {
  td_launch_record *launch = launch_named(job_named(service, gang->job), gang->launch);
  if (launch)
    tell(launch->job, (td_link_message){TD_JOB_BROADCAST, .detail = launch->name, .bytes = bytes.size}, bytes.data);
}

static void take_shared(td_launch_record *launch, td_bytes bytes) {
  td_share *share = launch->share;
  bool fits = bytes.size == share->bytes;
  if (fits && bytes.size) memcpy(share->data, bytes.data, bytes.size);
  launch->share = NULL;
  end_share(launch->job->client->service, share,
            fits ? NULL : td_invalid("the members' runs do not match: they are on different kinds of device"));
}

// ---- Memory ----

static uint64_t memory_wait_ns(const td_launch_record *launch) {
  td_execution *first = (td_execution *)launch->request;
  td_parts parts = td_parts_of(&first);
  for (size_t i = 0; i < parts.count; i++) {
    const td_execution *part = parts.items[i];
    if (part->claim.waits_for && part->memory_wait_start) return uv_hrtime() - part->memory_wait_start;
  }
  return 0;
}

static bool is_another_running(const td_service *service, const td_job *spared) {
  for (const td_job *job = service->jobs; job; job = job->next) {
    for (const td_launch_record *launch = job->launches; launch && job != spared; launch = launch->next) {
      if (((const td_execution *)launch->request)->executable) return true;
    }
  }
  return false;
}

// No server sees the whole of a circle of launches that wait for each other's memory, so it is broken by time.
bool td_jobs_tidy(td_service *service) {
  uint64_t timeout = service->options->peer_timeout;
  bool has_launches = false;
  for (const td_job *job = service->jobs; job; job = job->next) {
    td_launch_record *launch = job->launches;
    has_launches |= launch != NULL;
    while (launch && memory_wait_ns(launch) < timeout * 1000000000) launch = launch->next;
    if (!launch || !is_another_running(service, job)) continue;
    td_request_finish(launch->request,
                      td_error(TD_RESOURCE_EXHAUSTED,
                               "the run has waited %" PRIu64 " s for memory, while another member of a job has a run "
                               "here that may be waiting for this one",
                               timeout));
  }
  return has_launches;
}

// ---- Hearing from a member ----

static void dial(td_job *job, uint32_t member) {
  int socket = -1;
  errno = EUSERS;
  if (++job->dial_count <= MOST_DIALS_PER_MEMBER * (size_t)job->member_count)
    socket = td_job_network_dial(job->endpoints[job->member], job->endpoints[member]);
  td_status_free(try_telling(job, (td_link_message){TD_JOB_DIALED, socket < 0 ? (uint32_t)errno : 0}, NULL, socket));
}

static bool is_expected(const td_job *job, td_link_message message, const char *body) {
  switch (message.kind) {
  case TD_JOB_OPENED:
    return job->state == OPENING && message.bytes == sizeof(td_job_address) &&
           ((const td_job_address *)body)->size <= TD_MOST_JOB_ADDRESS_BYTES;
  case TD_JOB_DIAL: return job->state >= JOINING && message.number < job->member_count;
  case TD_JOB_JOINED: return job->state == JOINING;
  case TD_JOB_SHARED:
  case TD_JOB_HEARD: return true;
  case TD_JOB_FAILED:
  case TD_JOB_LOST: return message.number;
  default: return false;
  }
}

// It may be about a job or a launch that has ended meanwhile.
td_status td_jobs_hear(td_service *service, const td_device *device, td_link_message message, const char *body) {
  td_job *job = job_named(service, message.subject);
  if (!job || job->loss) return NULL;
  if (device_of(job->client) != device || !is_expected(job, message, body))
    return td_error(TD_INTERNAL, "its executor broke the protocol of jobs");
  td_launch_record *launch = launch_named(job, message.detail);
  switch (message.kind) {
  case TD_JOB_OPENED: answer_opening(job, (const td_job_address *)body); break;
  case TD_JOB_DIAL: dial(job, message.number); break;
  case TD_JOB_JOINED:
    job->state = JOINED;
    log_job(job, "joined", NULL);
    td_request_finish(job->awaiting, NULL);
    break;
  case TD_JOB_SHARED:
    if (launch && launch->share) take_shared(launch, (td_bytes){body, message.bytes});
    break;
  case TD_JOB_HEARD:
    if (launch) td_remote_hear_hosts(launch->name, (td_bytes){body, message.bytes});
    break;
  case TD_JOB_FAILED:
    if (launch) td_request_finish(launch->request, td_link_outcome(message, body));
    break;
  default: tell(job, (td_link_message){TD_JOB_CLOSE}, NULL); lose(job, td_link_outcome(message, body));
  }
  return NULL;
}
