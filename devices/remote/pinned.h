// Shared memory that the executor maps and pins, so that its copies go straight to it and from it.
#pragma once

#include "devices/remote/proxy.h"

// The device's calls.
bool remote_pin(td_device *device, const td_shared_memory *memory);
void remote_unpin(td_device *device, const td_shared_memory *memory);

// The executor's name for it, or 0 unless it is pinned. Accepts NULL.
uint64_t remote_pinned_name(const remote_device *self, const td_shared_memory *memory);
void remote_on_pinned(remote_device *self, uint64_t name);
// The executor is gone.
void remote_drop_pinned(remote_device *self);
