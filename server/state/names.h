// Values and queues that are kept under a name.
#pragma once

#include "server/state/queue.h"

// What the publisher has said about a value. One allocation: the list of leaf names follows it, and then the texts.
typedef struct td_name_details {
  size_t bytes, leaf_name_count;
  char *metadata;
  char *leaf_names[];
} td_name_details;

// It is charged to its user.
typedef struct td_name {
  td_user *user;
  uint64_t number, version;
  uint64_t time;  // In nanoseconds since 1970.
  bool is_shared;
  bool is_frozen;     // Its value is.
  bool is_inherited;  // From an earlier run of the server.
  uint32_t device;
  // One of these two, or neither while a stored value has not been opened.
  td_value *value;
  td_queue *queue;
  td_name_details *details;  // May be NULL until then, or for a queue.
  uint64_t value_bytes;
  td_shape_brief_text summary;  // Of a value.
  td_stored_file *file;         // NULL if it is in memory only.
  bool uses_other_files;        // It has a file, but some of its arrays were stored before.
  struct td_name **opener;      // Where the job that opens it points to it.
  td_status opening_failure;    // Of the last such job.
  struct td_name *prev, *next;
  UT_hash_handle hh;
  char text[];
} td_name;

uint64_t td_name_clock(void);
// `user` may be NULL.
td_name *td_name_find(const td_user *user, const char *text);
// Makes one that has no value or queue yet, and that nobody can find. NULL if there is no memory.
td_name *td_name_create(td_user *user, const char *text);
TD_MUST_USE td_status td_name_set_details(td_name *name, size_t leaf_name_count, char *const *leaf_names,
                                          const char *metadata);
// For one that has just got its value: from now on that never changes, and other users may come to use it.
void td_name_freeze_value(td_name *name, td_blocks blocks);
// Leaves it without a value.
void td_name_release_value(td_name *name);
// Puts a draft in the place of any name with its text.
TD_MUST_USE td_status td_name_add(td_service *service, td_name *name);
// The first is for a draft. They leave the files as they are.
void td_name_free(td_name *name);
void td_name_remove(td_service *service, td_name *name);
void td_names_free(td_service *service);
