// A client: its connection, and all that it owns.
#pragma once

#include "server/net/connection.h"
#include "server/state/refused.h"
#include "server/state/user.h"

// A client's runs and queues on one of its devices. The first of those are the server's own. Any further ones are more
// lanes on the host's places.
typedef struct td_lane {
  const td_place *place;  // Its user's.
  uint32_t ordinal;
  char name[20];
  td_stream *stream;
  struct td_turn *waiting, *running;
  size_t running_count;
  bool has_work;  // For the device: its present run does not wait at a feed.
  uint64_t runs_submitted;
  uint64_t busy_since;       // When the first of `running` became so.
  bool is_led;               // That one is a part of a request on another lane.
  __uint128_t orphan_bytes;  // Of the values whose handles have been freed, and which requests still hold.
  struct td_port *ports;
} td_lane;

typedef struct td_client {
  td_connection connection;
  td_service *service;
  uint64_t number, connect_time, requests_ever, highest_id;
  size_t references;  // The connection's, and one for each request.

  td_peer peer;
  td_user *user;  // NULL until it has said Hello.
  bool is_operator;
  td_key token;  // The hash of the one that it showed, over TCP.
  char name[64];
  uint64_t runs, busy_ns, temp_bytes, bytes_in, bytes_out;

  td_request *requests;                   // The unfinished ones, by id.
  size_t request_load;                    // Their number, where one that names many handles counts for several.
  struct td_name_request *name_requests;  // Those of them that are about a name, oldest first.
  struct td_slot *handles;
  struct td_job *job;         // Or NULL.
  uint64_t last_lost_handle;  // Those up to this one were first made before the server restarted.
  __uint128_t value_bytes;    // Of the handles. One array can count very many times.
  uint32_t device_count;      // 0 until it has said Hello.
  td_lane *lanes;
  td_waiters put_off;   // Requests that were woken while the connection rested.
  td_waiters senders;   // Requests whose response has more data.
  size_t staged_bytes;  // Being read from devices for them.
  td_command room;      // Out with a device that the client writes to faster than it takes.
  bool awaits_room;
  size_t holds;  // Reasons not to read its connection.
  // Its requests that wait for memory, oldest first: all but infeed entries, and those.
  struct td_detour *short_of_memory[2];
  uint64_t overflow_time;  // Since when they have stood still with the spool full, or 0.
  td_refused_handles refused;
  // For runs that nothing observes: the number of its last sweep, and when one was last dropped, or 0.
  bool needs_sweep;
  uint64_t sweep, drop_time;
  struct td_client *prev, *next;
  struct td_client *older_stranger, *newer_stranger;
} td_client;

static inline td_memory *td_client_account(const td_client *client) {
  return &client->user->accounts[0];
}

// A stranger, whose connection is yet to be accepted. NULL if there is no memory.
td_client *td_client_create(td_service *service);
// Makes a stranger the user's, whose lanes it has been given.
void td_client_adopt(td_client *client, td_user *user);
// Does nothing if it is not among the strangers.
void td_client_unlist_stranger(td_client *client);
void td_client_release(td_client *client);
// Adds a reason not to read its connection, or takes one away.
void td_client_hold(td_client *client, bool is_added);
// Whether it has a run on any device of the place with this number.
bool td_client_runs_on(const td_client *client, uint32_t place);
// For which it has had a run on a device, with the runs that have not ended. A gang counts once.
uint64_t td_client_busy_ns(const td_client *client);

// Begins with who the client is. The rate of such lines is limited for each user and topic.
#define TD_LOG_CLIENT(client, topic, level, event, ...) \
  td_log_client(client, topic, level, event, TD_LOG_FIELDS(__VA_ARGS__))
void td_log_client(const td_client *client, td_topic topic, td_level level, const char *event, td_log_fields fields);
