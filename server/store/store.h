// The data folder, and work on it, which happens off the event loop.
#pragma once

#include <uv.h>

#include "server/base/options.h"

typedef struct td_store {
  uv_loop_t *loop;
  const char *folder;  // NULL if the server stores nothing.
  int lock;
  uint64_t bytes;  // Of all files.
  uint64_t files_ever;
  size_t jobs;  // Under way.
} td_store;

typedef struct td_disk_job {
  td_status (*run)(struct td_disk_job *job);                // On another thread.
  void (*done)(struct td_disk_job *job, td_status status);  // Takes the status.
  td_store *store;
  td_status status;
  uv_work_t work;
} td_disk_job;

// Set `run` and `done` first.
void td_store_start_job(td_store *store, td_disk_job *job);
