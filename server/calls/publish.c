// The calls about names, and who may make them.
#include <string.h>

#include "core/base/message.h"
#include "core/base/plain_text.h"
#include "server/arrays/parking.h"
#include "server/arrays/shape_message.h"
#include "server/calls/calls.h"
#include "server/calls/pinning.h"
#include "server/state/binding.h"
#include "server/state/names.h"

enum { ITEMS_PER_LIST = 4096 };

static td_status check_name(const char *text) {
  size_t length = strlen(text);
  if (!length || length > TD_MAX_PUBLISHED_NAME_BYTES) {
    return td_invalid("a name has 1 to %d bytes, not %zu", TD_MAX_PUBLISHED_NAME_BYTES, length);
  }
  TD_REQUIRE(td_is_plain_text(text), "a name must be UTF-8, and cannot have control characters or format characters");
  TD_REQUIRE(!strchr(text, ':'), "%s cannot be published: ':' is only for looking up USER:NAME", text);
  return NULL;
}

static bool can_see(const td_client *client, const td_name *name) {
  return name->is_shared || name->user == client->user || client->is_operator;
}

// Another user's private name is as good as absent.
static td_status find_name(const td_client *client, const char *text, td_name **name) {
  const char *colon = strrchr(text, ':');
  const td_user *user = client->user;
  if (colon) {
    user = td_user_find(client->service, td_arena_printf(&client->service->scratch, "%.*s", (int)(colon - text), text));
  }
  *name = td_name_find(user, colon ? colon + 1 : text);
  if (*name && can_see(client, *name)) return NULL;
  td_arena *scratch = &client->service->scratch;
  const char *shown = td_plain_text(scratch, td_arena_printf(scratch, "%.400s", text));
  return td_error(TD_NOT_FOUND, "nothing is published as %s%s", shown, colon ? ", or it is not shared" : "");
}

static uint64_t data_bytes(const td_name *name) {
  const td_queue *queue = name->queue;
  if (!queue) return name->value->bytes;
  return queue->in.cost + queue->out.cost - (queue->in.count + queue->out.count) * td_feed_cost(0);
}

static void log_change(const td_request *request, const char *event, const td_name *name) {
  TD_LOG_CLIENT(request->client, TD_TOPIC_CHANGES, TD_INFO, event, TD_LOG_COUNT("request", request->id),
                TD_LOG_TEXT("owner", name->user->name.text), TD_LOG_TEXT("published", name->text),
                TD_LOG_TEXT("kind", name->queue ? "queue" : "value"),
                TD_LOG_TEXT("access", name->is_shared ? "shared" : "private"),
                TD_LOG_TEXT("device", request->client->service->places[name->device].name),
                TD_LOG_COUNT("bytes", data_bytes(name)));
}

// ---- Publish ----

typedef struct publisher {
  td_request request;
  td_name *draft;
  bool replaces;
} publisher;

static td_status start_publish(td_request *request, const void *message) {
  const Td__Publish *call = message;
  publisher *self = (publisher *)request;
  self->replaces = call->replace;
  TD_TRY(check_name(call->name));
  TD_TRY(td_name_create(request->client->user, call, &self->draft));
  if (call->subject_case != TD__PUBLISH__SUBJECT_QUEUE) {
    TD_TRY(td_request_bind(request, (td_handles){1, &call->handle}, (td_handles){0}));
    return td_request_check_input(request, 0, false);
  }
  td_port *port = NULL;
  TD_TRY(td_request_set_device(request, call->queue->device));
  TD_TRY(td_port_find(request, call->queue->channel, &port));
  if (port->queue->account != td_client_account(request->client)) {
    return td_error(TD_PERMISSION_DENIED, "the queue is another user's");
  }
  self->draft->queue = port->queue;
  port->queue->references++;
  return NULL;
}

// What a guest publishes must not depend on the guest's executor, or on a GPU, any more.
static td_status take_value(td_request *request, td_name *name) {
  td_value *value = request->inputs[0]->value;
  td_blocks blocks = td_value_blocks(td_request_scratch(request), value);
  if (name->leaf_name_count && name->leaf_name_count != blocks.count) {
    return td_invalid("the value has %zu leaves, but %zu names were given for them", blocks.count,
                      name->leaf_name_count);
  }
  for (size_t i = 0; i < blocks.count; i++) {
    if (blocks.items[i]) blocks.items[i]->was_published = true;
  }
  td_parking_progress progress = {0};
  if (!name->user->owns_server) TD_TRY(td_blocks_make_safe(blocks, &progress));
  if (progress.is_moving) {
    td_request_await_move(request);
    return NULL;
  }
  if (progress.lacking_bytes || progress.lacking_besides) {
    td_survey need = {.bytes = progress.lacking_bytes, .others_bytes = progress.lacking_besides};
    bool has_room = false;
    TD_TRY(td_request_find_room(request, td_client_account(request->client), need, "the server's copy of the value",
                                NULL, &has_room));
    if (has_room) td_request_wake(request);
    return NULL;
  }
  if (td_value_find_loss(value)) return td_status_clone(td_value_find_loss(value));
  td_bundle_blocks(td_request_place(request), blocks, name->is_shared);
  name->value = td_value_retain(value);
  return NULL;
}

