// Publish and Unpublish. A name changes on the disk first, and one name at a time, so that memory and disk agree.
#include <stdlib.h>
#include <string.h>

#include "core/base/plain_text.h"
#include "server/arrays/parking.h"
#include "server/arrays/saving.h"
#include "server/base/loop.h"
#include "server/calls/calls.h"
#include "server/calls/lookup.h"
#include "server/calls/name_order.h"
#include "server/calls/pinning.h"
#include "server/state/binding.h"
#include "server/state/stored_names.h"
#include "server/state/stored_queues.h"

typedef struct changer {
  td_name_request head;
  td_name *draft;  // Of Publish, until it is added.
  bool replaces, stores;
  td_blocks blocks;  // Of its value.
  td_saving saving;
  bool is_busy, is_saved;
  // What is taken away: a name, or a file that has none as it could not be read, or neither.
  td_name *old;
  td_stored_file *old_file;
  bool is_old_damaged;
  td_disk_job swap, comparison;
  td_stored_file *compared_file;  // Retained.
  bool is_unchanged;
} changer;

static void log_change(const td_request *request, const char *event, const td_name *name) {
  TD_LOG_CLIENT(request->client, TD_TOPIC_CHANGES, TD_INFO, event, TD_LOG_COUNT("request", request->id),
                TD_LOG_TEXT("owner", name->user->name.text), TD_LOG_TEXT("published", name->text),
                TD_LOG_TEXT("kind", name->queue ? "queue" : "value"),
                TD_LOG_TEXT("access", name->is_shared ? "shared" : "private"),
                TD_LOG_TEXT("device", request->client->service->places[name->device].name),
                TD_LOG_COUNT("bytes", td_name_data_bytes(name)),
                TD_LOG_TEXT("file", name->file ? name->file->name.text : NULL));
}

// ---- The change itself ----

static td_status add_draft(changer *self) {
  td_name *name = self->draft;
  if (name->value) td_name_freeze_value(name, self->blocks);
  TD_TRY(td_name_add(self->head.request.client->service, name));
  self->draft = NULL;
  log_change(&self->head.request, "publish", name);
  return NULL;
}

static td_status change_name(changer *self) {
  td_name *old = self->old;
  if (old && old->queue && old->queue->references == 1) td_queue_discard_file(old->queue);
  if (old && !self->draft) log_change(&self->head.request, "unpublish", old);
  td_status status = self->draft ? add_draft(self) : NULL;
  if (old && (!self->replaces || (status && self->old_file))) td_name_remove(self->head.request.client->service, old);
  return status;
}

static td_status swap_files(td_disk_job *job) {
  const changer *self = TD_CONTAINER(job, changer, swap);
  return td_stored_file_swap(self->old_file, self->saving.file, self->is_old_damaged);
}

static void note_swap(changer *self) {
  td_service *service = self->head.request.client->service;
  if (self->old_file) self->old_file->is_in_place = false;
  if (self->old_file && !self->old) {
    LL_DELETE(service->unreadable_files, self->old_file);
    td_stored_file_release(self->old_file);
  }
  if (!self->saving.file) return;
  self->saving.file->is_in_place = true;
  self->draft->file = td_stored_file_retain(self->saving.file);
  td_saving_back_blocks(&self->saving);
  for (size_t i = 0; i < self->blocks.count; i++) {
    const td_block *block = self->blocks.items[i];
    self->draft->uses_other_files |= block && block->file != self->saving.file;
  }
}

// Even if the request has been cancelled meanwhile.
static void on_swapped(td_disk_job *job, td_status status) {
  changer *self = TD_CONTAINER(job, changer, swap);
  td_service *service = self->head.request.client->service;
  // A fault may have taken one that was in memory only.
  if (!self->old_file) self->old = td_name_find(self->draft->user, self->draft->text);
  if (!status) note_swap(self);
  td_request_finish(&self->head.request, status ? status : change_name(self));
  for (td_name *name = service->names; name && self->old_file; name = name->next) td_name_review_files(name);
  service->is_changing_names = false;
  td_wake_all(&service->awaiting_names);
  td_request_release(&self->head.request);
}

