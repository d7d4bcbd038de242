#include "client/pjrt/visible.h"

#include <stdlib.h>
#include <string.h>

static td_status choose_one(pjrt_client *client, uint32_t number, pjrt_device_numbers *chosen) {
  size_t count = 0;
  const td_device_description *listed = td_list_devices(client->session, &count);
  if (number >= count) return td_error(TD_UNAVAILABLE, "the server names a device that it did not list");
  for (size_t i = 0; i < chosen->count; i++) {
    if (chosen->items[i] == number) return td_invalid("%s is named twice", listed[number].kind);
  }
  TD_PUSH(&client->arena, chosen, number);
  return NULL;
}

static td_status choose_kind(pjrt_client *client, const char *kind, pjrt_device_numbers *chosen) {
  size_t count = 0;
  const td_device_description *listed = td_list_devices(client->session, &count);
  for (uint32_t number = 0; number < count; number++) {
    if (strcmp(listed[number].kind, kind) == 0) TD_TRY(choose_one(client, number, chosen));
  }
  return NULL;
}

static size_t count_cpus(const pjrt_client *client) {
  size_t count = 0, cpus = 0;
  const td_device_description *listed = td_list_devices(client->session, &count);
  for (size_t i = 0; i < count; i++) cpus += strcmp(listed[i].kind, "cpu") == 0;
  return cpus;
}

// A bare `cpu` stands for all that TENSORD_CPU_DEVICES asks for.
static td_status choose_named(pjrt_client *client, char *names, pjrt_device_numbers *chosen) {
  char *rest = NULL;
  for (char *name = strtok_r(names, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
    uint32_t number = 0;
    bool is_all_cpus = strcmp(name, "cpu") == 0 && count_cpus(client);
    if (!is_all_cpus) TD_TRY(td_find_device(client->session, name, &number));
    TD_TRY(is_all_cpus ? choose_kind(client, name, chosen) : choose_one(client, number, chosen));
  }
  return NULL;
}

// JAX takes a backend's devices to be alike, so by default it gets those of one kind: the CPU devices of a client that
// has asked for several, or else the first kind, which is the fastest.
td_status pjrt_choose_devices(pjrt_client *client, pjrt_device_numbers *chosen) {
  const char *variable = getenv("TENSORD_DEVICES");
  char *names = td_arena_printf(&client->arena, "%s", variable ? variable : "");
  TD_TRY(td_status_prefix(choose_named(client, names, chosen), "TENSORD_DEVICES"));
  if (chosen->count) return NULL;
  size_t count = 0;
  const td_device_description *listed = td_list_devices(client->session, &count);
  if (!count) return td_error(TD_UNAVAILABLE, "the server has no device");
  return choose_kind(client, count_cpus(client) > 1 ? "cpu" : listed[0].kind, chosen);
}
