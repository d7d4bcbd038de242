#include "server/state/stored_queues.h"

#include <stdlib.h>

#include "server/arrays/saving.h"

static td_name *find_name(const td_service *service, uint64_t stored_number) {
  td_name *name = service->names;
  while (name && !(name->queue && name->queue->stored_number == stored_number)) name = name->next;
  return name;
}

// ---- At the start ----

td_status td_name_restore_queue(td_service *service, td_name *name, uint64_t stored_number) {
  const td_name *other = find_name(service, stored_number);
  if (other && other->user == name->user) {
    name->queue = other->queue;
    name->queue->references++;
    return NULL;
  }
  if (!(name->queue = td_queue_create(&name->user->accounts[0], name->device))) return td_out_of_memory();
  name->queue->stored_number = stored_number;
  return NULL;
}

static td_status add_entries(const td_name *name, const td_stored *stored, td_stored_file *file) {
  td_queue *queue = name->queue;
  td_value **values = (td_value **)calloc(stored->value_count + 1, sizeof *values);
  if (!values) return td_out_of_memory();
  td_status status = td_stored_make_values(stored, file, &name->user->places[name->device], values);
  for (size_t i = 0; i < stored->value_count && !status; i++) {
    td_entry *entry = NULL;
    status = td_entry_append(i < stored->contents.infeed_count ? &queue->in : &queue->out, values[i]->bytes, &entry);
    if (entry) entry->value = td_value_retain(values[i]);
  }
  for (size_t i = 0; i < stored->value_count; i++) td_value_release(values[i]);
  free((void *)values);
  if (status) return status;
  queue->is_closed = stored->contents.is_closed;
  queue->file = td_stored_file_retain(file);
  td_stored_file_set_owner(file, td_user_as_owner(name->user));
  return NULL;
}

td_status td_queue_restore_entries(td_service *service, td_stored_file *file) {
  td_arena arena = {0};
  td_stored stored;
  td_status status = td_stored_read(&arena, file, true, &stored);
  const td_name *name = status ? NULL : find_name(service, stored.name.queue);
  if (name) status = add_entries(name, &stored, file);
  if (!name && !status) status = td_stored_file_damage(file, "its queue has no name");
  td_arena_free(&arena);
  return status;
}

void td_queue_discard_file(td_queue *queue) {
  if (queue->file) td_stored_file_discard(queue->file);
  queue->file = NULL;
}

// ---- At the stop ----

typedef struct queue_saving {
  td_saving saving;
  td_disk_job swap;
  const td_name *name;
  td_value *values[];
} queue_saving;

static void log_outcome(const td_name *name, td_status status) {
  TD_LOG(status ? TD_ERROR : TD_INFO, "save", TD_LOG_TEXT("owner", name->user->name.text),
         TD_LOG_TEXT("published", name->text), TD_LOG_COUNT("entries", name->queue->in.count + name->queue->out.count),
         TD_LOG_STATUS(status));
  td_status_free(status);
}

static void end_saving(queue_saving *self, td_status status) {
  log_outcome(self->name, status);
  td_saving_close(&self->saving);
  free(self);
}

static td_status put_in_place(td_disk_job *job) {
  return td_stored_file_swap(NULL, TD_CONTAINER(job, queue_saving, swap)->saving.file, false);
}

static void on_in_place(td_disk_job *job, td_status status) {
  queue_saving *self = TD_CONTAINER(job, queue_saving, swap);
  self->saving.file->is_in_place = !status;
  end_saving(self, status);
}

static void on_saved(td_saving *saving, td_status status) {
  queue_saving *self = (queue_saving *)saving;
  if (status) {
    end_saving(self, status);
    return;
  }
  self->swap = (td_disk_job){put_in_place, on_in_place};
  td_store_start_job(saving->file->store, &self->swap);
}

// Without those that were meant for one run, which has ended.
static size_t list_entries(const td_entry_list *list, bool is_infeed, td_value **values) {
  size_t count = 0;
  for (const td_entry *entry = list->first; entry; entry = entry->next) {
    if (entry->value && !(is_infeed && entry->execution) && !td_value_find_loss(entry->value))
      values[count++] = entry->value;
  }
  return count;
}

static void save(td_name *name) {
  const td_queue *queue = name->queue;
  queue_saving *self = calloc(1, sizeof *self + (queue->in.count + queue->out.count) * sizeof(td_value *));
  if (!self) {
    log_outcome(name, td_out_of_memory());
    return;
  }
  self->name = name;
  self->saving = (td_saving){{TD__STORED_NAME__INIT, TD__STORED_CONTENTS__INIT}, on_saved};
  td_stored *stored = &self->saving.stored;
  stored->name.user = name->user->name.text;
  stored->name.queue = queue->stored_number;
  stored->contents.is_closed = queue->is_closed;
  size_t count = stored->contents.infeed_count = list_entries(&queue->in, true, self->values);
  count += list_entries(&queue->out, false, self->values + count);
  td_status status = td_saving_prepare(&self->saving, &name->user->places[name->device], td_user_as_owner(name->user),
                                       td_file_name_of_entries(queue->stored_number), count, self->values);
  if (status) end_saving(self, status);
  if (!status) td_saving_start(&self->saving);
}

void td_queues_save(td_service *service) {
  for (td_name *name = service->names; name; name = name->next) {
    td_queue *queue = name->file ? name->queue : NULL;
    if (!queue || queue->file || queue->is_saved || !(queue->in.count || queue->out.count || queue->is_closed))
      continue;
    queue->is_saved = true;
    save(name);
  }
}
