// Letters between the processes of simulated GPUs. They go by TCP, as NCCL's bootstrap does, so that the stand-in needs
// of the sandbox and of the network what the real library needs.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

// A process: the IPv4 address that it listens on, above the port. Never 0.
typedef uint64_t sim_peer;

static inline bool sim_is_same_host(sim_peer one, sim_peer other) {
  return one >> 16 == other >> 16;
}

// What two ranks must agree on.
typedef struct sim_signature {
  uint32_t function, type, op;
  uint64_t count;
} sim_signature;

typedef struct sim_letter {
  struct sim_letter *prev, *next;
  sim_peer sender;
  uint64_t communicator;
  int32_t kind, rank;  // The rank is the sender's. A negative kind is the network's own.
  sim_signature signature;
  uint64_t bytes;
  char body[];
} sim_letter;

typedef struct sim_network_calls {
  void (*on_letter)(sim_letter *letter);  // Takes it.
  void (*on_death)(sim_peer peer);
} sim_network_calls;

// Guards all of the stand-in. The calls above are made under it, and those below need it.
extern pthread_mutex_t sim_nccl_lock;
// Signalled when letters have come, or a peer has died.
extern pthread_cond_t sim_nccl_news;
extern sim_peer sim_own_address;

// Starts to listen, unless that is done. Returns what has failed, or NULL.
const char *sim_network_open(const sim_network_calls *given);
// `body` may be NULL, for poison. Returns at once.
void sim_post(sim_peer to, sim_letter head, const void *body);
// What has been posted for one process since the last call arrives together.
void sim_flush(void);
