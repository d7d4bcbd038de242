// The answers that a session waits for.
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "client/session/session.h"
#include "core/base/literal.h"
#include "proto/service.pb-c.h"

// What a call does with its Response. Both functions may be NULL, and run under the guard of the future's arena.
typedef struct td_answer_type {
  Td__Response__BodyCase body;
  td_status (*place_data)(td_future *future);  // Fills `pieces`.
  td_status (*deliver)(td_future *future);     // Writes `*result`, once the data has come.
} td_answer_type;

struct td_future {
  td_session *session;
  uint64_t id;
  const td_answer_type *type;
  void *result;
  td_literal target;  // The caller's memory, for td_download_into. Its shape and list are in the arena.
  uint64_t connection;
  // The rest is under the session's lock.
  td_arena arena;
  Td__Response *response;
  td_pieces pieces;
  td_literal placed;    // What `pieces` lie in, if that is a literal. Its arrays come as a device holds them.
  td_literal *literal;  // Being received.
  void *partial;        // Any other result that is being received, in the arena.
  td_loan *loan;        // Of a TransferFromOutfeed, until the caller has seen that it is ready.
  bool ready;
  td_status status;
  void *tag;  // From td_future_watch, until td_next_ready has given it.
  td_future *prev, *next;
  UT_hash_handle hh;
};

// Makes a pending one. `type` is NULL if the Response has no body, and `target` may be NULL.
TD_MUST_USE td_status td_future_new(td_session *session, uint64_t id, const td_answer_type *type, void *result,
                                    const td_literal *target, td_future **future);

// ---- These need the lock ----

// NULL if none with this id is pending.
td_future *td_future_find(td_session *session, uint64_t id);
// Takes `status`.
void td_future_finish(td_future *future, td_status status);
// Takes `cause`, and fails every pending call with it.
void td_session_lose(td_session *session, td_status cause);
// The same, and the session never reconnects.
void td_session_end(td_session *session, td_status cause);
