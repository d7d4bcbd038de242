#include "server/state/names.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

uint64_t td_name_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

td_name *td_name_find(const td_user *user, const char *text) {
  td_name *name = NULL;
  if (user) HASH_FIND_STR(user->names, text, name);
  return name;
}

static char *keep_text(char **room, const char *text) {
  char *kept = *room;
  *room = stpcpy(kept, text) + 1;
  return kept;
}

static size_t record_bytes(const char *text) {
  return sizeof(td_name) + strlen(text) + 1;
}

td_name *td_name_create(td_user *user, const char *text) {
  td_name *name = calloc(1, record_bytes(text));
  if (!name) return NULL;
  td_memory_charge(&user->accounts[0], TD_OVERHEAD, record_bytes(text));
  name->user = user;
  keep_text(&(char *){name->text}, text);
  return name;
}

static void free_details(td_name *name) {
  if (name->details) td_memory_refund(&name->user->accounts[0], TD_OVERHEAD, name->details->bytes);
  free(name->details);
}

td_status td_name_set_details(td_name *name, size_t leaf_name_count, char *const *leaf_names, const char *metadata) {
  size_t bytes = sizeof(td_name_details) + strlen(metadata) + 1;
  for (size_t i = 0; i < leaf_name_count; i++) bytes += sizeof(char *) + strlen(leaf_names[i]) + 1;
  TD_TRY(td_memory_check(&name->user->accounts[0], bytes, "the name"));
  td_name_details *details = malloc(bytes);
  if (!details) return td_out_of_memory();
  td_memory_charge(&name->user->accounts[0], TD_OVERHEAD, bytes);
  *details = (td_name_details){bytes, leaf_name_count};
  char *room = (char *)(details->leaf_names + leaf_name_count);
  details->metadata = keep_text(&room, metadata);
  for (size_t i = 0; i < leaf_name_count; i++) details->leaf_names[i] = keep_text(&room, leaf_names[i]);
  free_details(name);
  name->details = details;
  return NULL;
}

// With no `change`, it reviews.
static void count_sharing(const td_value *value, int change) {
  if (value->block && change) td_block_count_sharing(value->block, change);
  if (value->block && !change) td_block_review_sharing(value->block);
  for (size_t i = 0; i < value->shape.tuple_size; i++) count_sharing(value->elements[i], change);
}

static void set_frozen(td_name *name, bool is_frozen) {
  name->is_frozen = is_frozen;
  if (!name->is_shared) return;
  count_sharing(name->value, is_frozen ? 1 : -1);
  count_sharing(name->value, 0);
}

void td_name_release_value(td_name *name) {
  if (name->is_frozen) set_frozen(name, false);
  td_value_release(name->value);
  name->value = NULL;
}

void td_name_freeze_value(td_name *name, td_blocks blocks) {
  for (size_t i = 0; i < blocks.count; i++) {
    if (blocks.items[i]) blocks.items[i]->was_published = true;
  }
  td_bundle_blocks(&name->user->places[name->device], blocks, name->is_shared);
  set_frozen(name, true);
}

td_status td_name_add(td_service *service, td_name *name) {
  td_name *old = td_name_find(name->user, name->text);
  HASH_ADD_KEYPTR(hh, name->user->names, name->text, strlen(name->text), name);
  if (!TD_WAS_ADDED(name)) return td_out_of_memory();
  if (old) td_name_remove(service, old);
  name->number = ++service->names_ever;
  DL_APPEND(service->names, name);
  return NULL;
}

void td_name_free(td_name *name) {
  td_name_release_value(name);
  if (name->queue) td_queue_release(name->queue);
  if (name->opener) *name->opener = NULL;
  td_status_free(name->opening_failure);
  td_stored_file_release(name->file);
  free_details(name);
  td_memory_refund(&name->user->accounts[0], TD_OVERHEAD, record_bytes(name->text));
  free(name);
}

void td_name_remove(td_service *service, td_name *name) {
  HASH_DELETE(hh, name->user->names, name);
  DL_DELETE(service->names, name);
  td_name_free(name);
}

void td_names_free(td_service *service) {
  while (service->names) td_name_remove(service, service->names);
  for (td_stored_file *file; (file = service->unreadable_files);) {
    service->unreadable_files = file->next;
    td_stored_file_release(file);
  }
}
