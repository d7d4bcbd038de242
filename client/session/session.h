// The state of a session, which the threads that use it share.
#pragma once

#include <pthread.h>

#include "client/session/tls.h"
#include "core/wire/listener_check.h"
#include "core/wire/mailbox.h"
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

typedef struct td_polling {
  unsigned sleeps_left;  // So many waits are not to poll.
  unsigned next_sleeps;  // Twice as many as the next sign of a shared core will make that.
  int64_t quickest_yield_ns;
} td_polling;

struct td_device_list {
  size_t count;
  const td_device_description *items;
  struct td_device_list *shorter;  // The one before, which callers may still have.
};

// All that it takes to connect, and to do so again.
typedef struct td_contact {
  td_address_text address;
  td_socket_kind socket_kind;
  td_token token;
  char name[256];
  double timeout_seconds;
  uint32_t cpu_devices;
} td_contact;

// How to make handles again after a restart.
typedef struct td_origins {
  pthread_mutex_t lock;  // Taken before the session's.
  struct td_origin *held;
  size_t value_count;  // Among those.
} td_origins;

// A session has one connection at a time, and another after each restart of the server. The socket and its TLS are
// replaced only while no thread sends or reads.
struct td_session {
  int socket;
  td_session_tls *tls;  // May be NULL. What it points to is under the lock.
  td_private_server *server;
  _Atomic(struct td_device_list *) devices;
  _Atomic uint64_t last_id;  // Of requests and handles.
  _Atomic uint64_t data_sent, data_received;
  _Atomic bool shares_queues;  // It has published or attached one.
  bool defaults_to_tf32;       // For all its programs. Set before any is compiled.

  bool can_reconnect;
  _Atomic uint64_t restarts;          // Numbers its connections, from 0.
  _Atomic uint64_t last_lost_handle;  // `last_id` at the last restart.
  _Atomic double next_check_time;     // Until then, new work takes the connection to be open.
  pthread_mutex_t reconnecting;       // Held by the thread that reconnects, and taken before any other lock.
  uint64_t server_id;                 // Under that lock.
  td_origins origins;

  pthread_mutex_t lock;  // Over all that follows. Never held while waiting on the socket.
  pthread_cond_t changed;
  td_contact contact;
  td_status lost;
  double loss_time;
  bool has_ended;  // It is lost for good.
  size_t senders;  // Threads that are in the middle of a request.
  td_future *pending;
  td_future *announced;  // Those that are ready and have a tag.
  struct td_infeed_state *infeeds;
  td_inbox inbox;
  td_ring ring;
  td_mailbox mailbox;
  bool has_reader;                    // A thread waits on the socket, and only that one may read.
  td_polling polling;                 // That thread's.
  uint64_t turns_taken, turns_ended;  // Writers go one frame at a time, first come first served.
  pthread_cond_t turn_ended;
  td_releases releases;
};
