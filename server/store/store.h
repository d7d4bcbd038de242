// The data folder, and work on it, which happens off the event loop.
#pragma once

#include <uv.h>

#include "server/base/options.h"

// Within the data folder, for the files that are not in their place. It is emptied at each start.
#define TD_ASIDE_FOLDER "aside"

typedef struct td_store {
  uv_loop_t *loop;
  const char *folder;  // NULL if the server stores nothing.
  td_status fault;     // Why it stores nothing, unless it was not meant to.
  td_path own_folder;  // For the server's address.
  int lock;
  uint64_t capacity;  // Of the file system.
  uint64_t bytes;     // Of all files.
  uint64_t files_ever, damaged_files, jobs_ever;
  size_t jobs;  // Under way.
} td_store;

// Makes the folder if need be, and takes it for this process. If that cannot be done with a default one, the server
// goes on with a `fault`. It waits for a server that has the folder and is stopping.
TD_MUST_USE td_status td_store_open(td_store *store, uv_loop_t *loop, const td_options *options);
// Lets the next server wait for the folder.
void td_store_announce_stop(const td_store *store);
// Once no job is under way.
void td_store_close(td_store *store);

typedef struct td_disk_job {
  td_status (*run)(struct td_disk_job *job);                // On another thread.
  void (*done)(struct td_disk_job *job, td_status status);  // Takes the status.
  td_store *store;
  td_status status;
  uv_work_t work;
} td_disk_job;

// Set `run` and `done` first.
void td_store_start_job(td_store *store, td_disk_job *job);
