#include "devices/remote/transfers.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "devices/remote/buffers.h"
#include "devices/remote/pinned.h"

enum { RING_ALIGNMENT = 64 };

// Returns the position of the end, or 0 if there is no room. `bytes` is not 0.
static uint64_t take_from(const remote_device *self, remote_ring *from, size_t bytes) {
  uint64_t start = TD_ROUND_UP(from->taken, RING_ALIGNMENT);
  if (start % self->ring_bytes + bytes > self->ring_bytes) start = TD_ROUND_UP(start, self->ring_bytes);
  uint64_t oldest = from->freed == from->taken ? start : from->freed;
  if (start + bytes - oldest > self->ring_bytes) return 0;
  *from = (remote_ring){start + bytes, oldest};
  return from->taken;
}

// ---- Writes ----

// A write that finds no room in the ring is copied several more times, so this leaves room for a client's slots.
static size_t congested_bytes(const remote_device *self) {
  return self->ring_bytes / 8 * 3;
}

static size_t backlog(const remote_device *self) {
  if (self->life->cause) return 0;
  return td_child_queued_bytes(self->life->child) + (self->write_ring.taken - self->write_ring.freed);
}

static void send_write(remote_device *self, td_remote_range range, const void *data) {
  uint64_t end = take_from(self, &self->write_ring, range.bytes);
  td_link_message message = {TD_REMOTE_WRITE, .detail = end, .bytes = sizeof range + (end ? 0 : range.bytes)};
  td_remote_range *body = td_child_append(self->life->child, message);
  if (!body) return;
  *body = range;
  memcpy(end ? self->life->shared + td_remote_ring_offset(end, range.bytes, self->ring_bytes) : (char *)(body + 1),
         data, range.bytes);
  // A small array is mostly followed at once by the run that takes it.
  (range.bytes <= RING_ALIGNMENT * RING_ALIGNMENT ? td_child_flush_soon : td_child_flush)(self->life->child);
}

bool remote_write(td_device *device, td_buffer *buffer, size_t offset, td_bytes bytes) {
  remote_device *self = (remote_device *)device;
  if (bytes.size && !remote_is_lost(buffer)) send_write(self, remote_range_of(buffer, offset, bytes.size), bytes.data);
  return backlog(self) < congested_bytes(self);
}

static uint32_t offset_in(const td_shared_memory *memory, const void *address) {
  return (uint32_t)((const char *)address - memory->start);
}

static void send_pinned_write(remote_device *self, td_write *write, td_remote_range range, uint64_t name) {
  td_link_message message = {TD_REMOTE_WRITE, offset_in(write->pinned, write->source), name, write->position,
                             sizeof range};
  td_remote_range *body = td_child_append(self->life->child, message);
  if (body) *body = range;
  write->message_number = td_child_last_number(self->life->child);
  td_child_flush(self->life->child);
  LL_APPEND(self->writes, &write->command);
}

void remote_write_pinned(td_device *device, td_write *write) {
  remote_device *self = (remote_device *)device;
  td_remote_range range = remote_range_of(write->range.buffer, write->range.offset, write->range.bytes);
  bool is_lost = remote_is_lost(write->range.buffer);
  uint64_t name = is_lost ? 0 : remote_pinned_name(self, write->pinned);
  write->position = name ? take_from(self, &self->write_ring, 1) : 0;
  if (write->position) {
    send_pinned_write(self, write, range, name);
  } else {
    if (!is_lost) send_write(self, range, write->source);
    remote_post(self, &write->command, NULL);
  }
}

static void end_oldest_write(remote_device *self) {
  td_command *oldest = self->writes;
  LL_DELETE(self->writes, oldest);
  remote_post(self, oldest, NULL);
}

static td_status finish_writes(remote_device *self, uint64_t position) {
  if (position > self->write_ring.taken) return remote_breach();
  self->write_ring.freed = TD_MAX(self->write_ring.freed, position);
  for (const td_write *oldest; (oldest = (td_write *)self->writes) && oldest->position <= position;) {
    if (!td_child_has_sent(self->life->child, oldest->message_number)) return remote_breach();
    end_oldest_write(self);
  }
  remote_grant_room(self);
  return NULL;
}

void remote_grant_room(remote_device *self) {
  while (self->room_wishes && backlog(self) < congested_bytes(self) / 2) {
    td_command *wish = self->room_wishes;
    LL_DELETE(self->room_wishes, wish);
    remote_post(self, wish, NULL);
  }
}

