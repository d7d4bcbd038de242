// Members of jobs in the test's own process, on loopback, with a stand-in for their servers.
#pragma once

#include <stdatomic.h>
#include <time.h>

#include "devices/job/job.h"
#include "devices/job/network.h"

enum { MOST_MEMBERS = 4 };

typedef struct test_member {
  uint64_t name;
  struct test_member *job;  // Its first member.
  td_endpoint endpoint;
  td_job_address address;
  // The last of each that it has told.
  atomic_bool is_open, has_joined, has_shared;
  char shared[TD_MOST_SHARED_BYTES + 1];
  _Atomic(td_status) failure, loss;
} test_member;

extern td_allotment allotment;  // Of all of them.

// Each waits until all `count` members have done so.
void open_members(test_member *members, uint32_t count, const char *secret, uint32_t timeout_seconds);
void join_members(test_member *members, uint32_t count);
void close_members(test_member *members, uint32_t count);

void tell_member(const test_member *member, td_link_message message, const void *body);
// The launch's name is its id.
void begin_launch(const test_member *member, uint64_t id, const uint32_t *members, size_t rank_count);
// Takes `outcome`.
void end_launch(const test_member *member, uint64_t id, td_status outcome);

typedef struct test_exchange {
  td_job_exchange base;
  atomic_bool is_done;
  td_status outcome;
} test_exchange;
void start_exchange(test_exchange *started, const test_member *member, uint64_t launch, const td_exchange *exchange,
                    void *const *const *slices);
td_status await_exchange(test_exchange *started);

// Waits for the condition, for as long as the test may take.
#define AWAIT_MEMBER(condition) \
  while (!(condition)) nanosleep(&(struct timespec){0, 100000}, NULL)
