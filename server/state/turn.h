// The order of a client's runs and resets on one device.
#pragma once

#include "server/state/request.h"

// A request's place in its lane: first among those that wait, and then among those that the device has.
typedef struct td_turn {
  td_request request;
  struct td_turn **list, *prev, *next;
} td_turn;

static inline td_lane *td_request_lane(const td_request *request) {
  return &request->client->lanes[request->device];
}

// `list` is one of its lane's, or NULL. Either way, the first that waits may now be able to go.
void td_turn_move(td_turn *turn, td_turn **list);
// Gives the client its lanes, with at least so many on each of the host's places. They may move in memory.
TD_MUST_USE td_status td_lanes_grow(td_client *client, td_user *user, uint32_t cpu_devices);