void remote_await_room(td_device *device, td_command *command) {
  remote_device *self = (remote_device *)device;
  LL_PREPEND(self->room_wishes, command);
  if (!self->life->cause) td_child_flush(self->life->child);
  remote_grant_room(self);
}

// ---- Reads ----

typedef struct remote_read {
  td_read *read;
  size_t bytes;
  uint64_t pinned_name;  // 0 if it goes through the ring.
  uint64_t end, message_number;
  td_status status;
  struct remote_read *prev, *next;
} remote_read;

static void send_reads(remote_device *self) {
  td_child *child = self->life->child;
  for (remote_read *next; (next = self->unsent_reads);) {
    next->end = take_from(self, &self->read_ring, next->pinned_name ? 1 : next->bytes);
    if (!next->end) break;
    DL_DELETE(self->unsent_reads, next);
    DL_APPEND(self->reads, next);
    const td_read *read = next->read;
    td_link_message message = {TD_REMOTE_READ, next->pinned_name ? offset_in(read->pinned, read->destination) : 0,
                               next->pinned_name, next->end, read->range_count * sizeof(td_remote_range)};
    td_remote_range *ranges = td_child_append(child, message);
    for (size_t i = 0; ranges && i < read->range_count; i++) {
      ranges[i] = remote_range_of(read->ranges[i].buffer, read->ranges[i].offset, read->ranges[i].bytes);
    }
    next->message_number = td_child_last_number(child);
  }
  td_child_flush(child);
}

static td_status check_read(const remote_device *self, const td_read *read, size_t *bytes) {
  for (size_t i = 0; i < read->range_count; i++) {
    TD_TRY(remote_find_loss(&read->ranges[i].buffer, 1));
    *bytes += read->ranges[i].bytes;
  }
  return *bytes <= self->ring_bytes ? NULL : td_error(TD_INTERNAL, "a read of %zu bytes is too large", *bytes);
}

void remote_read_buffers(td_device *device, td_read *read) {
  remote_device *self = (remote_device *)device;
  size_t bytes = 0;
  td_status status = check_read(self, read, &bytes);
  remote_read *added = status || !bytes ? NULL : malloc(sizeof *added);
  if (!added) {
    remote_post(self, &read->command, status || !bytes ? status : td_out_of_memory());
    return;
  }
  *added = (remote_read){read, bytes, remote_pinned_name(self, read->pinned)};
  DL_APPEND(self->unsent_reads, added);
  send_reads(self);
}

static void end_oldest_read(remote_device *self, td_status cause) {
  remote_read *oldest = self->reads;
  DL_DELETE(self->reads, oldest);
  remote_post(self, &oldest->read->command, oldest->status ? oldest->status : td_status_clone(cause));
  free(oldest);
}

static td_status finish_reads(remote_device *self, uint64_t position) {
  const char *ring = self->life->shared + self->ring_bytes;
  for (const remote_read *oldest; (oldest = self->reads) && oldest->end <= position;) {
    if (!td_child_has_sent(self->life->child, oldest->message_number)) return remote_breach();
    if (!oldest->status && !oldest->pinned_name) {
      memcpy(oldest->read->destination, ring + td_remote_ring_offset(oldest->end, oldest->bytes, self->ring_bytes),
             oldest->bytes);
    }
    self->read_ring.freed = oldest->end;
    end_oldest_read(self, NULL);
  }
  if (self->unsent_reads) send_reads(self);
  return NULL;
}

static td_status fail_read(remote_device *self, td_link_message message, const char *body) {
  remote_read *read = NULL;
  DL_SEARCH_SCALAR(self->reads, read, end, message.detail);
  if (!read || read->status) return remote_breach();
  read->status = td_link_outcome(message, body);
  return NULL;
}

// ---- Both ----

td_status remote_on_transfer_reply(remote_device *self, td_link_message message, const char *body) {
  if (message.kind == TD_REMOTE_READ_FAILED) return fail_read(self, message, body);
  return (message.kind == TD_REMOTE_WRITTEN ? finish_writes : finish_reads)(self, message.detail);
}

bool remote_has_transfers(const remote_device *self) {
  return self->reads || self->writes || backlog(self);
}

void remote_drop_transfers(remote_device *self, td_status cause) {
  self->write_ring = self->read_ring = (remote_ring){0};
  while (self->writes) end_oldest_write(self);
  DL_CONCAT(self->reads, self->unsent_reads);
  self->unsent_reads = NULL;
  while (self->reads) end_oldest_read(self, cause);
  remote_grant_room(self);
}
