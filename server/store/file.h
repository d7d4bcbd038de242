// A file of the data folder. It is written aside, put in its place whole, and set aside again when it is replaced or
// removed. There it can be read until its last reference has gone.
#pragma once

#include "server/base/memory.h"
#include "server/store/store.h"

typedef struct td_file_name {
  char text[128];
} td_file_name;

// Who pays for a file and for its record.
typedef struct td_file_owner {
  uint64_t *disk_used;
  td_memory *account;
} td_file_owner;

typedef struct td_stored_file {
  td_disk_job removal;
  size_t references;
  td_store *store;
  td_file_owner owner;  // Zero if that is not known.
  td_file_name name;
  uint64_t number, bytes;
  bool is_in_place;
  td_status failure;  // Why it cannot be used. It is then kept when its name is replaced or removed.
  struct td_stored_file *next;
} td_stored_file;

// Makes only the record, of a file that is aside. NULL if there is no memory.
td_stored_file *td_stored_file_create(td_store *store, td_file_owner owner, td_file_name name, uint64_t bytes);
td_stored_file *td_stored_file_retain(td_stored_file *file);
// Accepts NULL.
void td_stored_file_release(td_stored_file *file);
// Takes it from its place, in the background, and releases it.
void td_stored_file_discard(td_stored_file *file);
// For one that has no owner yet.
void td_stored_file_set_owner(td_stored_file *file, td_file_owner owner);
void td_stored_file_resize(td_stored_file *file, uint64_t bytes);
// Logs a copy of the status and keeps it as the `failure`. The second does so only if the status tells of damage.
void td_stored_file_fail(td_stored_file *file, td_status status);
void td_stored_file_note(td_stored_file *file, td_status status);

// ---- For any thread ----

TD_MUST_USE td_status td_stored_file_damage(const td_stored_file *file, const char *cause);
// Wherever it is now.
TD_MUST_USE td_status td_stored_file_open(const td_stored_file *file, int *descriptor);
TD_MUST_USE td_status td_stored_file_read(const td_stored_file *file, int descriptor, uint64_t offset, void *data,
                                          size_t bytes);
// Makes the file if need be.
TD_MUST_USE td_status td_stored_file_write(const td_stored_file *file, uint64_t offset, td_bytes bytes);
TD_MUST_USE td_status td_stored_file_sync(const td_stored_file *file);
// Puts `added` in the place of `old`, which has the same name, in one step that outlasts a power cut. Either may be
// NULL. If it fails, nothing has changed. Otherwise the caller sets their `is_in_place`. With `keeps_old`, that
// one stays in the folder under a name that ends in ".damaged".
TD_MUST_USE td_status td_stored_file_swap(const td_stored_file *old, const td_stored_file *added, bool keeps_old);
