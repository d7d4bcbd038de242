// The life of a request.
//
// A request is started, is advanced whenever what it waits for may have happened, and is finished exactly once.
// Waking only puts it on a list, so that a failure can travel down a long pipeline without recursion.
#pragma once

#include "server/state/slot.h"

#define TD_NO_DEVICE UINT32_MAX

// One kind of request. All but `start` may be NULL. An error from any of them finishes the request.
typedef struct td_call {
  size_t bytes;  // Of the call's own type, which begins with a td_request and starts zeroed.
  bool makes_executable;
  bool only_makes_values;  // So a quiet one is dropped once nobody can use them.
  // Asked when that has happened. If it gives false, it sees to the drop itself.
  bool (*may_drop_now)(td_request *request);
  // `message` is the call's member of Request, and does not last.
  td_status (*start)(td_request *request, const void *message);
  // Takes the next piece of the request's data. A call without this takes none.
  td_status (*receive)(td_request *request, td_bytes piece);
  // Called once the data is all there, and after each wake. Without it, the request is then finished.
  td_status (*advance)(td_request *request);
  // It has just been finished, perhaps from outside and at any point.
  void (*finished)(td_request *request, td_status status);
  // No device command refers to it any more.
  void (*destroy)(td_request *request);
  // What it is doing or waiting for, for people.
  const char *(*describe)(const td_request *request);
} td_call;

// Takes the place of a request's call while the request waits for memory.
typedef struct td_detour {
  td_request *request;
  td_status (*receive)(struct td_detour *detour, td_bytes piece);
  td_status (*advance)(struct td_detour *detour);  // After each wake, whether or not the data is all there.
  void (*end)(struct td_detour *detour);           // Frees it, and clears the request's `detour`.
  struct td_detour *prev, *next;
} td_detour;

struct td_request {
  uint64_t id;
  td_client *client;
  const td_call *call;
  td_detour *detour;
  const char *name;
  uint32_t device;           // Among its client's. ResetDevice cancels by this.
  const char *device_names;  // If it has several. Otherwise NULL.
  td_program_label program;  // Empty unless it is about one.
  char function[64];         // The start of what the client calls that program.
  uint64_t start_time, charged_bytes;
  struct td_deadline *deadline;
  bool is_quiet, is_finished;
  bool is_part;  // Of another request, whose id it has. That one answers, and the client's table has only that one.
  bool is_droppable;     // Only its outputs matter.
  bool is_doomed;        // It is dropped at its next step.
  bool has_responded;    // So success needs no more words.
  bool is_failure_told;  // The log has its cause already.
  uint64_t data_bytes, data_bytes_left;
  size_t references;  // One until it has finished, and one for each device command.

  size_t input_count, output_count, inputs_ready;
  size_t outputs_in_use;        // Those that a handle or another request still refers to.
  size_t extra_load;            // What these add to the client's request_load.
  td_slot **inputs, **outputs;  // An output is NULL if it was not asked for or has been freed.

  td_waiters watchers;  // Woken when it finishes.
  td_waiters *waiting_in;
  td_request *prev, *next;
  UT_hash_handle hh;
};

// The id is not in use. On success the request must be started or finished.
TD_MUST_USE td_status td_request_create(td_client *client, uint64_t id, const td_call *call, td_request **request);
// Likewise. Its call must see to it that the two finish together.
TD_MUST_USE td_status td_request_create_part(const td_request *whole, td_request **part);
td_request *td_request_find(const td_client *client, uint64_t id);
TD_MUST_USE td_status td_request_set_deadline(td_request *request, uint64_t milliseconds);
// Starts it with its call's message, or with NULL advances it.
void td_request_step(td_request *request, const void *message);
void td_request_receive(td_request *request, td_bytes piece);
// Takes `status`, which sticks to the outputs. On success the caller has set their contents.
void td_request_finish(td_request *request, td_status status);
void td_request_release(td_request *request);
void td_request_drop_inputs(td_request *request);
static inline bool td_request_is_unwanted(const td_request *request) {
  return request->is_droppable && !request->outputs_in_use;
}
// Drops it soon if it is unwanted.
void td_request_reconsider(td_request *request);
// Cancels it, with no word in the log.
void td_request_drop(td_request *request);

void td_request_wait(td_request *request, td_waiters *waiters);
void td_request_stop_waiting(td_request *request);
void td_request_wake(td_request *request);
// Has it advanced again when any move of arrays has ended.
void td_request_await_move(td_request *request);
void td_wake_all(td_waiters *waiters);
// Advances all that have been woken, and frees what has finished. Returns whether there were any.
bool td_service_settle(td_service *service);

// Sends a successful Response. The request still has to be finished.
TD_MUST_USE td_status td_request_respond(td_request *request, const Td__Response *response);
// `request` is NULL if none could be made for the id.
void td_client_log_failure(td_client *client, uint64_t id, const td_request *request, td_status error);

// Counts records against its user for as long as it lasts.
void td_request_charge(td_request *request, size_t bytes);
// For a call that may have to wait. td_request_bind does this too.
TD_MUST_USE td_status td_request_check_load(const td_request *request);
// Checks the number, and makes it the request's device.
TD_MUST_USE td_status td_request_set_device(td_request *request, uint32_t device);
static inline const td_place *td_request_place(const td_request *request) {
  return request->client->lanes[request->device].place;
}
// What is in it lasts until the present step ends.
static inline td_arena *td_request_scratch(const td_request *request) {
  return &request->client->service->scratch;
}
// Notes which function it is about. `function` is plain text, or NULL.
void td_request_name_function(td_request *request, const char *function);
// These two give NULL if it has none.
static inline const char *td_request_function(const td_request *request) {
  return request->function[0] ? request->function : NULL;
}
const char *td_request_device_name(const td_request *request);
