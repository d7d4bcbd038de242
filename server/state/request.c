#include "server/state/request.h"

#include <stdlib.h>
#include <string.h>

#include "core/base/plain_text.h"

// ---- Waiting ----

void td_request_stop_waiting(td_request *request) {
  if (request->waiting_in) DL_DELETE(*request->waiting_in, request);
  request->waiting_in = NULL;
}

void td_request_wait(td_request *request, td_waiters *waiters) {
  td_request_stop_waiting(request);
  DL_APPEND(*waiters, request);
  request->waiting_in = waiters;
}

void td_request_wake(td_request *request) {
  if (!request->is_finished) td_request_wait(request, &request->client->service->woken);
}

void td_request_await_move(td_request *request) {
  td_request_wait(request, &request->client->service->awaiting_moves);
}

void td_wake_all(td_waiters *waiters) {
  while (*waiters) td_request_wake(*waiters);
}

// ---- Handles ----

void td_request_drop_inputs(td_request *request) {
  for (size_t i = 0; i < request->input_count; i++) {
    td_slot_release(request->inputs[i]);
    request->inputs[i] = NULL;
  }
}

void td_request_reconsider(td_request *request) {
  if (request->is_finished || !td_request_is_unwanted(request)) return;
  if (request->call->may_drop_now && !request->call->may_drop_now(request)) return;
  request->is_doomed = true;
  td_request_wake(request);
}

void td_request_drop(td_request *request) {
  request->is_failure_told = true;
  td_request_finish(request,
                    td_error(TD_CANCELLED, "the %s was dropped, as its results had been freed", request->name));
}

static void resolve_outputs(td_request *request, td_status status) {
  for (size_t i = 0; i < request->output_count; i++) {
    td_slot *output = request->outputs[i];
    if (!output) continue;
    request->outputs[i] = NULL;
    output->maker = NULL;
    if (status && !output->error) td_slot_fail(output, status);
    td_wake_all(&output->waiters);
  }
}

// ---- Responses ----

void td_client_log_failure(td_client *client, uint64_t id, const td_request *request, td_status error) {
  td_code code = td_status_code(error);
  client->service->counters.failures[code]++;
  TD_LOG_CLIENT(client, code == TD_INTERNAL ? TD_TOPIC_FAULTS : TD_TOPIC_FAILURES, td_log_level(error),
                code == TD_RESOURCE_EXHAUSTED || code == TD_PERMISSION_DENIED ? "refusal" : "failure",
                TD_LOG_COUNT("request", id), TD_LOG_TEXT("call", request ? request->name : NULL),
                TD_LOG_TEXT("program", request && request->program.text[0] ? request->program.text : NULL),
                TD_LOG_TEXT("device", request ? td_request_device_name(request) : NULL),
                TD_LOG_UNLESS_0("bytes", request ? request->data_bytes : 0),
                TD_LOG_NS("ms", request ? uv_hrtime() - request->start_time : 0),
                TD_LOG_TEXT("function", request ? td_request_function(request) : NULL), TD_LOG_STATUS(error));
}

td_status td_request_respond(td_request *request, const Td__Response *response) {
  size_t bytes = td__response__get_packed_size(response);
  if (bytes > TD_MAX_MESSAGE_BYTES) {
    return td_error(TD_RESOURCE_EXHAUSTED, "a response of %zu bytes is over the limit of %d", bytes,
                    TD_MAX_MESSAGE_BYTES);
  }
  request->has_responded = true;
  if (!request->is_quiet) td_connection_send(&request->client->connection, request->id, &response->base, (td_bytes){0});
  return NULL;
}

// ---- Deadlines ----

// It is closed after its request has gone.
typedef struct td_deadline {
  uv_timer_t timer;
  td_request *request;
  uint64_t milliseconds;
} deadline;

static void on_deadline(uv_timer_t *timer) {
  const deadline *self = (deadline *)timer;
  td_request_finish(self->request, td_error(TD_DEADLINE_EXCEEDED, "the %s was not done in its time of %g s",
                                            self->request->name, (double)self->milliseconds / 1e3));
}

