// One member of a job, and what it knows of the others. Only the member's thread uses this.
#pragma once

#include "devices/job/transport.h"

// What members send each other.
typedef enum td_envelope_kind {
  TD_NOTE_PULSE,
  TD_NOTE_GOODBYE,   // The sender has ended all its launches, and leaves.
  TD_NOTE_FAREWELL,  // The answer to that.
  // The rest are about a launch.
  TD_NOTE_DATA,
  TD_NOTE_SHARE,
  TD_NOTE_BROADCAST,
  TD_NOTE_STALLED,  // The sender can do nothing until more data moves. With its balance.
  TD_NOTE_ENDED,    // It has succeeded there. With the last balance.
  TD_NOTE_FAILED,   // With the words of the cause.
} td_envelope_kind;

typedef struct td_job_peer {
  bool was_heard, has_left;
  int64_t silent_since;
  uint64_t launch_count;
  size_t unawaited_bytes;       // Sent since the last message that was awaited.
  struct td_channel *channels;  // One for each launch that either of the two has begun, and this member has not ended.
} td_job_peer;

typedef struct td_member {
  uint64_t name;
  td_job_server server;
  uint32_t number, count, timeout_seconds;
  td_transport *transport;  // NULL before it is open, and once the job is lost.
  td_job_peer *peers;       // By number.
  td_status loss;           // Once it is set, the transport is soon closed.
  struct td_launch *launches;
} td_member;

void td_member_tell(const td_member *member, td_link_message message, const void *body);
void td_member_tell_outcome(const td_member *member, td_link_message message, td_status outcome);
// Takes `cause`. The first one stays.
void td_member_lose(td_member *member, td_status cause);
// Sends a copy of the bytes, which are few.
void td_member_post(td_member *member, uint32_t to, td_envelope envelope, td_bytes bytes);
