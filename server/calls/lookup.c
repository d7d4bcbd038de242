#include "server/calls/lookup.h"

#include <string.h>

#include "core/base/message.h"
#include "core/base/plain_text.h"
#include "server/arrays/shape_message.h"
#include "server/calls/calls.h"
#include "server/calls/name_order.h"
#include "server/state/binding.h"
#include "server/state/stored_names.h"
#include "server/state/stored_queues.h"

enum { ITEMS_PER_LIST = 4096 };

static bool can_see(const td_client *client, const td_name *name) {
  return name->is_shared || name->user == client->user || client->is_operator;
}

td_status td_find_name(const td_client *client, const char *text, td_name **name, td_stored_file ***unreadable) {
  td_arena *scratch = &client->service->scratch;
  const char *colon = strrchr(text, ':'), *own_text = colon ? colon + 1 : text;
  const char *user = colon ? td_arena_printf(scratch, "%.*s", (int)(colon - text), text) : client->user->name.text;
  *name = td_name_find(td_user_find(client->service, user), own_text);
  if (*name && can_see(client, *name)) return NULL;
  // Whether it was shared cannot be told.
  if (!*name && (client->is_operator || strcmp(user, client->user->name.text) == 0)) {
    td_stored_file **link = NULL;
    TD_TRY(td_names_find_unreadable(client->service, user, own_text, &link));
    if (*link && unreadable) *unreadable = link;
    if (*link) return unreadable ? NULL : td_status_clone((*link)->failure);
  }
  const char *shown = td_plain_text(scratch, td_arena_printf(scratch, "%.400s", text));
  return td_error(TD_NOT_FOUND, "nothing is published as %s%s", shown, colon ? ", or it is not shared" : "");
}

uint64_t td_name_data_bytes(const td_name *name) {
  const td_queue *queue = name->queue;
  if (!queue) return name->value_bytes;
  return queue->in.cost + queue->out.cost - (queue->in.count + queue->out.count) * td_feed_cost(0);
}

static Td__PublishedList__Item *describe(td_arena *arena, td_name *name) {
  Td__PublishedList__Item *item = td_message_new(arena, &td__published_list__item__descriptor);
  const td_queue *queue = name->queue;
  uint64_t now = td_name_clock();
  item->number = name->number;
  item->version = name->version;
  item->user = name->user->name.text;
  item->name = name->text;
  item->shared = name->is_shared;
  item->is_queue = queue != NULL;
  item->is_stored = name->file != NULL;
  item->is_damaged = name->file && name->file->failure;
  item->device = name->device;
  item->bytes = td_name_data_bytes(name);
  item->seconds = (double)(now - TD_MIN(now, name->time)) / 1e9;
  item->summary = queue ? td_arena_printf(arena, "queue: %" PRIu64 " in%s, %" PRIu64 " out", queue->in.count,
                                          queue->is_closed ? " (closed)" : "", queue->out.count)
                        : name->summary.text;
  return item;
}

static td_status respond(td_request *request, size_t count, Td__PublishedList__Item **items) {
  Td__PublishedList list = TD__PUBLISHED_LIST__INIT;
  list.n_items = count;
  list.items = items;
  return td_request_respond(request, TD_RESPONSE(PUBLISHED, published, &list));
}

// ---- Lookup ----

typedef struct finder {
  td_name_request head;
  Td__Lookup call;  // Its `channel` does not last.
  int64_t channel;
  bool has_device;         // Later requests have taken that of its handle for theirs.
  uint64_t opened_number;  // Of the name that it has waited for.
} finder;

static td_status find_version(const td_client *client, const Td__Lookup *call, td_name **name) {
  td_status status = td_find_name(client, call->name, name, NULL);
  if (!call->version || (status ? td_status_code(status) != TD_NOT_FOUND : (*name)->version == call->version))
    return status;
  const char *change = status ? "is no longer published" : "has been replaced";
  td_status_free(status);
  return td_error(TD_DATA_LOSS, "the server restarted, and %.400s, which this array is from, %s", call->name, change);
}

static td_status find_readable(const td_client *client, const Td__Lookup *call, td_name **found) {
  TD_TRY(find_version(client, call, found));
  const td_name *name = *found;
  if (!name->is_shared && name->user != client->user) {
    return td_error(TD_PERMISSION_DENIED, "%s is not shared: an operator can only list and remove it", call->name);
  }
  if (call->target_case == (name->queue ? TD__LOOKUP__TARGET_HANDLE : TD__LOOKUP__TARGET_CHANNEL)) {
    return td_invalid("%s is %s", call->name, name->queue ? "a queue, not a value" : "a value, not a queue");
  }
  return name->file ? td_status_clone(name->file->failure) : NULL;
}

