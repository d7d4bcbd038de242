// Connecting a client, with its devices and its follower, and closing it.
#include "client/pjrt/calls.h"
#include "client/pjrt/device.h"
#include "client/pjrt/job.h"
#include "client/pjrt/outcome.h"
#include "client/session/session.h"
#include "client/session/threads.h"

// How far dispatch may run ahead of the server: a share of the smallest device's memory, up to a size.
enum { AHEAD_SHARE = 8, MOST_BYTES_AHEAD = 1 << 30 };

typedef struct opening {
  pjrt_client *client;
  const pjrt_create_args *args;
} opening;

static td_status find_devices(void *context) {
  const opening *self = context;
  pjrt_client *client = self->client;
  TD_TRY(pjrt_find_devices(client, self->args));
  client->most_ahead = MOST_BYTES_AHEAD;
  for (size_t i = 0; i < client->device_count; i++) {
    client->most_ahead = TD_MIN(client->most_ahead, client->devices[i]->described->memory_limit / AHEAD_SHARE);
  }
  return NULL;
}

static td_status open_client(pjrt_client *client, const pjrt_create_args *args) {
  const pjrt_named_value *given = pjrt_find_option(args, "client_name", PJRT_STRING);
  char name[256];
  if (given) snprintf(name, sizeof name, "%.*s", (int)TD_MIN(given->count, sizeof name - 1), given->string);
  TD_TRY(td_connect(&(td_connect_options){.private_by_default = true, .name = given ? name : NULL}, &client->session));
  client->session->defaults_to_tf32 = true;  // As JAX defines its default precision on a GPU.
  TD_TRY(td_arena_guard(&client->arena, find_devices, &(opening){client, args}));
  if (!(client->success = pjrt_outcome_new(client))) return td_out_of_memory();
  pjrt_outcome_finish(client->success, NULL);
  int error = td_start_thread(&client->follower, pjrt_follow_outcomes, client);
  return error ? td_error(TD_RESOURCE_EXHAUSTED, "no thread: %s", strerror(error)) : NULL;
}

td_status pjrt_client_create(pjrt_create_args *args) {
  pjrt_client *client = pjrt_client_new();
  if (!client) return td_out_of_memory();
  td_status status = open_client(client, args);
  if (status) {
    pjrt_outcome_release(client->success);
    pjrt_client_release(client);
    return status;
  }
  pjrt_newest_client = args->out = client;
  return NULL;
}

// The host threads are not waited for: they may want Python's lock, which the caller may hold.
td_status pjrt_client_destroy(pjrt_object_args *args) {
  pjrt_client *client = args->self;
  if (!client || pjrt_is_inherited(client)) return NULL;
  atomic_compare_exchange_strong(&pjrt_newest_client, &(pjrt_client *){client}, NULL);
  td_hang_up(client->session);
  pthread_mutex_lock(&client->lock);
  client->is_closing = true;
  pthread_cond_signal(&client->wake_follower);
  for (size_t i = 0; i < client->device_count; i++) pthread_cond_signal(&client->devices[i]->host_work);
  pthread_mutex_unlock(&client->lock);
  pthread_join(client->follower, NULL);
  pjrt_outcome_release(client->success);
  pjrt_client_release(client);
  return NULL;
}
