// The state of a session, which the threads that use it share.
#pragma once

#include <pthread.h>

#include "client/session/tls.h"
#include "core/wire/ring.h"

typedef struct td_inbox {
  uint8_t *bytes;
  size_t start, end, capacity;
  uint64_t payload_id;  // Whose payload is being read.
  size_t payload_left;
} td_inbox;

// An outfeed entry that has been asked for, until the server has been told what became of it.
typedef struct td_loan {
  uint32_t device;
  int64_t channel;
  uint64_t request;
  uint64_t *receipt;  // The caller's, if it confirms the entry itself.
  td_literal *entry;  // From its arrival until the caller has it.
  bool is_lent, is_declined;
  struct td_loan *next;
} td_loan;

typedef struct td_releases {
  td_handle *items;
  size_t count, capacity;
  td_loan *loans;  // Whose Receipt is yet to be sent.
  pthread_t sender;
  pthread_cond_t wake;
  bool sender_started, sender_asleep;
} td_releases;

struct td_session {
  int socket;
  td_session_tls *tls;  // May be NULL. What it points to is under the lock.
  td_private_server *server;
  struct td_device_list *devices;
  _Atomic uint64_t last_id;  // Of requests and handles.
  _Atomic uint64_t data_sent, data_received;
  _Atomic bool shares_queues;  // It has published or attached one.
  bool defaults_to_tf32;       // For all its programs. Set before any is compiled.

  pthread_mutex_t lock;  // Over all that follows. Never held while waiting on the socket.
  pthread_cond_t changed;
  td_status lost;
  td_future *pending;
  td_future *announced;  // Those that are ready and have a tag.
  struct td_infeed_state *infeeds;
  td_inbox inbox;
  td_ring ring;
  bool has_reader;                    // A thread waits on the socket, and only that one may read.
  bool answers_slowly;                // The last wait was too long for polling to pay.
  uint64_t turns_taken, turns_ended;  // Writers go one frame at a time, first come first served.
  pthread_cond_t turn_ended;
  td_releases releases;
};
