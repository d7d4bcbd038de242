#include "server/calls/status.h"

#include <string.h>

#include "server/calls/calls.h"
#include "server/compile/compiler.h"
#include "server/state/turn.h"

static bool device_matches(const Td__Device *device, const char *name) {
  char numbered[64];
  snprintf(numbered, sizeof numbered, "%s:%u", device->kind, device->ordinal);
  return !name[0] || strcmp(name, device->kind) == 0 || strcmp(name, numbered) == 0;
}

static Td__Device **list_devices(const td_client *client, const char *name, size_t *count) {
  Td__Device **devices = TD_NEW(&client->service->scratch, Td__Device *, client->device_count);
  *count = 0;
  for (uint32_t i = 0; i < client->device_count; i++) {
    const td_lane *lane = &client->lanes[i];
    Td__Device *device = td_place_describe(client->service, lane->place->number);
    device->id = i;
    device->ordinal = lane->ordinal;
    device->memory_limit = lane->place->memory->limit;
    if (device_matches(device, name)) devices[(*count)++] = device;
  }
  return devices;
}

td_status td_respond_with_devices(td_request *request, const char *name) {
  td_service *service = request->client->service;
  Td__DeviceList list = TD__DEVICE_LIST__INIT;
  list.server_id = service->id;
  list.devices = list_devices(request->client, name, &list.n_devices);
  if (!list.n_devices) {
    td_text choices = {0};
    for (size_t i = 0; i < request->client->device_count; i++) {
      const td_lane *lane = &request->client->lanes[i];
      td_text_printf(&service->scratch, &choices, "%s%s:%u", i ? ", " : "", lane->place->device->kind, lane->ordinal);
    }
    for (uint32_t i = 0; i < TD_MAX_GPUS; i++) {
      if (!service->gpu_refusals[i] || !device_matches(&(Td__Device){.kind = "cuda", .ordinal = i}, name)) continue;
      td_text_printf(&service->scratch, &choices, "; cuda:%u cannot be used: %s", i, service->gpu_refusals[i]);
    }
    return td_error(TD_NOT_FOUND, "this server has no device %.100s; it has %s", name, choices.items);
  }
  return td_request_respond(request, TD_RESPONSE(DEVICES, devices, &list));
}

static td_status get_device_handles(td_request *request, const void *message) {
  const Td__GetDeviceHandles *call = message;
  TD_TRY(td_lanes_grow(request->client, request->client->user, call->cpu_devices));
  return td_respond_with_devices(request, call->name);
}

static td_status get_status(td_request *request, const void *message) {
  (void)message;
  td_service *service = request->client->service;
  td_compiler_counts counts = td_compiler_count(service->compiler);
  Td__ServerStatus status = TD__SERVER_STATUS__INIT;
  status.version = TD_VERSION;
  status.clients = (uint32_t)service->open_clients - 1;
  for (size_t i = 0; i < service->memory_count; i++) status.live_bytes += service->memories[i].used[TD_LIVE];
  status.memory_limit = service->memories[0].limit;
  status.threads = (uint32_t)service->options->threads;
  status.user = request->client->user->name.text;
  status.is_operator = request->client->is_operator;
  status.uptime_seconds = (double)(uv_hrtime() - service->start_time) / 1e9;
  status.runs = service->counters.runs.count;
  status.compiles = counts.compiles;
  status.cache_hits = counts.cache_hits;
  status.cache_entries = counts.cache_entries;
  status.cache_bytes = counts.cache_bytes;
  const td_user *user = request->client->user;
  status.stores_names = service->store.folder != NULL;
  if (service->store.fault) status.store_fault = (char *)td_status_message(service->store.fault);
  status.disk_used = user->disk_used;
  status.disk_limit = user->disk_limit;
  td_gpu_totals gpus = {0};
  for (size_t i = 0; i < service->device_count; i++) td_gpu_totals_add(&gpus, service->places[i].device->gpu_counts);
  status.library_calls = gpus.library_calls;
  status.library_fallbacks = gpus.library_fallbacks;
  status.graph_hits = gpus.graph_hits;
  status.graph_misses = gpus.graph_misses;
  status.devices = list_devices(request->client, "", &status.n_devices);
  return td_request_respond(request, TD_RESPONSE(STATUS, status, &status));
}

const td_call td_get_device_handles_call = {.bytes = sizeof(td_request), .start = get_device_handles};
const td_call td_get_status_call = {.bytes = sizeof(td_request), .start = get_status};
