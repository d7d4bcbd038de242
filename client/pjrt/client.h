// A PJRT client is one session with a server.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "client/pjrt/abi.h"
#include "core/base/arena.h"

typedef enum pjrt_kind { PJRT_DEVICE_MEMORY, PJRT_PINNED_HOST, PJRT_UNPINNED_HOST, PJRT_MEMORY_KINDS } pjrt_kind;

// Requests of one kind, numbered from 1.
typedef struct pjrt_ledger {
  uint64_t newest;
  struct pjrt_outcome *unfinished;  // Oldest first.
} pjrt_ledger;

struct pjrt_client {
  atomic_size_t references;  // JAX's, and one for each buffer, executable, outcome and host thread.
  td_session *session;
  unsigned forks;  // When it was made.
  td_arena arena;
  int process;            // Its index in a distributed job.
  td_status job_refusal;  // Why its runs cannot exchange data with those of the other processes.
  // `all_devices` has those of the job's other processes too, by id.
  size_t device_count, all_device_count;
  pjrt_device **devices, **all_devices;
  pjrt_memory **memories;  // Those of each device in turn.
  pthread_t follower;
  struct pjrt_outcome *success;
  // Runs that have not ended are weighed by the uploads before them, which the server must hold meanwhile.
  uint64_t most_ahead;
  _Atomic uint64_t uploaded_since_run;
  _Atomic uint64_t operands_handed;  // To callbacks.
  _Atomic uint64_t activity;         // Counts those, and the outcomes followed.
  atomic_size_t callbacks_running;
  atomic_size_t hosted;  // Runs whose callbacks are being served, or are yet to be.

  pthread_mutex_t hosted_order;  // Held while a run that calls back is dispatched.
  pthread_mutex_t lock;
  pthread_cond_t wake_follower, finished;
  size_t followed, awaited;
  uint64_t ahead, excused;  // What was ahead at a Ctrl-C holds up no later dispatch.
  pjrt_ledger runs, reads;
  bool is_follower_idle, is_closing;
  struct pjrt_attachment *attachments;
};

// NULL once it is destroyed.
extern _Atomic(pjrt_client *) pjrt_newest_client;

// Not yet connected. NULL without memory.
pjrt_client *pjrt_client_new(void);
pjrt_client *pjrt_client_retain(pjrt_client *client);
void pjrt_client_release(pjrt_client *client);
// In a forked child the connection is the parent's, and the threads are gone. Nothing may then be sent or freed.
bool pjrt_is_inherited(const pjrt_client *client);
TD_MUST_USE td_status pjrt_check_process(const pjrt_client *client);

// Keeps the caller's own data with one of the client's objects, until the client is freed. The newest hides any other
// with its key.
void pjrt_client_attach(pjrt_client *client, const void *object, const void *key, void *data,
                        void (*destroy)(void *data));
// NULL if there is none.
void *pjrt_client_attached(pjrt_client *client, const void *object, const void *key);
