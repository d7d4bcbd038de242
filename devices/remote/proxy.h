// An executor's device as the server holds it. Each call on it becomes a message.
#pragma once

#include "devices/child/child.h"
#include "devices/remote/options.h"
#include "devices/remote/protocol.h"

// The time of one process. What was made in it is lost when it ends.
typedef struct remote_life {
  size_t references;
  td_status cause;  // Of its end. While this is NULL, the device, the child and the shared memory are there.
  struct remote_device *device;
  td_child *child;
  pid_t pid;
  uint64_t start_ms;
  char *shared;
  td_remote_page *page;
  td_gpu_counts counted;  // Of the page's counts, those that have been added up.
  bool is_ready;
  size_t buffer_count, member_count;
  // Since the executor had last been sent all its sockets: how many were queued, and the number of the last message.
  size_t unsent_sockets;
  uint64_t last_socket_number;
  struct remote_mapping *mappings;
} remote_life;

// How far one of the two rings is in use.
typedef struct remote_ring {
  uint64_t taken, freed;
} remote_ring;

typedef struct remote_device {
  td_device base;
  td_remote_options options;
  size_t ring_bytes;
  remote_life *life;  // One that has ended if no executor runs.
  // Starts an executor if there should be one, and notes that it is in use.
  void (*rouse)(struct remote_device *self);

  remote_ring write_ring, read_ring;
  struct remote_read *reads, *unsent_reads;
  td_command *writes;  // From pinned memory, oldest first.
  td_command *room_wishes, *seals;
  struct remote_pinned *pinned;
  struct remote_program *loading;
  uint64_t loads_ended;
  size_t decoding_count;    // Of the programs that are yet to join `loading`.
  td_stream *busy_streams;  // Those with runs.
  uint64_t small_bytes;     // Of the buffers that are no pieces of the host's memory.
} remote_device;

// Addresses would tell an executor where the server's memory lies.
uint64_t remote_new_name(void);

remote_life *remote_life_retain(remote_life *life);
// Accepts NULL.
void remote_life_release(remote_life *life);

static inline void remote_post(remote_device *self, td_command *command, td_status status) {
  td_completions_post(self->options.device.completions, command, status);
}

// Sends a message without a body, unless the life has ended.
void remote_tell(const remote_life *life, td_link_message message);
// The same with a body, and with an outcome, which it borrows.
void remote_tell_with(const remote_life *life, td_link_message message, const void *body);
void remote_tell_outcome(const remote_life *life, td_link_message message, td_status outcome);
TD_MUST_USE td_status remote_breach(void);
