// Outcomes of requests, and the thread that follows them.
#pragma once

#include "client/pjrt/client.h"
#include "client/pjrt/usage.h"

typedef struct pjrt_listener {
  void (*call)(struct pjrt_listener *listener, td_status lent);
  struct pjrt_listener *next;
} pjrt_listener;

struct pjrt_event {
  struct pjrt_outcome *outcome;
};

// How a request ended, or will.
typedef struct pjrt_outcome {
  atomic_size_t references;
  pjrt_client *client;
  td_future *future;  // NULL if the plugin itself finishes it.
  // JAX listens to the end of every run, and to the rest only when it waits. So only the rest is urgent.
  pjrt_event urgent, leisurely;
  uint64_t weight;      // In `ahead`, until it is ready.
  pjrt_ledger *ledger;  // Of a run or a read.
  struct {
    bool calls_back, has_effects;
    uint8_t ending;
    pthread_t thread;  // That dispatched it.
  } run;
  td_handle read_handle;
  // These are under the client's lock.
  bool is_ready, is_awaited;
  td_status status;
  pjrt_listener *listeners;
  uint64_t number;  // In the ledger.
  struct pjrt_outcome *prev, *next;
  size_t charge_count;
  pjrt_charge charges[];  // One for each device that it makes arrays on.
} pjrt_outcome;

// Until then, this thread reads the answers that it listens for. Waking the follower and being woken by it would cost
// more than a small run.
extern _Thread_local double pjrt_reads_until;

// NULL without memory.
pjrt_outcome *pjrt_run_outcome_new(pjrt_client *client, size_t device_count);
static inline pjrt_outcome *pjrt_outcome_new(pjrt_client *client) {
  return pjrt_run_outcome_new(client, 1);
}
// Makes it end with its `future`, which the caller has set.
void pjrt_outcome_follow(pjrt_outcome *outcome);
// Takes `status`.
void pjrt_outcome_finish(pjrt_outcome *outcome, td_status status);
bool pjrt_outcome_is_ready(pjrt_outcome *outcome);
// Calls the listener at once if it is ready, and otherwise on the thread that finishes it.
void pjrt_outcome_listen(pjrt_outcome *outcome, pjrt_listener *listener, bool is_urgent);
// Waits for it, and gives a copy of its status.
TD_MUST_USE td_status pjrt_outcome_await(pjrt_outcome *outcome);
pjrt_outcome *pjrt_outcome_retain(pjrt_outcome *outcome);
// Accepts NULL.
void pjrt_outcome_release(pjrt_outcome *outcome);
// Finishes those whose answers have been read.
void pjrt_finish_answered(pjrt_client *client);
// The body of the thread that finishes the outcomes that no other does. It ends once the client is closing.
void *pjrt_follow_outcomes(void *context);
// Waits until `holds`, which is called under the client's lock, or the deadline has passed. Returns whether it holds.
bool pjrt_await_until(pjrt_client *client, bool (*holds)(const pjrt_client *client, const void *context),
                      const void *context, double deadline);
// Waits while too much work is queued on the server. Ctrl-C ends the wait without an error, which would take the place
// of KeyboardInterrupt: the run goes ahead, and Python raises once the call has returned.
void pjrt_await_room(pjrt_client *client);
