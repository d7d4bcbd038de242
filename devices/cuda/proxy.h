// A GPU as the server holds it. Each call on it becomes a message to the GPU's worker.
#pragma once

#include "devices/cuda/link.h"

// How far one of the two rings of staging memory is in use.
typedef struct cuda_ring {
  uint64_t taken, freed;
} cuda_ring;

// The link's mutex guards all of it, and all that is made on it.
typedef struct cuda_device {
  td_device base;
  td_cuda_link link;
  td_device_options options;
  cuda_ring write_ring, read_ring;
  struct cuda_read *reads, *unsent_reads;
  td_command *writes;  // From pinned memory, oldest first.
  td_command *room_wishes;
  struct cuda_pinned *pinned;
  uint64_t pinned_count;  // Ever.
  struct cuda_program *loading;
  td_stream *busy_streams;  // Those with runs.
} cuda_device;

// The worker knows an object by its address here.
static inline uint64_t cuda_name_of(const void *object) {
  return (uintptr_t)object;
}

static inline cuda_device *cuda_lock(td_device *device) {
  pthread_mutex_lock(&((cuda_device *)device)->link.mutex);
  return (cuda_device *)device;
}

static inline void cuda_unlock(cuda_device *self) {
  pthread_mutex_unlock(&self->link.mutex);
}

static inline void cuda_post(cuda_device *self, td_command *command, td_status status) {
  td_completions_post(self->options.completions, command, status);
}

static inline void cuda_tell(cuda_device *self, td_cuda_kind kind, const void *subject, const void *detail) {
  td_cuda_link_send(&self->link, (td_cuda_message){kind, 0, cuda_name_of(subject), cuda_name_of(detail)}, NULL);
}

static inline td_status cuda_outcome_of(const td_cuda_message *message, const char *body) {
  return message->number ? td_error((td_code)message->number, "%s", body) : NULL;
}
