#include "tests/devices/members.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/testing.h"

td_allotment allotment = {MOST_MEMBERS};

static void hear_member(void *context, td_link_message message, const void *body);

static void pass_to(const test_member *member, td_link_message message, const void *body, int file) {
  message.subject = member->name;
  td_job_hear((td_job_server){hear_member, (void *)member, &allotment}, message, body, file);
}

void tell_member(const test_member *member, td_link_message message, const void *body) {
  pass_to(member, message, body, -1);
}

static void hear_member(void *context, td_link_message message, const void *body) {
  test_member *self = context;
  if (message.kind == TD_JOB_DIAL) {
    int socket = td_job_network_dial(self->endpoint, self->job[message.number].endpoint);
    pass_to(self, (td_link_message){TD_JOB_DIALED, socket < 0 ? (uint32_t)errno : 0}, NULL, socket);
  }
  if (message.kind == TD_JOB_OPENED) memcpy(&self->address, body, sizeof self->address);
  if (message.kind == TD_JOB_SHARED) memcpy(self->shared, body, message.bytes);
  if (message.kind == TD_JOB_OPENED) self->is_open = true;
  if (message.kind == TD_JOB_JOINED) self->has_joined = true;
  if (message.kind == TD_JOB_SHARED) self->has_shared = true;
  if (message.kind == TD_JOB_LOST) self->loss = td_link_outcome(message, body);
  if (message.kind == TD_JOB_FAILED) td_status_free(atomic_exchange(&self->failure, td_link_outcome(message, body)));
}

void open_members(test_member *members, uint32_t count, const char *secret, uint32_t timeout_seconds) {
  static uint64_t last_name;
  td_job_network network = {0};
  ASSERT_OK(td_job_network_parse("127.0.0.0/8", &network));
  ASSERT_OK(td_job_network_parse_ports("20000-29999", &network));
  td_job_interface own;
  ASSERT_OK(td_job_network_find(&network, &own));
  for (uint32_t i = 0; i < count; i++) {
    members[i] = (test_member){++last_name, members, own.address};
    int listener = -1;
    ASSERT_OK(td_job_network_listen(&network, &members[i].endpoint, &listener));
    pass_to(&members[i], (td_link_message){TD_JOB_LISTEN}, NULL, listener);
    td_job_opening opening = {.member = i, count, timeout_seconds};
    memcpy(opening.secret, secret, strlen(secret));
    tell_member(&members[i], (td_link_message){TD_JOB_OPEN, .bytes = sizeof opening}, &opening);
    AWAIT_MEMBER(members[i].is_open || members[i].loss);
    ASSERT_OK(members[i].loss);
  }
}

void join_members(test_member *members, uint32_t count) {
  td_job_address addresses[MOST_MEMBERS];
  for (uint32_t i = 0; i < count; i++) addresses[i] = members[i].address;
  for (uint32_t i = 0; i < count; i++)
    tell_member(&members[i], (td_link_message){TD_JOB_JOIN, .bytes = count * sizeof *addresses}, addresses);
  for (uint32_t i = 0; i < count; i++) AWAIT_MEMBER(members[i].has_joined || members[i].loss);
}

void close_members(test_member *members, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) tell_member(&members[i], (td_link_message){TD_JOB_CLOSE}, NULL);
  td_jobs_await_closed();
  for (uint32_t i = 0; i < count; i++) {
    td_status_free(atomic_exchange(&members[i].failure, NULL));
    td_status_free(atomic_exchange(&members[i].loss, NULL));
  }
}

void begin_launch(const test_member *member, uint64_t id, const uint32_t *members, size_t rank_count) {
  size_t bytes = sizeof(td_job_launch) + rank_count * sizeof *members;
  td_job_launch *wanted = malloc(bytes);
  wanted->id = id;
  memcpy(wanted->members, members, rank_count * sizeof *members);
  tell_member(member, (td_link_message){TD_JOB_BEGIN, .detail = id, .bytes = bytes}, wanted);
  free(wanted);
}

void end_launch(const test_member *member, uint64_t id, td_status outcome) {
  tell_member(member, td_link_with_outcome((td_link_message){TD_JOB_END, .detail = id}, outcome),
              td_status_message(outcome));
  td_status_free(outcome);
}

static bool is_stalled(td_job_exchange *exchange) {
  (void)exchange;
  return true;
}

static void on_done(td_job_exchange *exchange, td_status outcome) {
  ((test_exchange *)exchange)->outcome = outcome;
  ((test_exchange *)exchange)->is_done = true;
}

void start_exchange(test_exchange *started, const test_member *member, uint64_t launch, const td_exchange *exchange,
                    void *const *const *slices) {
  *started = (test_exchange){{member->name, launch, exchange, exchange->groups, slices, is_stalled, on_done}};
  ASSERT_OK(td_job_exchange_start(&started->base));
}

td_status await_exchange(test_exchange *started) {
  AWAIT_MEMBER(started->is_done);
  return started->outcome;
}
