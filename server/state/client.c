#include "server/state/client.h"

#include <stdlib.h>

#include "server/net/ring.h"

td_client *td_client_create(td_service *service) {
  td_client *client = calloc(1, sizeof *client);
  if (!client) return NULL;
  client->service = service;
  client->number = ++service->counters.connections;
  client->connect_time = uv_hrtime();
  client->references = 1;
  DL_APPEND(service->clients, client);
  DL_APPEND2(service->strangers, client, older_stranger, newer_stranger);
  service->stranger_count++;
  service->open_clients++;
  service->has_chores = true;
  return client;
}

void td_client_unlist_stranger(td_client *client) {
  if (!client->older_stranger) return;
  DL_DELETE2(client->service->strangers, client, older_stranger, newer_stranger);
  client->older_stranger = NULL;
  client->service->stranger_count--;
}

void td_client_adopt(td_client *client, td_user *user) {
  td_client_unlist_stranger(client);
  client->user = user;
  user->clients++;
  user->open_clients++;
  client->connection.account = td_client_account(client);
  td_memory_charge(td_client_account(client), TD_RECORDS, sizeof *client);
}

void td_client_release(td_client *client) {
  if (--client->references) return;
  for (size_t i = 0; i < client->device_count; i++) {
    const td_lane *lane = &client->lanes[i];
    if (lane->stream) lane->place->device->calls->close_stream(lane->stream);
  }
  for (size_t i = 0; client->user && i < client->service->device_count; i++) {
    td_device *device = client->user->places[i].device;
    if (client->connection.ring && device->calls->unpin) device->calls->unpin(device, &client->connection.ring->memory);
  }
  td_connection_close_ring(&client->connection);
  if (client->user) {
    td_memory_refund(td_client_account(client), TD_RECORDS,
                     sizeof *client + client->device_count * sizeof *client->lanes);
    client->service->has_chores |= !--client->user->clients;
  }
  DL_DELETE(client->service->clients, client);
  td_status_free(client->refused.cause);
  free(client->lanes);
  free(client);
}

void td_client_hold(td_client *client, bool is_added) {
  client->holds = is_added ? client->holds + 1 : client->holds - 1;
  td_connection_hold(&client->connection, client->holds != 0);
}

bool td_client_runs_on(const td_client *client, uint32_t place) {
  for (size_t i = 0; i < client->device_count; i++) {
    if (client->lanes[i].running && client->lanes[i].place->number == place) return true;
  }
  return false;
}

uint64_t td_client_busy_ns(const td_client *client) {
  uint64_t now = uv_hrtime(), busy_ns = client->busy_ns;
  for (size_t i = 0; i < client->device_count; i++) {
    if (client->lanes[i].running && !client->lanes[i].is_led) busy_ns += now - client->lanes[i].busy_since;
  }
  return busy_ns;
}

void td_log_client(const td_client *client, td_topic topic, td_level level, const char *event, td_log_fields fields) {
  td_user *user = client->user;
  if (!td_log_shows(level)) return;
  if (!td_log_spend(user ? &user->log_budgets[topic] : &client->service->stranger_log_budget)) {
    client->service->has_chores = true;
    return;
  }
  const td_peer *peer = &client->peer;
  td_log(level, event,
         TD_LOG_FIELDS(TD_LOG_COUNT("client", client->number), TD_LOG_TEXT("user", user ? user->name.text : NULL),
                       TD_LOG_UNLESS_0("pid", peer->pid), TD_LOG_TEXT("peer", peer->is_tcp ? peer->address : NULL),
                       TD_LOG_TEXT("name", user ? client->name : NULL)),
         fields);
}