td_status td_request_set_deadline(td_request *request, uint64_t milliseconds) {
  deadline *self = request->deadline = malloc(sizeof *self);
  if (!self) return td_out_of_memory();
  *self = (deadline){.request = request, .milliseconds = milliseconds};
  uv_loop_t *loop = request->client->service->loop;
  uv_update_time(loop);
  uv_timer_init(loop, &self->timer);
  uv_timer_start(&self->timer, on_deadline, milliseconds, 0);
  if (request->client->user) td_request_charge(request, sizeof *self);
  return NULL;
}

static void free_deadline(uv_handle_t *timer) {
  free(timer);
}

// ---- Requests ----

td_request *td_request_find(const td_client *client, uint64_t id) {
  // Most clients count upwards, and a miss in the table touches several requests that have left the cache.
  if (id > client->highest_id) return NULL;
  td_request *request = NULL;
  HASH_FIND(hh, client->requests, &id, sizeof id, request);
  return request;
}

void td_request_charge(td_request *request, size_t bytes) {
  request->charged_bytes += bytes;
  td_memory_charge(td_client_account(request->client), TD_RECORDS, bytes);
}

td_status td_request_check_load(const td_request *request) {
  // A client whose handles fill its memory must still be able to read them.
  enum { ALWAYS_ALLOWED = 16 };
  if (request->client->request_load <= ALWAYS_ALLOWED) return NULL;
  if (request->client->request_load <= TD_MAX_PENDING_REQUESTS) {
    return td_memory_check_records(td_client_account(request->client), request->call->bytes,
                                   "one more unfinished request");
  }
  return td_error(TD_RESOURCE_EXHAUSTED, "a connection can have at most %d unfinished requests",
                  TD_MAX_PENDING_REQUESTS);
}

td_status td_request_set_device(td_request *request, uint32_t device) {
  if (device >= request->client->device_count) {
    return td_error(TD_NOT_FOUND, "there is no device number %u", device);
  }
  request->device = device;
  return NULL;
}

void td_request_name_function(td_request *request, const char *function) {
  if (function) td_copy_start(request->function, sizeof request->function, function);
}

const char *td_request_device_name(const td_request *request) {
  if (request->device_names) return request->device_names;
  return request->device == TD_NO_DEVICE ? NULL : request->client->lanes[request->device].name;
}

static td_status create(td_client *client, uint64_t id, const td_call *call, bool is_part, td_request **created) {
  td_request *request = malloc(call->bytes);  // calloc does not use what malloc keeps at hand.
  if (!request) return td_out_of_memory();
  memset(request + 1, 0, call->bytes - sizeof *request);
  *request = (td_request){.id = id,
                          .client = client,
                          .call = call,
                          .device = TD_NO_DEVICE,
                          .start_time = uv_hrtime(),
                          .is_part = is_part,
                          .references = 1};
  if (!is_part) HASH_ADD(hh, client->requests, id, sizeof id, request);
  if (!is_part && !TD_WAS_ADDED(request)) {
    free(request);
    return td_out_of_memory();
  }
  client->references++;
  client->request_load++;
  client->highest_id = TD_MAX(client->highest_id, id);
  if (client->user) td_request_charge(request, call->bytes);
  *created = request;
  return NULL;
}

td_status td_request_create(td_client *client, uint64_t id, const td_call *call, td_request **request) {
  return create(client, id, call, false, request);
}

td_status td_request_create_part(const td_request *whole, td_request **part) {
  TD_TRY(create(whole->client, whole->id, whole->call, true, part));
  (*part)->name = whole->name;
  (*part)->is_quiet = whole->is_quiet;
  (*part)->start_time = whole->start_time;
  return NULL;
}