// `old` is set. `unreadable` may be NULL.
static void commit(changer *self, td_stored_file *unreadable) {
  td_request *request = &self->head.request;
  td_service *service = request->client->service;
  self->old_file = self->old ? self->old->file : unreadable;
  if (!self->old_file && !self->saving.file) {
    td_request_finish(request, change_name(self));
    return;
  }
  self->is_old_damaged = self->old_file && self->old_file->failure;
  self->is_busy = service->is_changing_names = true;
  request->references++;
  self->swap = (td_disk_job){swap_files, on_swapped};
  td_store_start_job(&service->store, &self->swap);
}

static bool awaits_other_change(td_request *request) {
  td_service *service = request->client->service;
  if (service->is_changing_names) td_request_wait(request, &service->awaiting_names);
  return service->is_changing_names;
}

static const char *describe_change(const td_request *request) {
  if (request->inputs_ready < request->input_count) return "waits for inputs";
  const changer *self = (const changer *)request;
  return self->stores || !self->draft ? "waits for the disk" : "copying";
}

static void destroy_changer(td_request *request) {
  changer *self = (changer *)request;
  td_saving_close(&self->saving);
  td_stored_file_release(self->compared_file);
  if (self->draft) td_name_free(self->draft);
  free((void *)self->blocks.items);
}

// ---- Publish ----

static td_status check_name(const char *text) {
  size_t length = strlen(text);
  if (!length || length > TD_MAX_PUBLISHED_NAME_BYTES) {
    return td_invalid("a name has 1 to %d bytes, not %zu", TD_MAX_PUBLISHED_NAME_BYTES, length);
  }
  TD_REQUIRE(td_is_plain_text(text), "a name must be UTF-8, and cannot have control characters or format characters");
  TD_REQUIRE(!strchr(text, ':'), "%s cannot be published: ':' is only for looking up USER:NAME", text);
  return NULL;
}

// Never 0.
static td_status draw_number(uint64_t *number) {
  int result = uv_random(NULL, NULL, number, sizeof *number, 0, NULL);
  *number |= 1;
  return td_uv_status(result, TD_UNAVAILABLE, "cannot draw a random number");
}

static td_status take_queue(changer *self, const Td__Queue *subject) {
  td_request *request = &self->head.request;
  td_port *port = NULL;
  TD_TRY(td_request_set_device(request, subject->device));
  if (subject->device != td_request_place(request)->number) {
    return td_invalid("a queue of %s cannot be published, as other clients need not have that device",
                      td_request_device_name(request));
  }
  TD_TRY(td_port_find(request, subject->channel, &port));
  td_queue *queue = port->queue;
  if (queue->account != td_client_account(request->client)) {
    return td_error(TD_PERMISSION_DENIED, "the queue is another user's");
  }
  self->draft->queue = self->head.queue = queue;
  queue->references++;
  return queue->stored_number ? NULL : draw_number(&queue->stored_number);
}

static td_status start_publish(td_request *request, const void *message) {
  const Td__Publish *call = message;
  changer *self = (changer *)request;
  self->replaces = call->replace;
  const td_store *store = &request->client->service->store;
  self->stores = store->folder && !call->memory_only;
  TD_TRY(check_name(call->name));
  if (store->fault && !call->memory_only) {
    return td_error(TD_FAILED_PRECONDITION, "%s can be published in memory only, since %s", call->name,
                    td_status_message(store->fault));
  }
  TD_TRY(td_name_request_start(&self->head, call->name));
  TD_TRY(td_memory_check(td_client_account(request->client), sizeof(td_name) + strlen(call->name), "the name"));
  if (!(self->draft = td_name_create(request->client->user, call->name))) return td_out_of_memory();
  self->draft->is_shared = call->shared;
  TD_TRY(draw_number(&self->draft->version));
  TD_TRY(td_name_set_details(self->draft, call->n_leaf_names, call->leaf_names, call->metadata));
  if (call->subject_case == TD__PUBLISH__SUBJECT_QUEUE) return take_queue(self, call->queue);
  TD_TRY(td_request_bind(request, (td_handles){1, &call->handle}, (td_handles){0}));
  return td_request_check_input(request, 0, false);
}

