// A run as a part of a gang. It offers the server the exchanges that it is sure to come to, and launches each when it
// has been given the turn. devices/remote/turns.h says why. All exchanges of this process go through one stream of
// their own, beside the runs' streams and outside their graphs.
#pragma once

#include "devices/cuda/worker/launch.h"

typedef struct td_gpu_part td_gpu_part;

// What the run's thread does now and then while it waits for a turn. It returns false if nothing more can come up.
typedef struct td_gpu_chore {
  bool (*run)(void *context);
  void *context;
} td_gpu_chore;

// These four are for the thread that reads the socket.
td_gpu_part *td_gpu_part_create(const td_gang *gang, uint32_t rank, uint64_t run_name);
void td_gpu_give_turn(const td_link_message *message, void *body);
void td_gpu_refuse_turns(const td_link_message *message, void *body);
// The run has been cancelled. If it is a part and does not end soon, its clique is aborted.
void td_gpu_part_hurry(uint64_t run_name);
// The server has gone.
void td_gpu_parts_stop(void);

// Before the first step. It waits for all parts, and makes the communicators that are missing.
TD_MUST_USE td_status td_gpu_part_open(td_gpu_part *part, const td_gpu_launcher *launcher, td_gpu_chore chore);
// Begins the exchange of the step before the cursor, after all that is in the run's stream.
TD_MUST_USE td_status td_gpu_part_exchange(td_gpu_part *part);
// The run's stream waits for all of them but the last `open_count`.
void td_gpu_part_await(td_gpu_part *part, size_t open_count);
// Whether others may count on it for an exchange. A cancelled run goes on while they do, which spares the clique.
bool td_gpu_part_is_bound(const td_gpu_part *part);
// Whether the run has exchanges, and ranks on other hosts. If so it ends with the second call, once the card has passed
// all its work. That waits until the same holds on all hosts.
bool td_gpu_part_spans_hosts(const td_gpu_part *part);
TD_MUST_USE td_status td_gpu_part_confirm(td_gpu_part *part);
// The run queues no more. Borrows `failure`.
void td_gpu_part_leave(td_gpu_part *part, td_status failure);
// The card has passed the run's end. Takes its outcome, and returns the true one.
TD_MUST_USE td_status td_gpu_part_close(td_gpu_part *part, td_status outcome);