void td_request_finish(td_request *request, td_status status) {
  td_client *client = request->client;
  if (request->is_finished) {
    td_status_free(status);
    return;
  }
  request->is_finished = true;
  if (!request->is_part) HASH_DELETE(hh, client->requests, request);
  client->request_load -= 1 + request->extra_load;
  // Its callers may still be using it.
  td_request_wait(request, &client->service->finished);

  if (request->detour) request->detour->end(request->detour);
  if (request->deadline) uv_close((uv_handle_t *)&request->deadline->timer, free_deadline);
  if (status && !request->is_failure_told) td_client_log_failure(client, request->id, request, status);
  bool answers = !request->is_quiet && !request->is_part;
  if (answers && status) td_connection_send_error(&client->connection, request->id, status);
  if (answers && !status && !request->has_responded) {
    td_connection_send(&client->connection, request->id, NULL, (td_bytes){0});
  }
  resolve_outputs(request, status);
  td_request_drop_inputs(request);
  td_wake_all(&request->watchers);
  if (request->call->finished) request->call->finished(request, status);
  td_status_free(status);
}

void td_request_release(td_request *request) {
  if (--request->references) return;
  if (request->call->destroy) request->call->destroy(request);
  if (request->charged_bytes) td_memory_refund(td_client_account(request->client), TD_RECORDS, request->charged_bytes);
  td_client_release(request->client);
  free((void *)request->inputs);
  free(request);
}

// A request that names more has had its turn once it has started.
enum { MANY_HANDLES = 4096 };

typedef struct step {
  td_request *request;
  const void *message;  // To start with, or NULL to advance.
} step;

static td_status take_step(void *context) {
  const step *next = context;
  td_request *request = next->request;
  if (next->message) {
    if (request->data_bytes && !request->call->receive)
      return td_invalid("malformed %s: it takes no data", request->name);
    TD_TRY(request->call->start(request, next->message));
    if (request->input_count + request->output_count > MANY_HANDLES) {
      td_request_wake(request);
      return NULL;
    }
  }
  if (request->is_doomed) td_request_drop(request);
  if (request->is_finished) return NULL;
  if (request->detour && !next->message) TD_TRY(request->detour->advance(request->detour));
  if (request->detour || request->data_bytes_left) return NULL;
  if (request->call->advance) return request->call->advance(request);
  td_request_finish(request, NULL);
  return NULL;
}

void td_request_step(td_request *request, const void *message) {
  td_arena *scratch = td_request_scratch(request);
  uint64_t start = uv_hrtime();
  td_status status = td_arena_guard(scratch, take_step, &(step){request, message});
  if (status) td_request_finish(request, status);
  td_arena_free(scratch);
  td_arrays_forget_surveys(&request->client->service->arrays);
  td_connection_spend(&request->client->connection, uv_hrtime() - start);
}

void td_request_receive(td_request *request, td_bytes piece) {
  if (piece.size > request->data_bytes_left) {
    td_request_finish(request, td_invalid("more data came than the %" PRIu64 " bytes stated", request->data_bytes));
    return;
  }
  td_status status =
      request->detour ? request->detour->receive(request->detour, piece) : request->call->receive(request, piece);
  request->data_bytes_left -= piece.size;
  request->client->bytes_in += piece.size;
  request->client->service->counters.bytes_in += piece.size;
  if (status) td_request_finish(request, status);
  if (!request->data_bytes_left) td_request_wake(request);
}

bool td_service_settle(td_service *service) {
  bool has_worked = false;
  if (service->arrays.has_moved) {
    service->arrays.has_moved = false;
    td_wake_all(&service->awaiting_moves);
    td_wake_all(&service->short_of_memory);
  }
  for (td_request *request; (request = service->finished ? service->finished : service->woken); has_worked = true) {
    td_request_stop_waiting(request);
    if (request->is_finished) {
      td_request_release(request);
    } else if (request->client->connection.is_resting) {
      td_request_wait(request, &request->client->put_off);
    } else {
      td_request_step(request, NULL);
    }
  }
  return has_worked;
}
