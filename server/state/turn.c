#include "server/state/turn.h"

#include <stdlib.h>

void td_turn_move(td_turn *turn, td_turn **list) {
  td_lane *lane = td_request_lane(&turn->request);
  td_turn **old = turn->list;
  bool was_ahead = old == &lane->running || lane->waiting == turn;
  if (old) DL_DELETE(*old, turn);
  if (list) DL_APPEND(*list, turn);
  turn->list = list;
  if (list == &lane->running && !lane->running_count) lane->busy_since = uv_hrtime();
  lane->running_count += (list == &lane->running) - (old == &lane->running);
  lane->is_led = lane->running && lane->running->request.is_part;
  if (was_ahead && lane->waiting) td_request_wake(&lane->waiting->request);
}

static void open_lane(td_lane *lane, const td_service *service, const td_user *user, uint32_t device) {
  if (device < service->device_count) {
    *lane = (td_lane){&user->places[device], service->descriptions[device].ordinal};
    snprintf(lane->name, sizeof lane->name, "%s", lane->place->name);
    return;
  }
  uint32_t first = service->device_count - TD_HOST_DEVICES;
  *lane = (td_lane){&user->places[first + (device - first) % TD_HOST_DEVICES], (device - first) / TD_HOST_DEVICES};
  snprintf(lane->name, sizeof lane->name, "%s:%u", lane->place->name, lane->ordinal);
}

td_status td_lanes_grow(td_client *client, td_user *user, uint32_t cpu_devices) {
  if (cpu_devices > TD_MAX_CPU_DEVICES) {
    return td_error(TD_RESOURCE_EXHAUSTED, "a client can have at most %d CPU devices, not %u", TD_MAX_CPU_DEVICES,
                    cpu_devices);
  }
  uint32_t count = client->service->device_count + TD_HOST_DEVICES * (TD_MAX(cpu_devices, 1) - 1);
  if (count <= client->device_count) return NULL;
  td_lane *lanes = realloc(client->lanes, count * sizeof *lanes);
  if (!lanes) return td_out_of_memory();
  for (td_lane *lane = lanes; lane < lanes + client->device_count; lane++) {
    for (td_turn *turn = lane->waiting; turn; turn = turn->next) turn->list = &lane->waiting;
    for (td_turn *turn = lane->running; turn; turn = turn->next) turn->list = &lane->running;
  }
  for (uint32_t i = client->device_count; i < count; i++) open_lane(&lanes[i], client->service, user, i);
  td_memory_charge(&user->accounts[0], TD_RECORDS, (count - client->device_count) * sizeof *lanes);
  client->lanes = lanes;
  client->device_count = count;
  return NULL;
}
