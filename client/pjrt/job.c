#include "client/pjrt/job.h"

#include "client/pjrt/calls.h"
#include "client/pjrt/device.h"
#include "client/pjrt/error.h"
#include "client/pjrt/visible.h"
#include "core/base/message.h"
#include "proto/pjrt.pb-c.h"

// How long the other processes may take to connect to their servers.
enum { JOIN_TIMEOUT_MS = 120000 };

const pjrt_named_value *pjrt_find_option(const pjrt_create_args *args, const char *name, unsigned type) {
  const pjrt_named_value *options = args->options.items;
  for (size_t i = 0; i < args->options.count; i++) {
    pjrt_text found = options[i].name;
    if (options[i].type != type || found.size != strlen(name)) continue;
    if (memcmp(found.bytes, name, found.size) == 0) return &options[i];
  }
  return NULL;
}

static int integer_option(const pjrt_create_args *args, const char *name, int otherwise) {
  const pjrt_named_value *option = pjrt_find_option(args, name, PJRT_INT64);
  return option ? (int)option->integer : otherwise;
}

static pjrt_text key_of(pjrt_client *client, int process) {
  return pjrt_text_of(td_arena_printf(&client->arena, "tensord/devices/%d", process));
}

static td_status announce(pjrt_client *client, const pjrt_store *store, pjrt_device_numbers chosen) {
  const td_device_description *listed = td_list_devices(client->session, &(size_t){0});
  Td__ProcessDevices list = TD__PROCESS_DEVICES__INIT;
  list.devices = TD_NEW(&client->arena, Td__ProcessDevices__Device *, chosen.count);
  for (; list.n_devices < chosen.count; list.n_devices++) {
    const td_device_description *described = &listed[chosen.items[list.n_devices]];
    Td__ProcessDevices__Device *device = TD_NEW(&client->arena, Td__ProcessDevices__Device, 1);
    td__process_devices__device__init(device);
    device->kind = (char *)described->kind;
    device->ordinal = described->ordinal;
    device->description = (char *)described->description;
    list.devices[list.n_devices] = device;
  }
  td_bytes bytes = td_message_pack(&client->arena, &list.base);
  pjrt_error_maker maker = pjrt_make_error;
  pjrt_put_args put = {
      {sizeof put}, key_of(client, client->process), {bytes.data, bytes.size}, &maker, store->put_user};
  return pjrt_status_from(store->put(&put));
}

static td_status learn_of(pjrt_client *client, const pjrt_store *store, int process, ProtobufCMessage **list) {
  pjrt_error_maker maker = pjrt_make_error;
  pjrt_get_args get = {{sizeof get}, key_of(client, process), JOIN_TIMEOUT_MS, &maker, store->get_user};
  TD_TRY(pjrt_status_from(store->get(&get)));
  td_bytes bytes = {TD_COPY(&client->arena, char, get.value.bytes, get.value.size), get.value.size};
  get.free((char *)get.value.bytes);
  return td_message_unpack(&client->arena, &td__process_devices__descriptor, bytes, list);
}

static void add_others(pjrt_client *client, int process, const Td__ProcessDevices *list) {
  td_device_description *described = TD_NEW(&client->arena, td_device_description, list->n_devices);
  for (size_t i = 0; i < list->n_devices; i++) {
    const Td__ProcessDevices__Device *device = list->devices[i];
    described[i] = (td_device_description){device->kind, device->ordinal, device->description};
    pjrt_device_new(client, process, &described[i]);
  }
}

td_status pjrt_find_devices(pjrt_client *client, const pjrt_create_args *args) {
  td_arena *arena = &client->arena;
  int processes = integer_option(args, "num_nodes", 1);
  client->process = integer_option(args, "node_id", 0);
  if (client->process < 0 || client->process >= processes || (processes > 1 && !args->store.get)) {
    return td_invalid("process %d of %d cannot join a job", client->process, processes);
  }
  pjrt_device_numbers chosen = {0};
  TD_TRY(pjrt_choose_devices(client, &chosen));
  if (processes > 1) TD_TRY(announce(client, &args->store, chosen));
  ProtobufCMessage **lists = TD_NEW(arena, ProtobufCMessage *, (size_t)processes);
  size_t total = chosen.count;
  for (int process = 0; process < processes; process++) {
    if (process == client->process) continue;
    TD_TRY(td_status_prefix(learn_of(client, &args->store, process, &lists[process]),
                            "cannot learn the devices of process %d", process));
    total += ((Td__ProcessDevices *)lists[process])->n_devices;
  }
  client->all_devices = TD_NEW(arena, pjrt_device *, total);
  client->devices = TD_NEW(arena, pjrt_device *, chosen.count);
  client->memories = TD_NEW(arena, pjrt_memory *, chosen.count * PJRT_MEMORY_KINDS);
  for (int process = 0; process < processes; process++) {
    if (lists[process]) add_others(client, process, (Td__ProcessDevices *)lists[process]);
    for (size_t i = 0; !lists[process] && i < chosen.count; i++) pjrt_local_device_new(client, chosen.items[i]);
  }
  return NULL;
}
