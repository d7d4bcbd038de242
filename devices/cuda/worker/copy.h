// Copies within the card.
#pragma once

#include "devices/cuda/worker/process.h"

void td_gpu_load_copy_kernel(void);
TD_MUST_USE td_status td_gpu_copy(void *to, const void *from, size_t bytes, cudaStream_t stream);
