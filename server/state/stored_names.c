#include "server/state/stored_names.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "server/arrays/saving.h"
#include "server/state/stored_queues.h"

// ---- At the start ----

static uint32_t find_device(const td_service *service, const Td__StoredName *stored) {
  for (uint32_t i = 0; i < service->device_count; i++) {
    if (strcmp(service->places[i].name, stored->device) == 0) return i;
  }
  TD_LOG(TD_WARNING, "store", TD_LOG_TEXT("owner", stored->user), TD_LOG_TEXT("published", stored->name),
         TD_LOG_TEXT("device", stored->device),
         TD_LOG_TEXT("message", "the server has no such device now, so the name is on its first one"));
  return 0;
}

static td_status check_file_name(const td_stored_file *file, const Td__StoredName *stored) {
  td_file_name expected = td_file_name_of_entries(stored->queue);
  if (stored->name[0]) TD_TRY(td_file_name_of(stored->user, stored->name, &expected));
  if (strcmp(expected.text, file->name.text) == 0) return NULL;
  return td_error(TD_FAILED_PRECONDITION, "the stored file %s has been renamed: it must be called %s", file->name.text,
                  expected.text);
}

static td_status add_name(td_service *service, td_stored_file *file, const Td__StoredName *stored) {
  td_user *user = NULL;
  TD_TRY(td_user_get(service, stored->user, &user));
  td_name *name = td_name_create(user, stored->name);
  if (!name) return td_out_of_memory();
  name->version = stored->version;
  name->time = stored->time;
  name->is_shared = stored->shared;
  name->is_inherited = true;
  name->device = find_device(service, stored);
  name->value_bytes = stored->bytes;
  snprintf(name->summary.text, sizeof name->summary.text, "%s", stored->summary);
  td_status status = stored->queue ? td_name_restore_queue(service, name, stored->queue) : NULL;
  if (!status) status = td_name_add(service, name);
  if (status) {
    td_name_free(name);
    return status;
  }
  name->file = td_stored_file_retain(file);
  td_stored_file_set_owner(file, td_user_as_owner(user));
  return NULL;
}

// The files of queues' entries go to `entries`, as they need the names first.
static td_status load_file(td_service *service, td_stored_file *file, td_stored_file **entries) {
  td_arena arena = {0};
  td_stored stored;
  td_status status = td_stored_read(&arena, file, false, &stored);
  if (!status) status = check_file_name(file, &stored.name);
  if (!status && stored.name.name[0]) status = add_name(service, file, &stored.name);
  if (!status && !stored.name.name[0]) {
    td_stored_file_retain(file);
    LL_PREPEND(*entries, file);
  }
  td_arena_free(&arena);
  return status;
}

// Takes the reference to the file, and the status.
static void end_loading(td_service *service, td_stored_file *file, td_status status) {
  if (!status) {
    td_stored_file_release(file);
    return;
  }
  td_stored_file_fail(file, status);
  td_status_free(status);
  LL_PREPEND(service->unreadable_files, file);
}

static td_status find_file(td_store *store, DIR *folder, const char *text, td_stored_file **file) {
  td_file_name name;
  struct stat about;
  const char *suffix = strrchr(text, '.');
  if (!suffix || strcmp(suffix, TD_STORED_SUFFIX) != 0 || strlen(text) >= sizeof name.text) return NULL;
  strcpy(name.text, text);
  uint64_t bytes = fstatat(dirfd(folder), text, &about, 0) == 0 ? (uint64_t)about.st_size : 0;
  if (!(*file = td_stored_file_create(store, (td_file_owner){0}, name, bytes))) return td_out_of_memory();
  (*file)->is_in_place = true;
  return NULL;
}

static td_stored_file **find_unreadable(td_service *service, td_file_name name) {
  td_stored_file **link = &service->unreadable_files;
  while (*link && strcmp((*link)->name.text, name.text) != 0) link = &(*link)->next;
  return link;
}

// Or it would pass for empty, and its next entries would be written over the file.
static void fail_if_entries_are_unreadable(td_service *service, td_name *name) {
  const td_stored_file *entries = *find_unreadable(service, td_file_name_of_entries(name->queue->stored_number));
  if (entries) name->file->failure = td_status_clone(entries->failure);
}

static int compare_times(const td_name *a, const td_name *b) {
  return (a->time > b->time) - (a->time < b->time);
}

