// A member's time in its job: joining the others, the pulse that shows each that the rest are alive, and leaving.
#pragma once

#include "devices/job/member.h"

// Set `member`, and zero the rest.
typedef struct td_presence {
  td_member *member;
  enum { TD_ALONE, TD_JOINING, TD_JOINED, TD_LEAVING } state;
  bool is_loss_told;
  uint32_t heard_count;
  int64_t next_pulse, leaving_deadline;
} td_presence;

// Takes an address for each member.
TD_MUST_USE td_status td_presence_join(td_presence *presence, const td_job_address *addresses);
void td_presence_leave(td_presence *presence);
// Whether it has left, and the others know.
bool td_presence_is_over(const td_presence *presence);
void td_presence_free(td_presence *presence);

// Hands on what has arrived, and acts on a loss. False if there was nothing. It sets `*has_pulsed` a few times a
// second.
bool td_presence_advance(td_presence *presence, bool *has_pulsed);
// Until there may be more of that, or `file` can be read.
void td_presence_wait(td_presence *presence, int file);
