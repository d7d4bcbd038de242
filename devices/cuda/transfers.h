// Writing and reading a GPU's buffers, through two rings of memory that its worker shares.
#pragma once

#include "devices/cuda/proxy.h"

// The device's calls.
bool cuda_write(td_device *device, td_buffer *buffer, size_t offset, td_bytes bytes);
void cuda_write_pinned(td_device *device, td_write *write);
void cuda_await_room(td_device *device, td_command *command);
void cuda_read_buffers(td_device *device, td_read *read);

// The rest needs the mutex.

// Ends the waits for room, if there is some.
void cuda_grant_room(cuda_device *self);
// The worker has filled the ring up to `position`.
void cuda_finish_writes(cuda_device *self, uint64_t position);
void cuda_finish_reads(cuda_device *self, uint64_t position);
// Of the read that ends at `position`. Takes the cause.
void cuda_fail_read(cuda_device *self, uint64_t position, td_status cause);
// The worker is gone.
void cuda_drop_transfers(cuda_device *self, td_status cause);
