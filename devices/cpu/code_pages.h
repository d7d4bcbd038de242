// Pages for compiled code. They are cut from a few large mappings, and stay executable while they are free, so that
// the system keeps each of those as one, however many programs come and go.
#pragma once

#include <pthread.h>

#include "core/base/status.h"

typedef struct td_code_pages {
  char *start;
  int size_class;  // Their bytes are 2 to this power. Only those that are written take memory.
  struct td_code_pages *next;
} td_code_pages;

// For any thread. Set the mutex and zero the rest.
typedef struct td_code_space {
  pthread_mutex_t mutex;
  td_code_pages *mappings, *unused[64];
  size_t cut_bytes;  // Of the first mapping.
} td_code_space;

// They can be written until they are sealed, and run afterwards. If `*pages` is set, free it even after a failure.
TD_MUST_USE td_status td_code_pages_open(td_code_space *space, size_t bytes, td_code_pages **pages);
TD_MUST_USE td_status td_code_pages_seal(const td_code_pages *pages);
// Accepts NULL.
void td_code_pages_free(td_code_space *space, td_code_pages *pages);
// All pages must have been freed.
void td_code_space_free(td_code_space *space);
