#include "devices/remote/images.h"

#include <stdlib.h>
#include <utlist.h>

#include "devices/remote/buffers.h"

// ---- Making ----

td_status remote_allocate_image(td_device *device, size_t bytes, td_buffer **draft) {
  TD_TRY(remote_allocate(device, bytes, draft));
  remote_tell((*draft)->life, (td_link_message){TD_REMOTE_DRAFT, .subject = (*draft)->name, .detail = bytes});
  return NULL;
}

static void end_seal(remote_device *self, td_seal *seal, td_status status) {
  LL_DELETE(self->seals, &seal->command);
  remote_release(&self->base, seal->draft);
  remote_post(self, &seal->command, status);
}

void remote_seal(td_device *device, td_seal *seal) {
  remote_device *self = (remote_device *)device;
  const remote_life *life = seal->draft->life;
  LL_PREPEND(self->seals, &seal->command);
  remote_tell(life, (td_link_message){TD_REMOTE_SEAL, .subject = seal->draft->name});
  if (life->cause) end_seal(self, seal, td_status_clone(life->cause));
}

td_status remote_on_sealed(remote_device *self, td_link_message message, const char *body) {
  td_seal *seal = (td_seal *)self->seals;
  while (seal && seal->draft->name != message.subject) seal = (td_seal *)seal->command.next;
  if (!seal) return remote_breach();
  td_status status = td_link_outcome(message, body);
  if (!status) seal->image = (td_image){td_child_take_file(self->life->child), seal->draft->bytes};
  if (!status && seal->image.file < 0) status = td_error(TD_RESOURCE_EXHAUSTED, "there is no descriptor for an image");
  end_seal(self, seal, status);
  return NULL;
}

void remote_fail_seals(remote_device *self, td_status cause) {
  while (self->seals) end_seal(self, (td_seal *)self->seals, td_status_clone(cause));
}

// ---- Borrowing ----

// An image in one life, which has a name there as a buffer does.
typedef struct remote_mapping {
  const td_image *image;
  uint64_t name;
  size_t loans;
  struct remote_mapping *prev, *next;
} remote_mapping;

static remote_mapping *find_mapping(const remote_life *life, const td_image *image) {
  remote_mapping *found = NULL;
  DL_SEARCH_SCALAR(life->mappings, found, image, image);
  return found;
}

static td_status map(remote_life *life, const td_image *image, remote_mapping **mapping) {
  if ((*mapping = find_mapping(life, image))) return NULL;
  remote_mapping *added = malloc(sizeof *added);
  if (!added) return td_out_of_memory();
  *added = (remote_mapping){image, remote_new_name()};
  td_link_message message = {TD_REMOTE_MAP, .subject = added->name, .detail = image->bytes};
  if (!td_child_pass(life->child, message, image->file)) {
    free(added);
    return td_error(TD_RESOURCE_EXHAUSTED, "there is no descriptor for an image");
  }
  DL_PREPEND(life->mappings, added);
  *mapping = added;
  return NULL;
}

td_status remote_borrow(td_device *device, td_image *image, size_t offset, size_t bytes, td_buffer **buffer) {
  td_buffer *loan = NULL;
  remote_mapping *mapping = NULL;
  // It has no memory of its own.
  TD_TRY(remote_allocate(device, SIZE_MAX, &loan));
  td_status status = map(loan->life, image, &mapping);
  if (status) {
    remote_release(device, loan);
    return status;
  }
  mapping->loans++;
  td_link_message message = {TD_REMOTE_BORROW, .subject = loan->name, .bytes = sizeof(td_remote_range)};
  td_remote_range *range = td_child_append(loan->life->child, message);
  if (range) *range = (td_remote_range){mapping->name, image->bytes, offset, bytes};
  td_child_flush_soon(loan->life->child);
  *buffer = loan;
  return NULL;
}

void remote_give_back(td_device *device, td_image *image, td_buffer *buffer) {
  remote_life *life = remote_life_retain(buffer->life);
  remote_release(device, buffer);
  remote_mapping *mapping = find_mapping(life, image);
  if (!--mapping->loans) {
    remote_tell(life, (td_link_message){TD_REMOTE_RELEASE, .subject = mapping->name});
    DL_DELETE(life->mappings, mapping);
    free(mapping);
  }
  remote_life_release(life);
}
