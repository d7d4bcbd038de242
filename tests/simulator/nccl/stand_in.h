// What the parts of the stand-in for NCCL share. All of it needs sim_nccl_lock.
//
// Breaking a documented rule ends all work in the process, with the rule in the log. Where NCCL only may hang or give
// garbage, so does that.
#pragma once

#include "tests/simulator/runtime/runtime.h"

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include "core/base/types.h"
#include "tests/simulator/nccl/network.h"

typedef enum sim_letter_kind {
  SIM_JOIN,     // To the process that made the id.
  SIM_MEMBERS,  // Its answer.
  SIM_SPLIT,
  SIM_ABORTED,
  // The rest are from one kernel to another.
  SIM_SHARE,  // Of a collective.
  SIM_SENT,
  SIM_RECEIVING,
} sim_letter_kind;

typedef enum sim_function { SIM_ALL_REDUCE, SIM_REDUCE_SCATTER, SIM_ALL_GATHER, SIM_SEND, SIM_RECEIVE } sim_function;

typedef struct sim_member {
  sim_peer peer;
  int32_t device;
  int32_t size, color, key;  // As it has passed them.
  bool is_gone;              // It has died, or aborted.
  bool is_connected;         // For sends and receives, which takes memory.
} sim_member;

typedef struct sim_call {
  ncclComm_t comm;
  sim_signature signature;
  const char *from;
  char *to;
  int peer;
} sim_call;

// The calls of one group.
typedef struct sim_group {
  cudaStream_t stream;
  size_t count;
  sim_call *calls;
} sim_group;

// It is never freed, so that a use after its end is found.
struct ncclComm {
  uint64_t key;
  int rank, size, device;
  sim_member *members;  // NULL until all have joined.
  bool is_blocking, is_aborted;
  ncclResult_t state;
  int64_t memory_bytes;
  uint64_t split_count;
  // What is in progress: a launch, or a split whose outcome goes to `child`.
  sim_group *launch;
  ncclComm_t *child;
  bool child_is_blocking;
  int polls_left;
  struct ncclComm *next;
};

// The body of a function of the API. It checks that no other thread is in a call, or in a group.
#define SIM_NCCL_CALL(result)                            \
  do {                                                   \
    ncclResult_t refusal = sim_nccl_enter(__func__);     \
    return sim_nccl_leave(refusal ? refusal : (result)); \
  } while (0)
ncclResult_t sim_nccl_enter(const char *function);
ncclResult_t sim_nccl_leave(ncclResult_t result);
ncclResult_t sim_nccl_breach(const char *rule);
#define SIM_NCCL_REQUIRE(condition, rule)           \
  do {                                              \
    if (!(condition)) return sim_nccl_breach(rule); \
  } while (0)

// ---- communicator.c ----

extern _Thread_local int sim_group_depth;
extern ncclComm_t sim_communicators;
// Letters that nothing has taken yet, oldest first.
extern sim_letter *sim_inbox;

ncclComm_t sim_find_communicator(uint64_t key);
// Removes the oldest such letter from the inbox. NULL if there is none.
sim_letter *sim_take_letter(uint64_t communicator, sim_letter_kind kind, int rank);
ncclResult_t sim_check_ready(ncclComm_t comm);
// False if the device has no room.
bool sim_connect(ncclComm_t comm, int peer);
// What a call that has left work in progress returns. A blocking communicator first finishes it.
ncclResult_t sim_proceed(ncclComm_t comm);
// Waits for the kernels of what has been aborted.
void sim_finish_aborts(void);

// ---- kernel.c ----

td_type sim_element_type(ncclDataType_t type);
size_t sim_bytes_read(const sim_call *call);
size_t sim_bytes_written(const sim_call *call);
// Takes the launch.
ncclResult_t sim_queue_kernel(sim_group *launch);
// Runs all that are queued. Lets go of the lock meanwhile.
void sim_finish_kernels(void);
// Starts the thread that runs a kernel when a peer waits for it.
void sim_start_driver(void);
