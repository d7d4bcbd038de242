// Asking about the server.
#include <string.h>

#include "client/session/answers.h"
#include "client/session/call.h"

static td_status deliver_first_device(td_future *future) {
  const Td__DeviceList *list = future->response->devices;
  if (!list->n_devices) return td_error(TD_NOT_FOUND, "the server has no such device");
  *(uint32_t *)future->result = list->devices[0]->id;
  return NULL;
}

td_status td_find_device(td_session *session, const char *name, uint32_t *device) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_DEVICES, NULL, deliver_first_device};
  Td__GetDeviceHandles body = TD__GET_DEVICE_HANDLES__INIT;
  body.name = (char *)name;
  *device = 0;
  td_client_call *call = TD_CALL(GET_DEVICE_HANDLES, get_device_handles, &body, .answer = &answer, .result = device);
  return td_make_call(session, call, NULL);
}

static td_status deliver_all_devices(td_future *future) {
  td_contact *contact = &future->session->contact;
  uint32_t wanted = *(const uint32_t *)future->result, found = 0;
  const Td__DeviceList *list = future->response->devices;
  for (size_t i = 0; i < list->n_devices; i++) found += strcmp(list->devices[i]->kind, "cpu") == 0;
  if (found < wanted) return td_error(TD_UNIMPLEMENTED, "the server is too old to give a client several CPU devices");
  td_keep_devices(future);
  contact->cpu_devices = TD_MAX(contact->cpu_devices, wanted);
  return NULL;
}

td_status td_want_cpu_devices(td_session *session, uint32_t count) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_DEVICES, NULL, deliver_all_devices};
  Td__GetDeviceHandles body = TD__GET_DEVICE_HANDLES__INIT;
  body.cpu_devices = count;
  return td_make_call(
      session, TD_CALL(GET_DEVICE_HANDLES, get_device_handles, &body, .answer = &answer, .result = &count), NULL);
}

static td_status deliver_report(td_future *future) {
  const Td__ServerStatus *status = future->response->status;
  td_server_report report = {.version = status->version,
                             .clients = status->clients,
                             .live_bytes = status->live_bytes,
                             .memory_limit = status->memory_limit,
                             .threads = status->threads,
                             .uptime_seconds = status->uptime_seconds,
                             .runs = status->runs,
                             .compiles = status->compiles,
                             .cache_hits = status->cache_hits,
                             .cache_entries = status->cache_entries,
                             .cache_bytes = status->cache_bytes,
                             .device_count = status->n_devices,
                             .devices = td_describe_devices(&future->arena, status->n_devices, status->devices),
                             .user = status->user,
                             .is_operator = status->is_operator,
                             .library_calls = status->library_calls,
                             .library_fallbacks = status->library_fallbacks,
                             .graph_hits = status->graph_hits,
                             .graph_misses = status->graph_misses,
                             .stores_names = status->stores_names,
                             .store_fault = status->store_fault[0] ? status->store_fault : NULL,
                             .disk_used = status->disk_used,
                             .disk_limit = status->disk_limit};
  *(td_server_report **)future->result = td_answer_from(&future->arena, &report, sizeof report);
  return NULL;
}

td_status td_get_server_report(td_session *session, td_server_report **report) {
  static const td_answer_type answer = {TD__RESPONSE__BODY_STATUS, NULL, deliver_report};
  Td__GetStatus body = TD__GET_STATUS__INIT;
  *report = NULL;
  return td_make_call(session, TD_CALL(GET_STATUS, get_status, &body, .answer = &answer, .result = report), NULL);
}
