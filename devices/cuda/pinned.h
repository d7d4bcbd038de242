// Shared memory that the worker maps and pins, so that the card's copies go straight to it and from it.
#pragma once

#include "devices/cuda/proxy.h"

bool cuda_pin(td_device *device, const td_shared_memory *memory);
void cuda_unpin(td_device *device, const td_shared_memory *memory);

// These need the mutex.
// The worker's name for it, or 0 unless it is pinned. Accepts NULL.
uint64_t cuda_pinned_name(const cuda_device *self, const td_shared_memory *memory);
void cuda_on_pinned(cuda_device *self, uint64_t name);
void cuda_drop_pinned(cuda_device *self);
