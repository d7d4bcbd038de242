#include "devices/cuda/transfers.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "devices/cuda/buffers.h"
#include "devices/cuda/pinned.h"

enum {
  RING_ALIGNMENT = 64,
  // It leaves room in the ring for all of a client's slots. A write that finds none is copied several more times.
  CONGESTED_BYTES = 6 << 20,
};

// Returns the position of the end, or 0 if there is no room. `bytes` is not 0.
static uint64_t take_from(cuda_ring *from, size_t bytes) {
  uint64_t start = TD_ROUND_UP(from->taken, RING_ALIGNMENT);
  if (start % TD_CUDA_RING_BYTES + bytes > TD_CUDA_RING_BYTES) start = TD_ROUND_UP(start, TD_CUDA_RING_BYTES);
  uint64_t oldest = from->freed == from->taken ? start : from->freed;
  if (start + bytes - oldest > TD_CUDA_RING_BYTES) return 0;
  *from = (cuda_ring){start + bytes, oldest};
  return from->taken;
}

static void send_write(cuda_device *self, td_cuda_range range, const void *data) {
  uint64_t end = take_from(&self->write_ring, range.bytes);
  td_cuda_message message = {TD_CUDA_WRITE, .detail = end, .bytes = sizeof range + (end ? 0 : range.bytes)};
  td_cuda_range *body = td_cuda_link_append(&self->link, message);
  if (!body) return;
  *body = range;
  memcpy(end ? self->link.staging + td_cuda_ring_offset(end, range.bytes) : (char *)(body + 1), data, range.bytes);
  td_cuda_link_flush(&self->link);
}

static size_t backlog(const cuda_device *self) {
  return self->link.queued_bytes + (self->write_ring.taken - self->write_ring.freed);
}

bool cuda_write(td_device *device, td_buffer *buffer, size_t offset, td_bytes bytes) {
  cuda_device *self = cuda_lock(device);
  if (bytes.size && !cuda_is_lost(buffer)) send_write(self, cuda_range_of(buffer, offset, bytes.size), bytes.data);
  bool has_room = backlog(self) < CONGESTED_BYTES;
  cuda_unlock(self);
  return has_room;
}

static uint32_t offset_in(const td_shared_memory *memory, const void *address) {
  return (uint32_t)((const char *)address - memory->start);
}

static void send_pinned_write(cuda_device *self, td_write *write, td_cuda_range range, uint64_t name) {
  td_cuda_message message = {TD_CUDA_WRITE, offset_in(write->pinned, write->source), name, write->position,
                             sizeof range};
  td_cuda_range *body = td_cuda_link_append(&self->link, message);
  if (body) *body = range;
  td_cuda_link_flush(&self->link);
  LL_APPEND(self->writes, &write->command);
}

void cuda_write_pinned(td_device *device, td_write *write) {
  cuda_device *self = cuda_lock(device);
  td_cuda_range range = cuda_range_of(write->range.buffer, write->range.offset, write->range.bytes);
  bool is_lost = cuda_is_lost(write->range.buffer);
  uint64_t name = is_lost ? 0 : cuda_pinned_name(self, write->pinned);
  write->position = name ? take_from(&self->write_ring, 1) : 0;
  if (write->position) {
    send_pinned_write(self, write, range, name);
  } else {
    if (!is_lost) send_write(self, range, write->source);
    cuda_post(self, &write->command, NULL);
  }
  cuda_unlock(self);
}

static void end_writes(cuda_device *self, uint64_t position) {
  for (td_command *oldest; (oldest = self->writes) && ((td_write *)oldest)->position <= position;) {
    LL_DELETE(self->writes, oldest);
    cuda_post(self, oldest, NULL);
  }
}

void cuda_finish_writes(cuda_device *self, uint64_t position) {
  self->write_ring.freed = TD_MAX(self->write_ring.freed, position);
  end_writes(self, position);
}

void cuda_grant_room(cuda_device *self) {
  while (self->room_wishes && backlog(self) < CONGESTED_BYTES / 2) {
    td_command *wish = self->room_wishes;
    LL_DELETE(self->room_wishes, wish);
    cuda_post(self, wish, NULL);
  }
}

