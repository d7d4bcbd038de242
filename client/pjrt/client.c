#include "client/pjrt/client.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/pjrt/calls.h"
#include "client/session/session.h"

_Atomic(pjrt_client *) pjrt_newest_client;

// ---- Forks ----

static unsigned forks;

// The server cancels a client's work when its socket closes, which a child's copy would put off.
static void begin_child(void) {
  const pjrt_client *client = pjrt_newest_client;
  if (client && !pjrt_is_inherited(client)) close(client->session->socket);
  forks++;
}

static void watch_forks(void) {
  pthread_atfork(NULL, NULL, begin_child);
}

bool pjrt_is_inherited(const pjrt_client *client) {
  return client->forks != forks;
}

td_status pjrt_check_process(const pjrt_client *client) {
  if (!pjrt_is_inherited(client)) return NULL;
  return td_error(TD_FAILED_PRECONDITION,
                  "a forked child cannot use its parent's connection to tensord: start it with 'spawn' instead");
}

// ---- Attachments ----

typedef struct pjrt_attachment {
  const void *object, *key;
  void *data;
  void (*destroy)(void *data);
  struct pjrt_attachment *next;
} attachment;

void pjrt_client_attach(pjrt_client *client, const void *object, const void *key, void *data,
                        void (*destroy)(void *data)) {
  attachment *added = malloc(sizeof *added);
  if (!added) return;
  pthread_mutex_lock(&client->lock);
  *added = (attachment){object, key, data, destroy, client->attachments};
  client->attachments = added;
  pthread_mutex_unlock(&client->lock);
}

void *pjrt_client_attached(pjrt_client *client, const void *object, const void *key) {
  pthread_mutex_lock(&client->lock);
  const attachment *found = client->attachments;
  while (found && (found->object != object || found->key != key)) found = found->next;
  pthread_mutex_unlock(&client->lock);
  return found ? found->data : NULL;
}

static void destroy_attachments(pjrt_client *client) {
  for (attachment *one = client->attachments, *next = NULL; one; one = next) {
    next = one->next;
    if (one->destroy) one->destroy(one->data);
    free(one);
  }
}

// ---- Life ----

pjrt_client *pjrt_client_new(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  pjrt_client *client = malloc(sizeof *client);
  if (!client) return NULL;
  *client = (pjrt_client){.references = 1,
                          .forks = forks,
                          .hosted_order = PTHREAD_MUTEX_INITIALIZER,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .wake_follower = PTHREAD_COND_INITIALIZER,
                          .finished = PTHREAD_COND_INITIALIZER};
  return client;
}

pjrt_client *pjrt_client_retain(pjrt_client *client) {
  client->references++;
  return client;
}

void pjrt_client_release(pjrt_client *client) {
  if (--client->references) return;
  destroy_attachments(client);
  td_disconnect(client->session);
  td_status_free(client->job_refusal);
  td_arena_free(&client->arena);
  free(client);
}

// ---- Getters ----

td_status pjrt_client_platform(pjrt_text_args *args) {
  args->out = pjrt_text_of("tensord");
  return NULL;
}

td_status pjrt_client_version(pjrt_text_args *args) {
  args->out = pjrt_text_of("tensord " TD_VERSION);
  return NULL;
}

td_status pjrt_client_process(pjrt_int_args *args) {
  args->out = ((pjrt_client *)args->self)->process;
  return NULL;
}

td_status pjrt_client_devices(pjrt_list_args *args) {
  const pjrt_client *client = args->self;
  args->out = (pjrt_list){client->all_devices, client->all_device_count};
  return NULL;
}

td_status pjrt_client_local_devices(pjrt_list_args *args) {
  const pjrt_client *client = args->self;
  args->out = (pjrt_list){client->devices, client->device_count};
  return NULL;
}

td_status pjrt_client_memories(pjrt_list_args *args) {
  const pjrt_client *client = args->self;
  args->out = (pjrt_list){client->memories, client->device_count * PJRT_MEMORY_KINDS};
  return NULL;
}

static td_status find_device(pjrt_device **devices, size_t count, pjrt_lookup_args *args) {
  if ((size_t)args->id >= count) return td_invalid("there is no device with the id %d", args->id);
  args->out = devices[args->id];
  return NULL;
}

td_status pjrt_client_device(pjrt_lookup_args *args) {
  return find_device(args->client->all_devices, args->client->all_device_count, args);
}

td_status pjrt_client_local_device(pjrt_lookup_args *args) {
  return find_device(args->client->devices, args->client->device_count, args);
}

td_status pjrt_client_assignment(pjrt_assignment_args *args) {
  size_t count = (size_t)args->replicas * (size_t)args->partitions;
  if (count > TD_MIN(args->room, args->client->all_device_count)) return td_invalid("there are not %zu devices", count);
  for (size_t i = 0; i < count; i++) args->ids[i] = (int)i;
  return NULL;
}
