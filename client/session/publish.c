// Values and queues by name.
#include "client/session/answers.h"
#include "client/session/call.h"
#include "client/session/infeeds.h"
#include "client/session/origins.h"
#include "client/session/send.h"
#include "client/session/strings.h"

static td_status publish(td_session *session, Td__Publish *body, const char *name, const td_publish_options *options) {
  body->name = (char *)name;
  if (options) {
    body->shared = options->shared;
    body->replace = options->replace;
    body->memory_only = options->memory_only;
    body->n_leaf_names = td_count_strings(options->leaf_names);
    body->leaf_names = (char **)options->leaf_names;
    if (options->metadata) body->metadata = (char *)options->metadata;
  }
  return td_make_call(session, TD_CALL(PUBLISH, publish, body), NULL);
}

td_status td_publish(td_session *session, const char *name, td_handle value, const td_publish_options *options) {
  Td__Publish body = TD__PUBLISH__INIT;
  body.subject_case = TD__PUBLISH__SUBJECT_HANDLE;
  body.handle = value;
  return publish(session, &body, name, options);
}

td_status td_publish_queue(td_session *session, const char *name, td_feed_queue queue,
                           const td_publish_options *options) {
  Td__Queue subject = td_queue_message(queue);
  Td__Publish body = TD__PUBLISH__INIT;
  body.subject_case = TD__PUBLISH__SUBJECT_QUEUE;
  body.queue = &subject;
  session->shares_queues = true;
  TD_TRY(publish(session, &body, name, options));
  return td_infeeds_name(session, queue, name);
}

td_status td_unpublish(td_session *session, const char *name) {
  Td__Unpublish body = TD__UNPUBLISH__INIT;
  body.name = (char *)name;
  TD_TRY(td_make_call(session, TD_CALL(UNPUBLISH, unpublish, &body), NULL));
  td_infeeds_forget_name(session, name);
  return NULL;
}

static td_published describe(const Td__PublishedList__Item *item) {
  return (td_published){.user = item->user,
                        .name = item->name,
                        .shared = item->shared,
                        .is_queue = item->is_queue,
                        .device = item->device,
                        .bytes = item->bytes,
                        .summary = item->summary,
                        .seconds = item->seconds,
                        .leaf_name_count = item->n_leaf_names,
                        .leaf_names = (const char *const *)item->leaf_names,
                        .metadata = item->metadata,
                        .is_stored = item->is_stored,
                        .is_damaged = item->is_damaged};
}

typedef struct found_name {
  td_published **about;  // May be NULL.
  uint64_t version;
  uint32_t device;
} found_name;

static td_status deliver_item(td_future *future) {
  found_name *found = future->result;
  const Td__PublishedList *list = future->response->published;
  if (list->n_items != 1) return td_error(TD_INTERNAL, "the server described %zu names for one", list->n_items);
  td_published about = describe(list->items[0]);
  const td_shape *shape = NULL;
  if (!about.is_queue) TD_TRY(td_shape_from_proto(&future->arena, list->items[0]->shape, &shape));
  if (shape) about.shape = *shape;
  found->version = list->items[0]->version;
  found->device = about.device;
  if (found->about) *found->about = td_answer_from(&future->arena, &about, sizeof about);
  return NULL;
}

static td_status look_up(td_session *session, Td__Lookup *body, const char *name, td_published **about) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_PUBLISHED, NULL, deliver_item};
  body->name = (char *)name;
  if (about) *about = NULL;
  found_name found = {about};
  td_client_call *call = TD_CALL(LOOKUP, lookup, body, .answer = &answer, .result = &found);
  TD_TRY(td_make_call(session, call, NULL));
  if (body->target_case == TD__LOOKUP__TARGET_HANDLE)
    td_origins_note_lookup(session, call, found.version, found.device);
  return NULL;
}

td_status td_lookup(td_session *session, const char *name, td_handle *value, td_published **about) {
  Td__Lookup body = TD__LOOKUP__INIT;
  if (!value) return look_up(session, &body, name, about);
  body.target_case = TD__LOOKUP__TARGET_HANDLE;
  body.handle = ++session->last_id;
  td_status status = look_up(session, &body, name, about);
  if (status) td_release(session, body.handle);
  *value = status ? 0 : body.handle;
  return status;
}

td_status td_attach_queue(td_session *session, const char *name, int64_t channel, td_feed_queue *queue) {
  Td__Channel target = TD__CHANNEL__INIT;
  target.number = channel;
  Td__Lookup body = TD__LOOKUP__INIT;
  body.target_case = TD__LOOKUP__TARGET_CHANNEL;
  body.channel = &target;
  td_published *about = NULL;
  TD_TRY(look_up(session, &body, name, &about));
  session->shares_queues = true;
  *queue = (td_feed_queue){about->device, channel};
  td_free(about);
  return td_infeeds_name(session, *queue, name);
}

typedef struct listing {
  td_arena arena;
  TD_VECTOR(td_published) items;
  uint64_t last_number;
  td_published_list **list;
  const Td__PublishedList *part;
} listing;

static td_status keep_part(void *context) {
  listing *all = context;
  for (size_t i = 0; i < all->part->n_items; i++) {
    const Td__PublishedList__Item *item = all->part->items[i];
    td_published kept = describe(item);
    kept.user = td_arena_printf(&all->arena, "%s", item->user);
    kept.name = td_arena_printf(&all->arena, "%s", item->name);
    kept.summary = td_arena_printf(&all->arena, "%s", item->summary);
    kept.leaf_name_count = 0;
    kept.leaf_names = NULL;
    kept.metadata = "";
    TD_PUSH(&all->arena, &all->items, kept);
    all->last_number = item->number;
  }
  if (all->part->n_items) return NULL;
  *all->list =
      td_answer_from(&all->arena, &(td_published_list){all->items.count, all->items.items}, sizeof **all->list);
  return NULL;
}

static td_status deliver_part(td_future *future) {
  listing *all = future->result;
  all->part = future->response->published;
  return td_arena_guard(&all->arena, keep_part, all);
}

td_status td_list_published(td_session *session, td_published_list **list) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_PUBLISHED, NULL, deliver_part};
  listing all = {.list = list};
  td_status status = NULL;
  for (*list = NULL; !status && !*list;) {
    Td__ListPublished body = TD__LIST_PUBLISHED__INIT;
    body.after = all.last_number;
    status =
        td_make_call(session, TD_CALL(LIST_PUBLISHED, list_published, &body, .answer = &answer, .result = &all), NULL);
  }
  td_arena_free(&all.arena);
  return status;
}
