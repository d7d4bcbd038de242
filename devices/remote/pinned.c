#include "devices/remote/pinned.h"

#include <stdlib.h>
#include <utlist.h>

typedef struct remote_pinned {
  const td_shared_memory *memory;
  uint64_t name;
  bool is_ready;
  struct remote_pinned *prev, *next;
} remote_pinned;

static remote_pinned *find(const remote_device *self, const td_shared_memory *memory) {
  remote_pinned *found = NULL;
  DL_SEARCH_SCALAR(self->pinned, found, memory, memory);
  return found;
}

static void forget(remote_device *self, remote_pinned *old) {
  DL_DELETE(self->pinned, old);
  free(old);
}

static void ask_executor(remote_device *self, const td_shared_memory *memory) {
  remote_pinned *added = malloc(sizeof *added);
  if (!added) return;
  *added = (remote_pinned){memory, remote_new_name()};
  DL_PREPEND(self->pinned, added);
  td_link_message message = {TD_REMOTE_PIN, .subject = added->name, .detail = memory->bytes};
  if (!td_child_pass(self->life->child, message, memory->file)) forget(self, added);
  td_child_flush(self->life->child);
}

bool remote_pin(td_device *device, const td_shared_memory *memory) {
  remote_device *self = (remote_device *)device;
  const remote_pinned *known = find(self, memory);
  if (!known && !self->life->cause) ask_executor(self, memory);
  return known && known->is_ready;
}

void remote_unpin(td_device *device, const td_shared_memory *memory) {
  remote_device *self = (remote_device *)device;
  remote_pinned *known = find(self, memory);
  if (!known) return;
  remote_tell(self->life, (td_link_message){TD_REMOTE_UNPIN, .subject = known->name});
  forget(self, known);
}

uint64_t remote_pinned_name(const remote_device *self, const td_shared_memory *memory) {
  const remote_pinned *known = memory ? find(self, memory) : NULL;
  return known && known->is_ready ? known->name : 0;
}

void remote_on_pinned(remote_device *self, uint64_t name) {
  remote_pinned *known = NULL;
  DL_SEARCH_SCALAR(self->pinned, known, name, name);
  if (known) known->is_ready = true;
}

void remote_drop_pinned(remote_device *self) {
  while (self->pinned) forget(self, self->pinned);
}
