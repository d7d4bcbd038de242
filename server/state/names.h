// Values and queues that are kept under a name.
#pragma once

#include "server/state/queue.h"

// One allocation, charged to its user: the list of leaf names follows it, and then all the texts.
typedef struct td_name {
  td_user *user;
  uint64_t number, time, bytes;
  bool is_shared;
  uint32_t device;
  td_value *value;  // One of these two.
  td_queue *queue;
  char *text, *metadata, **leaf_names;
  size_t leaf_name_count;
  struct td_name *prev, *next;
  UT_hash_handle hh;
} td_name;

// `user` may be NULL.
td_name *td_name_find(const td_user *user, const char *text);
// Makes one that has no value or queue yet, and that nobody can find.
TD_MUST_USE td_status td_name_create(td_user *user, const Td__Publish *call, td_name **draft);
// Puts a draft in the place of any name with its text.
TD_MUST_USE td_status td_name_add(td_service *service, td_name *name);
// The first is for a draft.
void td_name_free(td_name *name);
void td_name_remove(td_service *service, td_name *name);
void td_names_free(td_service *service);
