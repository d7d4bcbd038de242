// What passes between the server and one member of a job, which is a thread beside the member's device: in the server's
// process or in an executor. Only the server opens sockets.
//
// A LAUNCH is one run on devices of several members. Two members pair off the launches that they share in the order in
// which each begins them.
#pragma once

#include "devices/child/link.h"
#include "devices/fair/allotment.h"

enum { TD_MOST_JOB_ADDRESS_BYTES = 380, TD_MOST_SHARED_BYTES = 256 };

#define TD_JOB_LOSS_WORDS "the job has failed"

// The `subject` of each is the server's name for the member, and `detail` that for a launch. Neither is used twice.
typedef enum td_job_kind {
  // To the member.
  TD_JOB_LISTEN = 256,  // Makes it. Its listening socket comes with the message.
  TD_JOB_OPEN,          // A td_job_opening.
  TD_JOB_JOIN,          // A td_job_address for each member.
  TD_JOB_DIALED,        // A socket that is connecting comes with it, unless `number` has an errno.
  TD_JOB_BEGIN,         // A td_job_launch.
  TD_JOB_SHARE,         // This member's bytes for the launch, or none. Not again before TD_JOB_SHARED.
  TD_JOB_BROADCAST,     // A few kilobytes at most, for the launch's other members.
  TD_JOB_END,           // The outcome of the launch. Its exchanges then end soon.
  TD_JOB_CLOSE,         // All launches have ended. It is the last, and gets no answer.
  // From the member.
  TD_JOB_OPENED,  // Its td_job_address.
  TD_JOB_DIAL,    // It wants a connection to the member `number`.
  TD_JOB_JOINED,  // It has heard from all members.
  TD_JOB_SHARED,  // All members of the launch have shared. The bytes are those of the first that had any.
  TD_JOB_HEARD,   // What another member of the launch has broadcast.
  TD_JOB_FAILED,  // The outcome of a launch, from elsewhere. TD_JOB_END must still follow.
  TD_JOB_LOST,    // The outcome of the whole job, and so of all launches from now on.
} td_job_kind;

static inline bool td_is_about_job(td_link_message message) {
  return message.kind >= TD_JOB_LISTEN;
}

typedef struct td_job_opening {
  uint8_t secret[TD_JOB_SECRET_BYTES];
  uint32_t member, member_count, timeout_seconds;
} td_job_opening;

typedef struct td_job_address {
  uint32_t size;
  uint8_t bytes[TD_MOST_JOB_ADDRESS_BYTES];
} td_job_address;

typedef struct td_job_launch {
  uint64_t id;         // The client's.
  uint32_t members[];  // By rank.
} td_job_launch;

typedef struct td_job_server {
  // It is called on the member's thread.
  void (*tell)(void *context, td_link_message message, const void *body);
  void *context;
  td_allotment *allotment;  // That of the member's user.
} td_job_server;