td_status td_names_load(td_service *service) {
  td_store *store = &service->store;
  if (!store->folder) return NULL;
  DIR *folder = opendir(store->folder);
  if (!folder) return td_error(TD_FAILED_PRECONDITION, "cannot list %s: %s", store->folder, strerror(errno));
  td_stored_file *entries = NULL;
  td_status status = NULL;
  for (const struct dirent *found; !status && (found = readdir(folder));) {
    td_stored_file *file = NULL;
    status = find_file(store, folder, found->d_name, &file);
    if (file) end_loading(service, file, load_file(service, file, &entries));
  }
  closedir(folder);
  for (td_stored_file *file; (file = entries);) {
    entries = file->next;
    end_loading(service, file, status ? NULL : td_queue_restore_entries(service, file));
  }
  DL_SORT(service->names, compare_times);
  service->names_ever = 0;
  for (td_name *name = service->names; name; name = name->next) {
    name->number = ++service->names_ever;
    if (name->queue) fail_if_entries_are_unreadable(service, name);
  }
  TD_LOG(TD_INFO, "store", TD_LOG_TEXT("data_dir", store->folder), TD_LOG_COUNT("names", service->names_ever),
         TD_LOG_COUNT("bytes", store->bytes));
  return status;
}

td_status td_names_find_unreadable(td_service *service, const char *user, const char *text, td_stored_file ***link) {
  td_file_name name = {0};
  if (service->unreadable_files) TD_TRY(td_file_name_of(user, text, &name));
  *link = find_unreadable(service, name);
  return NULL;
}

// ---- Opening a value ----

typedef struct opening {
  td_disk_job job;
  td_service *service;
  td_name *name;  // NULL once it has been removed.
  td_stored_file *file;
  td_arena arena;
  td_stored stored;
  td_block **blocks;
} opening;

static td_status make_list(void *context) {
  opening *self = context;
  self->blocks = TD_NEW(&self->arena, td_block *, td_shape_leaf_count(self->stored.values[0]));
  return NULL;
}

static td_status read_contents(td_disk_job *job) {
  opening *self = (opening *)job;
  TD_TRY(td_stored_read(&self->arena, self->file, true, &self->stored));
  if (self->stored.value_count != 1) return td_stored_file_damage(self->file, "it holds no value");
  return td_arena_guard(&self->arena, make_list, self);
}

static td_status make_value(const opening *self, td_name *name) {
  const Td__StoredContents *contents = &self->stored.contents;
  const td_place *place = &name->user->places[name->device];
  // The records are few beside the arrays that make room for them, so they need not wait for that.
  td_freed_bytes freed = {place->memory->pinned, place->memory->whole->pinned};
  TD_TRY(td_memory_check_prospects(place->memory, td_stored_records_cost(&self->stored), 0, freed, "the name"));
  TD_TRY(td_name_set_details(name, contents->n_leaf_names, contents->leaf_names, contents->metadata));
  TD_TRY(td_stored_make_values(&self->stored, self->file, place, &name->value));
  td_name_freeze_value(name, (td_blocks){td_value_list_blocks(name->value, self->blocks), self->blocks});
  return NULL;
}

static void on_contents(td_disk_job *job, td_status status) {
  opening *self = (opening *)job;
  td_name *name = self->name;
  td_stored_file_note(self->file, status);
  if (name) {
    name->opener = NULL;
    name->opening_failure = status ? td_status_clone(status) : make_value(self, name);
  }
  td_wake_all(&self->service->awaiting_names);
  td_status_free(status);
  td_stored_file_release(self->file);
  td_arena_free(&self->arena);
  free(self);
}

static bool needs_lost_file(const td_value *value) {
  const td_stored_file *file = value->block ? value->block->file : NULL;
  bool needs = file && (!file->is_in_place || file->failure);
  for (size_t i = 0; i < value->shape.tuple_size && !needs; i++) needs = needs_lost_file(value->elements[i]);
  return needs;
}

void td_name_review_files(td_name *name) {
  if (!name->uses_other_files || !name->value || !needs_lost_file(name->value)) return;
  td_name_release_value(name);
  name->uses_other_files = false;
}

td_status td_name_open(td_service *service, td_name *name) {
  if (name->opener) return NULL;
  opening *self = malloc(sizeof *self);
  if (!self) return td_out_of_memory();
  *self = (opening){{read_contents, on_contents}, service, name, td_stored_file_retain(name->file)};
  name->opener = &self->name;
  td_status_free(name->opening_failure);
  name->opening_failure = NULL;
  td_store_start_job(&service->store, &self->job);
  return NULL;
}