static td_status take_value(changer *self) {
  td_name *name = self->draft;
  td_value *value = name->value = td_value_retain(self->head.request.inputs[0]->value);
  name->value_bytes = value->bytes;
  name->summary = td_shape_brief(&value->shape);
  if (self->stores) TD_TRY(td_check_new_parts(value->node_count, "a value that is to be stored"));
  if (!(self->blocks.items = (td_block **)malloc(value->node_count * sizeof(td_block *)))) return td_out_of_memory();
  td_request_charge(&self->head.request, value->node_count * sizeof(td_block *));
  size_t count = self->blocks.count = td_value_list_blocks(value, self->blocks.items);
  size_t name_count = name->details->leaf_name_count;
  TD_REQUIRE(!name_count || name_count == count, "the value has %zu leaves, but %zu names were given for them", count,
             name_count);
  return NULL;
}

// The file that it replaces does not count.
static td_status check_disk_limit(const changer *self) {
  const td_user *user = self->draft->user;
  uint64_t bytes = self->saving.file->bytes, used = user->disk_used - bytes;
  if (self->old && self->old->file) used -= self->old->file->bytes;
  if (td_saturating_add(used, bytes) <= user->disk_limit) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED,
                  "%s needs %s on the server's disk, and %s are stored of user %s's limit of %s; remove a name, or "
                  "publish it in memory only",
                  self->draft->text, td_size(bytes).text, td_size(used).text, user->name.text,
                  td_size(user->disk_limit).text);
}

static void on_saved(td_saving *saving, td_status status) {
  changer *self = TD_CONTAINER(saving, changer, saving);
  self->is_busy = false;
  self->is_saved = true;
  if (status)
    td_request_finish(&self->head.request, td_status_prefix(status, "%s cannot be stored", self->draft->text));
  td_request_wake(&self->head.request);
  td_request_release(&self->head.request);
}

static td_status save(changer *self) {
  td_request *request = &self->head.request;
  td_name *name = self->draft;
  if (td_blocks_are_in_transit(self->blocks)) {
    td_request_await_move(request);
    return NULL;
  }
  self->saving = (td_saving){{TD__STORED_NAME__INIT, TD__STORED_CONTENTS__INIT}, on_saved, &request->is_finished};
  td_stored *stored = &self->saving.stored;
  stored->name.user = name->user->name.text;
  stored->name.name = name->text;
  stored->name.shared = name->is_shared;
  stored->name.device = (char *)td_request_place(request)->name;
  stored->name.version = name->version;
  stored->name.time = name->time;
  stored->name.bytes = name->value_bytes;
  stored->name.summary = name->summary.text;
  stored->name.queue = name->queue ? name->queue->stored_number : 0;
  stored->contents.n_leaf_names = name->details->leaf_name_count;
  stored->contents.leaf_names = name->details->leaf_names;
  stored->contents.metadata = name->details->metadata;
  td_file_name file_name;
  TD_TRY(td_file_name_of(name->user->name.text, name->text, &file_name));
  TD_TRY(td_saving_prepare(&self->saving, td_request_place(request), td_user_as_owner(name->user), file_name,
                           name->value != NULL, &name->value));
  TD_TRY(check_disk_limit(self));
  self->is_busy = true;
  request->references++;
  td_saving_start(&self->saving);
  return NULL;
}

// What a guest publishes must not depend on the guest's executor, or on a GPU, any more.
static td_status make_safe(changer *self, bool *is_safe) {
  td_request *request = &self->head.request;
  for (size_t i = 0; i < self->blocks.count; i++) {
    if (self->blocks.items[i]) self->blocks.items[i]->was_published = true;
  }
  td_parking_progress progress;
  TD_TRY(td_blocks_make_safe(self->blocks, &progress));
  *is_safe = !progress.is_moving && !progress.lacking_bytes && !progress.lacking_besides;
  if (progress.is_moving) td_request_await_move(request);
  if (progress.is_moving || *is_safe) return NULL;
  td_survey need = {.bytes = progress.lacking_bytes, .others_bytes = progress.lacking_besides};
  bool has_room = false;
  TD_TRY(td_request_find_room(request, td_client_account(request->client), need, "the server's copy of the value", NULL,
                              &has_room));
  if (has_room) td_request_wake(request);
  return NULL;
}

