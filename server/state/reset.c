#include "server/state/reset.h"

#include "server/state/queue.h"
#include "server/state/turn.h"

static void fail(td_request *request, td_status reason) {
  request->is_failure_told = true;
  td_request_finish(request, td_status_clone(reason));
}

static void fail_parts(td_turn *list, td_status reason) {
  td_turn *turn = NULL, *next = NULL;
  DL_FOREACH_SAFE(list, turn, next) {
    if (turn->request.is_part) fail(&turn->request, reason);
  }
}

static bool is_among(uint32_t device, uint32_t wanted) {
  return wanted == device || wanted == TD_EVERY_DEVICE;
}

void td_client_fail_requests(td_client *client, uint32_t device, const td_request *spared, td_status reason) {
  // The newest first, so that finishing one never finishes another that is yet to be visited.
  td_request *request = client->requests;
  while (request && request->hh.next) request = request->hh.next;
  for (td_request *older = NULL; request; request = older) {
    older = request->hh.prev;
    if (is_among(request->device, device) && request != spared) fail(request, reason);
  }
  for (uint32_t i = 0; i < client->device_count; i++) {
    if (!is_among(i, device)) continue;
    fail_parts(client->lanes[i].waiting, reason);
    fail_parts(client->lanes[i].running, reason);
  }
}

void td_client_reset_device(td_client *client, uint32_t device, const td_request *spared, td_status reason) {
  td_client_fail_requests(client, device, spared, reason);
  td_slot *slot = NULL, *next = NULL;
  HASH_ITER(hh, client->handles, slot, next) {
    if (is_among(slot->device, device)) td_client_unregister(client, slot->handle);
  }
  for (uint32_t i = 0; i < client->device_count; i++) {
    if (is_among(i, device)) td_ports_close(client, i);
  }
}
