// The members of jobs that live in this process. Each is a thread, which moves the data of its launches and watches the
// other members. Any thread may call these.
#pragma once

#include "devices/exchange.h"
#include "devices/job/protocol.h"

// Reads the files that members need. Call it before entering a sandbox. If that fails, so does each member.
void td_jobs_prepare(void);
// Hands over a message from the server. It copies the body, and takes `file`, which is -1 if none came.
void td_job_hear(td_job_server server, td_link_message message, const void *body, int file);
// Waits for the threads of the members that have been closed.
void td_jobs_await_closed(void);

// A group's exchange, once all of its ranks on this host have come to it.
typedef struct td_job_exchange {
  uint64_t member, launch;  // Their names.
  const td_exchange *exchange;
  const td_exchange_group *group;
  void *const *const *slices;  // A list for each position that is on this host.
  // These are called on the member's thread. The first says whether each of the launch's ranks on this host has ended
  // or waits at an exchange. The second takes the outcome.
  bool (*is_stalled)(struct td_job_exchange *self);
  void (*done)(struct td_job_exchange *self, td_status outcome);
  // The member's own.
  struct td_launch *own_launch;
  struct td_rounds *rounds;
  struct td_job_exchange *prev, *next;
} td_job_exchange;

// If this fails, neither of the two is called. To stop it, end the launch.
TD_MUST_USE td_status td_job_exchange_start(td_job_exchange *exchange);