static td_status compare_files(td_disk_job *job) {
  changer *self = TD_CONTAINER(job, changer, comparison);
  td_arena arena = {0};
  td_stored old, added;
  td_status status = td_stored_read(&arena, self->compared_file, false, &old);
  if (!status) status = td_stored_read(&arena, self->saving.file, false, &added);
  self->is_unchanged = !status && old.contents_checksum == added.contents_checksum;
  td_arena_free(&arena);
  return status;
}

static void on_compared(td_disk_job *job, td_status status) {
  on_saved(&TD_CONTAINER(job, changer, comparison)->saving, status);
}

// A script that publishes the same value after each restart need not ask to replace it. Whether it is the same is known
// once it has been saved, and its file then takes the old one's place, which may have come to harm.
static td_status check_old_name(changer *self) {
  const td_name *old = self->old;
  td_name *name = self->draft;
  bool may_be_same = old->is_inherited && self->stores && !old->queue && !name->queue &&
                     old->is_shared == name->is_shared &&
                     old->device == td_request_place(&self->head.request)->number &&
                     old->value_bytes == self->head.request.inputs[0]->value->bytes;
  if (!may_be_same || (self->compared_file && !self->is_unchanged))
    return td_error(TD_ALREADY_EXISTS, "%s is published already", name->text);
  name->version = old->version;
  if (!self->is_saved || self->compared_file) return NULL;
  self->compared_file = td_stored_file_retain(old->file);
  self->comparison = (td_disk_job){compare_files, on_compared};
  self->is_busy = true;
  self->head.request.references++;
  td_store_start_job(&self->head.request.client->service->store, &self->comparison);
  return NULL;
}

static td_status advance_publish(td_request *request) {
  changer *self = (changer *)request;
  td_name *name = self->draft;
  if (self->is_busy || !td_request_await_inputs(request, false) || td_name_request_await_earlier(&self->head))
    return NULL;
  self->old = td_name_find(name->user, name->text);
  if (self->old && !self->replaces) TD_TRY(check_old_name(self));
  if (self->is_busy) return NULL;
  if (!name->queue && !name->value) TD_TRY(take_value(self));
  name->device = td_request_place(request)->number;
  if (!self->is_saved) name->time = td_name_clock();
  if (self->stores && !self->is_saved) return save(self);
  bool is_safe = self->stores || name->user->owns_server;
  if (!is_safe) TD_TRY(make_safe(self, &is_safe));
  if (!is_safe || awaits_other_change(request)) return NULL;
  if (self->stores) TD_TRY(check_disk_limit(self));
  td_stored_file **unreadable = NULL;
  TD_TRY(td_names_find_unreadable(request->client->service, name->user->name.text, name->text, &unreadable));
  self->replaces |= self->is_unchanged;
  commit(self, *unreadable);
  return NULL;
}

const td_call td_publish_call = {.bytes = sizeof(changer),
                                 .start = start_publish,
                                 .advance = advance_publish,
                                 .finished = td_name_request_finished,
                                 .describe = describe_change,
                                 .destroy = destroy_changer};

// ---- Unpublish ----

static td_status start_unpublish(td_request *request, const void *message) {
  return td_name_request_start((td_name_request *)request, ((const Td__Unpublish *)message)->name);
}

static td_status advance_unpublish(td_request *request) {
  changer *self = (changer *)request;
  if (self->is_busy || td_name_request_await_earlier(&self->head) || awaits_other_change(request)) return NULL;
  td_stored_file **unreadable = NULL;
  TD_TRY(td_find_name(request->client, self->head.text, &self->old, &unreadable));
  if (self->old && self->old->user != request->client->user && !request->client->is_operator) {
    return td_error(TD_PERMISSION_DENIED, "only its user or an operator can remove %s", self->head.text);
  }
  commit(self, unreadable ? *unreadable : NULL);
  return NULL;
}

const td_call td_unpublish_call = {.bytes = sizeof(changer),
                                   .start = start_unpublish,
                                   .advance = advance_unpublish,
                                   .finished = td_name_request_finished,
                                   .describe = describe_change,
                                   .destroy = destroy_changer};
