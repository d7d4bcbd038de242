#include "devices/executor/process.h"

#include <stdlib.h>
#include <unistd.h>

// Handing a reply to the thread that reads would cost a wake-up.
static void deliver(td_completions *completions) {
  pthread_mutex_lock(&executor_mutex);
  td_completions_deliver(completions);
  pthread_mutex_unlock(&executor_mutex);
}

td_device *executor_device;
pthread_mutex_t executor_mutex = PTHREAD_MUTEX_INITIALIZER;
td_completions executor_completions = {.notify = deliver};

void executor_die(td_status reason) {
  td_parent_send_outcome((td_link_message){TD_REMOTE_FAULT}, reason);
  td_parent_flush();
  _exit(EXIT_FAILURE);
}

void *executor_new(size_t bytes) {
  void *memory = calloc(1, TD_MAX(bytes, 1));
  if (!memory) executor_die(td_error(TD_RESOURCE_EXHAUSTED, "its executor ran out of memory"));
  return memory;
}
