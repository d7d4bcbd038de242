// Freed blocks that are kept out of the pool, so that a step which runs again gets the addresses that its graphs have.
// The pool promises no such thing.
#pragma once

#include "devices/cuda/worker/process.h"

// Any thread may call these. Spare blocks go back to the pool in the order of `stream`.

// The spare block of this size with the lowest address, so that the order of freeing does not matter. If there is none,
// returns NULL, and the caller is to take a block from the pool and to count it.
void *td_gpu_take_spare(size_t bytes, cudaStream_t stream);
// For each block that comes from the pool, and for each that goes back without having been a spare.
void td_gpu_count_block(int64_t bytes);
// All use of the block must have been seen to end.
void td_gpu_keep_spare(void *address, size_t bytes, cudaStream_t stream);
void td_gpu_drop_spares(cudaStream_t stream);
