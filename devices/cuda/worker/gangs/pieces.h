// What a rank does for an exchange without any other.
#pragma once

#include "devices/cuda/worker/process.h"
#include "devices/plan.h"

// Queues the copy of its own piece, or the zeros, wherever NCCL leaves that out.
TD_MUST_USE td_status td_gpu_exchange_with_self(const td_exchange *exchange, size_t rank, void *const *slices,
                                                cudaStream_t stream);
// An estimate.
int64_t td_gpu_exchange_step_ns(const td_plan_step *step);
