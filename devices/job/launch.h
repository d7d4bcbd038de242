// A member's side of one launch: it pairs the data that arrives with what is expected, spreads a failure to the other
// members, and finds out when they all wait for each other.
#pragma once

#include "devices/job/member.h"

typedef struct td_launch td_launch;

// `bytes` is the size of `wanted`.
void td_launch_begin(td_member *member, uint64_t name, const td_job_launch *wanted, size_t bytes);
// NULL once it has ended.
td_launch *td_launch_find(const td_member *member, uint64_t name);
void td_launch_share(td_launch *launch, td_bytes bytes);
void td_launch_broadcast(td_launch *launch, td_bytes bytes);
// Takes `outcome`.
void td_launch_end(td_launch *launch, td_status outcome);

// Takes a note that is about a launch.
void td_launches_hear(td_member *member, td_arrival *arrival);
// Fails those that a member which has left has not ended.
void td_launches_miss(td_member *member, uint32_t other);
// Fails all with the member's loss, and drops every arrival.
void td_launches_lose(td_member *member);
// After that, and once no exchange holds one.
void td_launches_free(td_member *member);
// Loses the job if a launch that has failed cannot get its buffers back.
void td_launches_check(td_member *member, int64_t now);

// ---- For exchanges ----

// It lasts while it is held.
void td_launch_hold(td_launch *launch);
void td_launch_release(td_launch *launch);
uint32_t td_launch_member_of(const td_launch *launch, uint32_t rank);
// The launch's own, or NULL.
td_status td_launch_failure(const td_launch *launch);
// Takes `cause`.
void td_launch_fail(td_launch *launch, td_status cause);
// How many times this has been called with the same number.
uint64_t td_launch_count_occurrence(td_launch *launch, uint64_t exchange);

// `*pending` is one higher for as long as the bytes are in use. They have moved unless the launch has then failed.
typedef struct td_piece {
  uint32_t member;
  td_label label;
  void *data;
  size_t bytes, *pending;
} td_piece;
void td_launch_send(td_launch *launch, td_piece piece);
void td_launch_expect(td_launch *launch, td_piece piece);
// Says that none of the launch's ranks here can go on until more data moves. Call it now and then while that is so.
void td_launch_stall(td_launch *launch);
