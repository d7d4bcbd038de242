#include "client/torch/undo.h"

#include <pthread.h>
#include <stdlib.h>

#include "client/torch/connection.h"
#include "core/base/status.h"

typedef struct undo_entry {
  td_handle *variable;
  td_handle old;
} undo_entry;

static undo_entry *entries;
static size_t entry_count;

static void begin_child(void) {
  entry_count = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, begin_child);
}

td_status td_undo_reserve(size_t count) {
  undo_entry *resized = realloc(entries, count * sizeof *entries);
  if (!resized) return td_out_of_memory();
  entries = resized;
  return NULL;
}

void td_undo_replace_handle(td_handle *variable, td_handle handle) {
  entries[entry_count++] = (undo_entry){variable, *variable};
  *variable = handle;
}

void td_undo_forget(const td_handle *variable) {
  for (size_t i = 0; i < entry_count; i++) {
    if (entries[i].variable != variable) continue;
    td_release(td_torch.session, entries[i].old);
    entries[i] = entries[--entry_count];
    return;
  }
}

bool td_undo_is_empty(void) {
  return !entry_count;
}

void td_undo_commit(void) {
  while (entry_count) td_release(td_torch.session, entries[--entry_count].old);
}

void td_undo_roll_back(void) {
  for (size_t i = 0; i < entry_count; i++) {
    td_handle failed = *entries[i].variable;
    *entries[i].variable = entries[i].old;
    entries[i].old = failed;
  }
  td_undo_commit();
}
