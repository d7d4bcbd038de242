// This GPU's communicators for one list of GPUs: that of all, and one for each way of grouping them that a program has
// needed. The server names a clique, and says when it ends. A thread watches them for errors.
#pragma once

#include "devices/cuda/worker/process.h"
#include "devices/plan.h"

typedef struct td_gpu_clique td_gpu_clique;

// Loads NCCL, unless that is done. A part does this before it offers anything.
TD_MUST_USE td_status td_gpu_cliques_open(void);

// The first is for the thread that reads the socket. It makes the clique if it is new.
td_gpu_clique *td_gpu_clique_retain(uint64_t name, const td_clique_id *id);
void td_gpu_clique_release(td_gpu_clique *clique);

// These two need this GPU's turn. They wait for peers until the clique is aborted, and break it if they fail.
// The first makes the communicators that the plan needs, unless they are there.
TD_MUST_USE td_status td_gpu_clique_prepare(td_gpu_clique *clique, const td_plan *plan, size_t rank);
// Queues the pieces that pass between this rank and others. With `may_connect`, it counts the memory that NCCL takes.
TD_MUST_USE td_status td_gpu_clique_launch(td_gpu_clique *clique, const td_exchange *exchange, size_t rank,
                                           void *const *slices, cudaStream_t stream, bool may_connect);

// Has the server abort it on all its GPUs. Takes `cause`.
void td_gpu_clique_break(td_gpu_clique *clique, td_status cause);
// Why it is broken, or NULL. What its kernels have written since is garbage.
TD_MUST_USE td_status td_gpu_clique_check(td_gpu_clique *clique);

void td_gpu_make_clique_id(const td_link_message *message, void *body);
void td_gpu_abort_clique(const td_link_message *message, void *body);
// The server has gone.
void td_gpu_cliques_stop(void);
