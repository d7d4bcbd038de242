// What this end knows of the queues to the devices. It needs the session's lock, unless it says otherwise.
#pragma once

#include "client/session/session.h"
#include "core/wire/frame.h"
#include "proto/service.pb-c.h"

typedef struct td_infeed_state {
  uint32_t device;
  int64_t channel;
  uint64_t cost;  // Put, and not yet given back.
  uint64_t entries_put;
  td_arena arena;  // Holds `wanted`.
  const Td__InfeedWanted *wanted;
  char name[TD_MAX_PUBLISHED_NAME_BYTES + 66];  // With its user, if it is a published queue. Otherwise empty.
  bool may_hold_entries;                        // It has been used with no run named.
  bool was_emptied;                             // By a restart, of which the caller is yet to be told.
  struct td_infeed_state *next;
} td_infeed_state;

// NULL if the queue is new and there is no memory.
td_infeed_state *td_infeed_state_of(td_session *session, uint32_t device, int64_t channel);
// Takes the arena that holds the event.
TD_MUST_USE td_status td_handle_feed_event(td_session *session, const Td__Response *event, td_arena *arena);
// For a new connection.
void td_infeeds_restart(td_session *session);
// These two take the lock. A queue that has a name is attached again after a restart.
TD_MUST_USE td_status td_infeeds_name(td_session *session, td_feed_queue queue, const char *name);
void td_infeeds_forget_name(td_session *session, const char *name);
void td_infeeds_free(td_session *session);
