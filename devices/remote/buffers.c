#include "devices/remote/buffers.h"

#include <stdlib.h>

#include "devices/host/memory.h"

static bool is_small(size_t bytes) {
  return bytes < TD_SMALLEST_PIECE_BYTES;
}

td_status remote_allocate(td_device *device, size_t bytes, td_buffer **buffer) {
  remote_device *self = (remote_device *)device;
  self->rouse(self);
  TD_TRY(td_status_clone(self->life->cause));
  if (!(*buffer = malloc(sizeof **buffer))) return td_out_of_memory();
  **buffer = (td_buffer){remote_life_retain(self->life), remote_new_name(), bytes};
  self->life->buffer_count++;
  if (is_small(bytes)) self->small_bytes += bytes + td_host_padding(bytes);
  return NULL;
}

void remote_release(td_device *device, td_buffer *buffer) {
  remote_life *life = buffer->life;
  if (!life->cause) {
    td_child_append(life->child, (td_link_message){TD_REMOTE_RELEASE, .subject = buffer->name});
    (is_small(buffer->bytes) ? td_child_flush_soon : td_child_flush)(life->child);
  }
  if (is_small(buffer->bytes)) ((remote_device *)device)->small_bytes -= buffer->bytes + td_host_padding(buffer->bytes);
  life->buffer_count--;
  remote_life_release(life);
  free(buffer);
}

bool remote_is_lost(const td_buffer *buffer) {
  return buffer->life->cause != NULL;
}

td_status remote_find_loss(td_buffer *const *buffers, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (buffers[i] && buffers[i]->life->cause) return td_status_clone(buffers[i]->life->cause);
  }
  return NULL;
}

td_remote_range remote_range_of(const td_buffer *buffer, size_t offset, size_t bytes) {
  return (td_remote_range){buffer ? buffer->name : 0, buffer ? buffer->bytes : 0, offset, bytes};
}

td_remote_range *remote_list_buffers(td_remote_range *ranges, td_buffer *const *buffers, size_t count) {
  for (size_t i = 0; i < count; i++) ranges[i] = remote_range_of(buffers[i], 0, 0);
  return ranges + count;
}
