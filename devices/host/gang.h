// How the parts of a gang meet on one host device. A part that waits at an exchange holds no thread. The last of a
// group to arrive leads the meeting: it makes the exchange for all, straight between their buffers, and wakes the rest.
// If the group has ranks on other hosts, it hands that to the job's member instead, and waits too.
#pragma once

#include <pthread.h>

#include "devices/device.h"
#include "devices/exchange.h"
#include "devices/host/threads.h"
#include "devices/job/job.h"

typedef struct td_host_gang td_host_gang;

// All those of one device.
typedef struct td_host_gangs {
  td_threads *threads;
  pthread_mutex_t mutex;  // Over where all parts stand.
  td_host_gang *forming;  // The newest, until all its parts have been submitted.
} td_host_gangs;

typedef enum td_part_state {
  TD_PART_WORKS,  // Or is at a feed, or has not begun.
  TD_PART_WAITS,
  TD_PART_MEETS,  // Its buffers are in the leader's hands, or in those of the job's member.
} td_part_state;

// The present run of a stream, as its gang sees it. Set the first two, and zero the rest.
typedef struct td_host_part {
  td_host_gangs *gangs;
  td_task *task;

  const td_run *run;  // NULL unless it is in a gang.
  td_part_state state;
  const td_exchange *exchange;
  void *const *slices;
  bool leads;
  td_tile_progress *progress;
  // Of one that has been the last to come to an exchange with other hosts.
  td_job_exchange abroad;
  td_status failure;
} td_host_part;

// These two are for the thread that submits runs. The first comes before the run is in its stream.
void td_host_gangs_enrol(td_host_gangs *gangs, td_run *run);
void td_host_gangs_destroy(td_host_gangs *gangs);
// For any thread, once `run->is_cancelled` is set. The run may have ended.
void td_host_part_cancel(td_host_part *part, const td_run *run);

// These are for the part's task.

// The part has reached an exchange. If it `waits`, its task must end its turn with false and touch nothing more: it is
// submitted again once the exchange is made or the run is cancelled. Otherwise it leads, or the ranks do not match.
TD_MUST_USE td_status td_host_part_arrive(td_host_part *part, const td_run *run, const td_exchange *exchange,
                                          void *const *slices, bool *waits);
// For one that leads. It still does afterwards if the turn has ended first, or the run is cancelled. One whose exchange
// with other hosts has failed is woken as a leader, and gets the cause here.
TD_MUST_USE td_status td_host_part_lead(td_host_part *part, td_thread *thread);
// For every run that was enrolled, at its end. Takes its outcome, and gives that or why the others cannot go on.
TD_MUST_USE td_status td_host_part_leave(td_host_part *part, const td_run *run, td_status outcome);
