// NVIDIA's NCCL, loaded on first use, in the terms of an exchange.
#pragma once

#include "devices/cuda/worker/process.h"
#include "devices/exchange.h"

typedef struct ncclComm *td_communicator;

// Only one thread at a time may make these calls, and none waits for a peer. After `join`, `split` or `launch`, the
// communicator takes no call but `poll` and `abort` until it is no longer busy. After an error it must be aborted.
typedef struct td_nccl {
  td_status (*make_id)(td_clique_id *id);
  td_status (*join)(const td_clique_id *id, size_t rank_count, size_t rank, td_communicator *all);
  // `all` is busy until `*group` is set. A negative number leaves this rank out.
  td_status (*split)(td_communicator all, int number, size_t position, td_communicator *group);
  // Queues the pieces that pass between this rank and others.
  td_status (*launch)(td_communicator among, const td_exchange *exchange, size_t rank, void *const *slices,
                      cudaStream_t stream);
  td_status (*poll)(td_communicator communicator, bool *is_busy);
  // Makes their kernels end, and frees them. This does wait, for the whole card.
  void (*abort)(const td_communicator *communicators, size_t count);
} td_nccl;

// Whether it is one of NCCL's collectives, among the rank's group. The others are sends and receives, among all ranks.
static inline bool td_nccl_is_collective(const td_exchange *exchange) {
  return exchange->kind != TD__EXCHANGE__KIND__ALL_TO_ALL && exchange->kind != TD__EXCHANGE__KIND__PERMUTE;
}

// Before any thread has started. `network` is as in card.h.
void td_nccl_configure(const char *network, bool is_for_guest);
TD_MUST_USE td_status td_nccl_open(const td_nccl **calls);