void cuda_await_room(td_device *device, td_command *command) {
  cuda_device *self = cuda_lock(device);
  LL_PREPEND(self->room_wishes, command);
  cuda_grant_room(self);
  cuda_unlock(self);
}

typedef struct cuda_read {
  td_read *read;
  size_t bytes;
  uint64_t pinned_name;  // 0 if it goes through the ring.
  uint64_t end;
  td_status status;
  struct cuda_read *prev, *next;
} cuda_read;

static void send_reads(cuda_device *self) {
  for (cuda_read *next; (next = self->unsent_reads);) {
    next->end = take_from(&self->read_ring, next->pinned_name ? 1 : next->bytes);
    if (!next->end) return;
    DL_DELETE(self->unsent_reads, next);
    DL_APPEND(self->reads, next);
    const td_read *read = next->read;
    td_cuda_message message = {TD_CUDA_READ, next->pinned_name ? offset_in(read->pinned, read->destination) : 0,
                               next->pinned_name, next->end, read->range_count * sizeof(td_cuda_range)};
    td_cuda_range *ranges = td_cuda_link_append(&self->link, message);
    for (size_t i = 0; ranges && i < read->range_count; i++) {
      ranges[i] = cuda_range_of(read->ranges[i].buffer, read->ranges[i].offset, read->ranges[i].bytes);
    }
    td_cuda_link_flush(&self->link);
  }
}

static td_status check_read(const td_read *read, size_t *bytes) {
  for (size_t i = 0; i < read->range_count; i++) {
    TD_TRY(cuda_find_loss(&read->ranges[i].buffer, 1));
    *bytes += read->ranges[i].bytes;
  }
  return *bytes <= TD_CUDA_RING_BYTES ? NULL : td_error(TD_INTERNAL, "a read of %zu bytes is too large", *bytes);
}

void cuda_read_buffers(td_device *device, td_read *read) {
  cuda_device *self = cuda_lock(device);
  size_t bytes = 0;
  td_status status = check_read(read, &bytes);
  cuda_read *added = status || !bytes ? NULL : malloc(sizeof *added);
  if (added) {
    *added = (cuda_read){read, bytes, cuda_pinned_name(self, read->pinned)};
    DL_APPEND(self->unsent_reads, added);
    send_reads(self);
  } else {
    cuda_post(self, &read->command, status || !bytes ? status : td_out_of_memory());
  }
  cuda_unlock(self);
}

static void end_oldest_read(cuda_device *self, td_status cause) {
  cuda_read *oldest = self->reads;
  DL_DELETE(self->reads, oldest);
  cuda_post(self, &oldest->read->command, oldest->status ? oldest->status : td_status_clone(cause));
  free(oldest);
}

static void copy_from_ring(cuda_device *self, const cuda_read *done) {
  const char *data = self->link.staging + TD_CUDA_RING_BYTES + td_cuda_ring_offset(done->end, done->bytes);
  cuda_unlock(self);  // No other thread takes a read off the list.
  memcpy(done->read->destination, data, done->bytes);
  cuda_lock(&self->base);
}

void cuda_finish_reads(cuda_device *self, uint64_t position) {
  for (const cuda_read *oldest; (oldest = self->reads) && oldest->end <= position;) {
    if (!oldest->status && !oldest->pinned_name) copy_from_ring(self, oldest);
    end_oldest_read(self, NULL);
  }
  self->read_ring.freed = position;
  send_reads(self);
}

void cuda_fail_read(cuda_device *self, uint64_t position, td_status cause) {
  cuda_read *read = self->reads;
  while (read->end != position) read = read->next;
  read->status = cause;
}

void cuda_drop_transfers(cuda_device *self, td_status cause) {
  self->write_ring = self->read_ring = (cuda_ring){0};
  end_writes(self, UINT64_MAX);
  DL_CONCAT(self->reads, self->unsent_reads);
  self->unsent_reads = NULL;
  while (self->reads) end_oldest_read(self, cause);
}
