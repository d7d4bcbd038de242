// An executor's buffers, which last as long as its process does.
#pragma once

#include "devices/remote/proxy.h"

// The executor takes memory for a buffer when it is first written.
struct td_buffer {
  remote_life *life;
  uint64_t name;
  size_t bytes;
};

// The device's calls.
td_status remote_allocate(td_device *device, size_t bytes, td_buffer **buffer);
void remote_release(td_device *device, td_buffer *buffer);

bool remote_is_lost(const td_buffer *buffer);
// Why one of them has been lost, or NULL.
td_status remote_find_loss(td_buffer *const *buffers, size_t count);
td_remote_range remote_range_of(const td_buffer *buffer, size_t offset, size_t bytes);
// Returns the end of the list.
td_remote_range *remote_list_buffers(td_remote_range *ranges, td_buffer *const *buffers, size_t count);