static td_status await_opening(finder *self, td_name *name) {
  td_request *request = &self->head.request;
  if (self->opened_number == name->number && name->opening_failure) return td_status_clone(name->opening_failure);
  self->opened_number = name->number;
  TD_TRY(td_name_open(request->client->service, name));
  td_request_wait(request, &request->client->service->awaiting_names);
  return NULL;
}

static td_slot *output_of(const td_request *request) {
  return request->output_count ? request->outputs[0] : NULL;
}

static td_status set_device(finder *self, uint32_t device) {
  td_request *request = &self->head.request;
  if (output_of(request) && self->has_device && request->device != device) {
    return td_error(TD_ABORTED, "%s has been replaced by a value on another device", self->call.name);
  }
  self->has_device = true;
  if (output_of(request)) output_of(request)->device = device;
  request->device = device;
  return NULL;
}

// What the client sends next must find the handle's device, or the queue, as if there had been no wait.
static td_status anticipate(finder *self, const td_name_request *earlier) {
  if (!self->has_device && earlier->request.device != TD_NO_DEVICE)
    TD_TRY(set_device(self, td_request_place(&earlier->request)->number));
  if (self->call.target_case != TD__LOOKUP__TARGET_CHANNEL || !earlier->queue) return NULL;
  TD_TRY(td_port_attach(self->head.request.client, self->channel, earlier->queue));
  self->head.queue = earlier->queue;
  return NULL;
}

static td_status advance_lookup(td_request *request) {
  finder *self = (finder *)request;
  const Td__Lookup *call = &self->call;
  const td_name_request *earlier = td_name_request_await_earlier(&self->head);
  if (earlier) return anticipate(self, earlier);
  td_arena *scratch = td_request_scratch(request);
  td_name *name = NULL;
  TD_TRY(find_readable(request->client, call, &name));
  TD_TRY(set_device(self, name->device));
  td_name_review_files(name);
  if (!name->queue && !name->value) return await_opening(self, name);
  Td__PublishedList__Item *item = describe(scratch, name);
  if (name->value) TD_TRY(td_value_shape_message(scratch, name->value, &item->shape));
  if (name->details) {
    item->n_leaf_names = name->details->leaf_name_count;
    item->leaf_names = name->details->leaf_names;
    item->metadata = name->details->metadata;
  }
  if (call->target_case == TD__LOOKUP__TARGET_CHANNEL) {
    TD_TRY(td_port_attach(request->client, self->channel, name->queue));
    td_queue_discard_file(name->queue);
  }
  td_slot_set_value(output_of(request), name->value);
  td_request_finish(request, respond(request, 1, &item));
  return NULL;
}

static td_status start_lookup(td_request *request, const void *message) {
  const Td__Lookup *call = message;
  if (call->target_case == TD__LOOKUP__TARGET_HANDLE) {
    TD_TRY(td_request_bind_one(request, (td_handles){0}, call->handle, 0));
  }
  finder *self = (finder *)request;
  TD_TRY(td_name_request_start(&self->head, call->name));
  self->call = *call;
  self->call.name = self->head.text;
  if (call->target_case == TD__LOOKUP__TARGET_CHANNEL) self->channel = call->channel->number;
  return NULL;
}

static const char *describe_lookup(const td_request *request) {
  (void)request;
  return "waits for the disk";
}

const td_call td_lookup_call = {.bytes = sizeof(finder),
                                .start = start_lookup,
                                .advance = advance_lookup,
                                .describe = describe_lookup,
                                .finished = td_name_request_finished};

// ---- ListPublished ----

static td_status list_published(td_request *request, const void *message) {
  td_service *service = request->client->service;
  TD_VECTOR(Td__PublishedList__Item *) items = {0};
  for (td_name *name = service->names; name && items.count < ITEMS_PER_LIST; name = name->next) {
    if (name->number <= ((const Td__ListPublished *)message)->after || !can_see(request->client, name)) continue;
    TD_PUSH(&service->scratch, &items, describe(&service->scratch, name));
  }
  return respond(request, items.count, items.items);
}

const td_call td_list_published_call = {.bytes = sizeof(td_request), .start = list_published};