static td_status advance_publish(td_request *request) {
  publisher *self = (publisher *)request;
  if (!td_request_await_inputs(request, false)) return NULL;
  td_name *name = self->draft;
  if (!self->replaces && td_name_find(name->user, name->text)) {
    return td_error(TD_ALREADY_EXISTS, "%s is published already", name->text);
  }
  if (!name->queue) TD_TRY(take_value(request, name));
  if (!name->queue && !name->value) return NULL;
  name->device = request->device;
  TD_TRY(td_name_add(request->client->service, name));
  self->draft = NULL;
  log_change(request, "publish", name);
  td_request_finish(request, NULL);
  return NULL;
}

static void destroy_publisher(td_request *request) {
  if (((publisher *)request)->draft) td_name_free(((publisher *)request)->draft);
}

const td_call td_publish_call = {
    .bytes = sizeof(publisher), .start = start_publish, .advance = advance_publish, .destroy = destroy_publisher};

// ---- The other calls ----

static Td__PublishedList__Item *describe(td_arena *arena, const td_name *name) {
  Td__PublishedList__Item *item = td_message_new(arena, &td__published_list__item__descriptor);
  const td_queue *queue = name->queue;
  item->number = name->number;
  item->user = name->user->name.text;
  item->name = name->text;
  item->shared = name->is_shared;
  item->is_queue = queue != NULL;
  item->device = name->device;
  item->bytes = data_bytes(name);
  item->seconds = (double)(uv_hrtime() - name->time) / 1e9;
  item->summary = queue ? td_arena_printf(arena, "queue: %" PRIu64 " in%s, %" PRIu64 " out", queue->in.count,
                                          queue->is_closed ? " (closed)" : "", queue->out.count)
                        : td_arena_printf(arena, "%s", td_shape_brief(&name->value->shape).text);
  return item;
}

static td_status respond(td_request *request, size_t count, Td__PublishedList__Item **items) {
  Td__PublishedList list = TD__PUBLISHED_LIST__INIT;
  list.n_items = count;
  list.items = items;
  return td_request_respond(request, TD_RESPONSE(PUBLISHED, published, &list));
}

static td_status find_version(const td_client *client, const Td__Lookup *call, td_name **name) {
  td_status status = find_name(client, call->name, name);
  if (!call->version || (!status && describe(&client->service->scratch, *name)->version == call->version))
    return status;
  const char *change = status ? "is no longer published" : "has been replaced";
  td_status_free(status);
  return td_error(TD_DATA_LOSS, "the server restarted, and %.400s, which this array is from, %s", call->name, change);
}

static td_status lookup(td_request *request, const void *message) {
  const Td__Lookup *call = message;
  td_client *client = request->client;
  bool wants_value = call->target_case == TD__LOOKUP__TARGET_HANDLE;
  bool wants_queue = call->target_case == TD__LOOKUP__TARGET_CHANNEL;
  if (wants_value) TD_TRY(td_request_bind_one(request, (td_handles){0}, call->handle, 0));
  td_name *name = NULL;
  TD_TRY(find_version(client, call, &name));
  if (!name->is_shared && name->user != client->user) {
    return td_error(TD_PERMISSION_DENIED, "%s is not shared: an operator can only list and remove it", call->name);
  }
  if (name->queue ? wants_value : wants_queue) {
    return td_invalid("%s is %s", call->name, name->queue ? "a queue, not a value" : "a value, not a queue");
  }
  Td__PublishedList__Item *item = describe(&client->service->scratch, name);
  if (name->value) TD_TRY(td_value_shape_message(&client->service->scratch, name->value, &item->shape));
  item->n_leaf_names = name->leaf_name_count;
  item->leaf_names = name->leaf_names;
  item->metadata = name->metadata;
  if (wants_queue) TD_TRY(td_port_attach(client, call->channel->number, name->queue));
  if (wants_value) {
    request->device = request->outputs[0]->device = name->device;
    td_slot_set_value(request->outputs[0], name->value);
  }
  return respond(request, 1, &item);
}

static td_status unpublish(td_request *request, const void *message) {
  const char *text = ((const Td__Unpublish *)message)->name;
  td_name *name = NULL;
  TD_TRY(find_name(request->client, text, &name));
  if (name->user != request->client->user && !request->client->is_operator) {
    return td_error(TD_PERMISSION_DENIED, "only its user or an operator can remove %s", text);
  }
  log_change(request, "unpublish", name);
  td_name_remove(request->client->service, name);
  return NULL;
}

static td_status list_published(td_request *request, const void *message) {
  td_service *service = request->client->service;
  TD_VECTOR(Td__PublishedList__Item *) items = {0};
  for (const td_name *name = service->names; name && items.count < ITEMS_PER_LIST; name = name->next) {
    if (name->number <= ((const Td__ListPublished *)message)->after || !can_see(request->client, name)) continue;
    TD_PUSH(&service->scratch, &items, describe(&service->scratch, name));
  }
  return respond(request, items.count, items.items);
}

const td_call td_lookup_call = {.bytes = sizeof(td_request), .start = lookup};
const td_call td_unpublish_call = {.bytes = sizeof(td_request), .start = unpublish};
const td_call td_list_published_call = {.bytes = sizeof(td_request), .start = list_published};
