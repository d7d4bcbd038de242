// A clique is a list of GPUs' executors that have NCCL's communicators between them. Those take seconds to make, so
// they are kept for the next gang on the same list. The server decides when one begins and ends, so that all its
// executors agree on that.
#pragma once

#include "core/base/limits.h"
#include "devices/remote/proxy.h"

typedef struct remote_member {
  remote_life *life;
  uint64_t stream;  // The name of the stream that its part is on.
} remote_member;

// A gang, and its members on this host in the order of their ranks.
typedef struct remote_lineup {
  const td_gang *gang;
  size_t count;
  remote_member members[TD_MAX_GPUS];
} remote_lineup;

typedef struct remote_clique {
  uint64_t name;
  td_clique_id id;
  bool has_id;
  td_status failure;  // Once it has been aborted.

  remote_lineup lineup;  // Of its first gang.
  uint64_t bytes[TD_MAX_GPUS];
  size_t users;
  bool is_worn;  // It takes no new gang.
  bool is_full;  // A job's stays until the host of rank 0 replaces it.
  struct remote_clique *prev, *next;
} remote_clique;

// Whether there is one for the list that is not full.
bool remote_has_roomy_clique(const remote_lineup *lineup);
// These two give a clique for `remote_clique_release`, and the first may give NULL. The second takes the place of any
// for the same list. Without an id it asks the first member for one.
remote_clique *remote_clique_find(const remote_lineup *lineup);
TD_MUST_USE td_status remote_clique_create(const remote_lineup *lineup, const td_clique_id *id, remote_clique **clique);
// Accepts NULL.
void remote_clique_release(remote_clique *clique);

// These three borrow `cause`. Between hosts, all cliques of a job go together.
void remote_clique_abort(remote_clique *clique, td_status cause);
void remote_abort_cliques_of(const remote_life *life, td_status cause);
void remote_abort_job_of(uint64_t stream, td_status cause);

// Whether one of the executors is in a job's clique, on behalf of another stream.
bool remote_has_other_job(const remote_lineup *lineup);
// Whether an executor serves both, on different streams.
bool remote_lineups_compete(const remote_lineup *one, const remote_lineup *other);

// ID_MADE, CLIQUE_SIZE, BROKEN and NEEDS_SOCKET.
TD_MUST_USE td_status remote_on_clique_news(remote_device *self, td_link_message message, const char *body);
