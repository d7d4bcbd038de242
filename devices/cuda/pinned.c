#include "devices/cuda/pinned.h"

#include <stdlib.h>
#include <utlist.h>

typedef struct cuda_pinned {
  const td_shared_memory *memory;
  uint64_t name;  // Not its address, which may be another's by the time that the worker answers.
  bool is_ready;
  struct cuda_pinned *prev, *next;
} cuda_pinned;

static cuda_pinned *find(const cuda_device *self, const td_shared_memory *memory) {
  cuda_pinned *found = NULL;
  DL_SEARCH_SCALAR(self->pinned, found, memory, memory);
  return found;
}

static void forget(cuda_device *self, cuda_pinned *old) {
  DL_DELETE(self->pinned, old);
  free(old);
}

static void ask_worker(cuda_device *self, const td_shared_memory *memory) {
  cuda_pinned *added = malloc(sizeof *added);
  if (!added) return;
  *added = (cuda_pinned){memory, ++self->pinned_count};
  DL_PREPEND(self->pinned, added);
  td_cuda_message message = {TD_CUDA_PIN, .subject = added->name, .detail = memory->bytes};
  if (!td_cuda_link_pass(&self->link, message, memory->file)) forget(self, added);
}

bool cuda_pin(td_device *device, const td_shared_memory *memory) {
  cuda_device *self = cuda_lock(device);
  const cuda_pinned *known = find(self, memory);
  bool is_ready = known && known->is_ready;
  if (!known) ask_worker(self, memory);
  cuda_unlock(self);
  return is_ready;
}

void cuda_unpin(td_device *device, const td_shared_memory *memory) {
  cuda_device *self = cuda_lock(device);
  cuda_pinned *known = find(self, memory);
  if (known) {
    td_cuda_link_send(&self->link, (td_cuda_message){TD_CUDA_UNPIN, .subject = known->name}, NULL);
    forget(self, known);
  }
  cuda_unlock(self);
}

uint64_t cuda_pinned_name(const cuda_device *self, const td_shared_memory *memory) {
  const cuda_pinned *known = memory ? find(self, memory) : NULL;
  return known && known->is_ready ? known->name : 0;
}

void cuda_on_pinned(cuda_device *self, uint64_t name) {
  cuda_pinned *known = NULL;
  DL_SEARCH_SCALAR(self->pinned, known, name, name);
  if (known) known->is_ready = true;
}

void cuda_drop_pinned(cuda_device *self) {
  while (self->pinned) forget(self, self->pinned);
}
