#include "client/session/origins.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "client/session/releases.h"
#include "client/session/send.h"
#include "client/session/weights.h"
#include "core/base/limits.h"
#include "core/wire/rows.h"

// A loop may copy a value from device to device for ever, and each copy would keep the one before in mind.
enum { MOST_DEPTH = 2 * TD_MAX_TUPLE_DEPTH };
#define NO_CONNECTION UINT64_MAX

typedef td_origin origin;

// The handles that a request consumes, but for the arguments of a run.
static td_handles inputs_of(const Td__Request *request) {
  switch (request->call_case) {
  case TD__REQUEST__CALL_EXECUTE: return (td_handles){1, &request->execute->executable};
  case TD__REQUEST__CALL_TRANSFER_TO_CLIENT: return (td_handles){1, &request->transfer_to_client->handle};
  case TD__REQUEST__CALL_COPY_TO_DEVICE: return (td_handles){1, &request->copy_to_device->source};
  case TD__REQUEST__CALL_GET_SHAPE: return (td_handles){1, &request->get_shape->handle};
  case TD__REQUEST__CALL_WAIT_FOR_EXECUTION: return (td_handles){1, &request->wait_for_execution->handle};
  case TD__REQUEST__CALL_GET_COMPUTATION_STATS: return (td_handles){1, &request->get_computation_stats->handle};
  case TD__REQUEST__CALL_DECONSTRUCT_TUPLE: return (td_handles){1, &request->deconstruct_tuple->handle};
  case TD__REQUEST__CALL_CONSTRUCT_TUPLE:
    return (td_handles){request->construct_tuple->n_elements, request->construct_tuple->elements};
  case TD__REQUEST__CALL_PUBLISH:
    return (td_handles){request->publish->subject_case == TD__PUBLISH__SUBJECT_HANDLE, &request->publish->handle};
  default: return TD_NO_HANDLES;
  }
}

// ---- Forgetting ----

static void release(origin *self) {
  if (--self->references) return;
  if (self->tuple_size) DL_DELETE(self->inputs[0]->elements, self);
  for (size_t i = 0; i < self->input_count; i++) release(self->inputs[i]);
  free(self);
}

static void set_connection(origin *self, uint64_t connection) {
  self->connection = connection;
  self->is_in_doubt = self->is_held && connection != NO_CONNECTION;
  td_future_free(self->verdict);
  self->verdict = NULL;
}

// For a handle that the server frees. Accepts NULL.
static void forget(td_origins *origins, origin *self) {
  if (!self) return;
  HASH_DELETE(hh, origins->held, self);
  origins->value_count -= self->device != TD_NO_DEVICE;
  self->is_held = false;
  set_connection(self, NO_CONNECTION);
  td_variant_clear(&self->variant);
  release(self);
}

void td_origins_release(td_session *session, td_handle handle) {
  pthread_mutex_lock(&session->origins.lock);
  origin *self = td_find_origin(&session->origins, handle);
  if (self && self->variant.handle) td_release_soon(session, self->variant.handle);
  forget(&session->origins, self);
  td_release_soon(session, handle);
  pthread_mutex_unlock(&session->origins.lock);
}

static void mark_kept(td_origins *origins, const Td__Execute *run, bool is_kept) {
  size_t row_size = run->n_arguments / td_execute_row_count(run);
  for (size_t row = 0; row < run->n_arguments; row += row_size) {
    for (size_t i = 0; i < run->n_kept_arguments; i++) {
      origin *argument = td_find_origin(origins, run->arguments[row + run->kept_arguments[i]]);
      if (argument) argument->is_kept = is_kept;
    }
  }
}

static void forget_donated(td_origins *origins, const Td__Execute *run) {
  if (!origins->value_count) return;
  mark_kept(origins, run, true);
  for (size_t i = 0; i < run->n_arguments; i++) {
    origin *argument = td_find_origin(origins, run->arguments[i]);
    if (argument && !argument->is_kept) forget(origins, argument);
  }
  mark_kept(origins, run, false);
}

static void forget_device(td_origins *origins, uint32_t device) {
  origin *self = NULL, *next = NULL;
  HASH_ITER(hh, origins->held, self, next) {
    if (self->device == device) forget(origins, self);
  }
}

void td_origins_free(td_session *session) {
  while (session->origins.held) forget(&session->origins, session->origins.held);
}

// ---- Noting ----

// NULL unless all of the call's inputs can be made again. It has `extra_bytes` after its inputs.
static origin *add(td_origins *origins, const td_client_call *call, td_handle handle, uint32_t device,
                   size_t extra_bytes) {
  td_handles inputs = inputs_of(&call->request);
  uint32_t depth = 0;
  for (size_t i = 0; i < inputs.count; i++) {
    const origin *input = td_find_origin(origins, inputs.items[i]);
    if (!input || input->depth == MOST_DEPTH) return NULL;
    depth = TD_MAX(depth, input->depth + 1);
  }
  origin *self = malloc(sizeof *self + inputs.count * sizeof(origin *) + extra_bytes);
  if (!self) return NULL;
  *self = (origin){handle, 1, call->connection, device, depth, .is_held = true, .input_count = inputs.count};
  TD_ADD_HANDLE(origins->held, self);
  if (!self->hh.tbl) {
    free(self);
    return NULL;
  }
  for (size_t i = 0; i < inputs.count; i++) (self->inputs[i] = td_find_origin(origins, inputs.items[i]))->references++;
  origins->value_count += device != TD_NO_DEVICE;
  return self;
}

static void add_request(td_origins *origins, const td_client_call *call, td_handle handle, uint32_t device) {
  Td__Request request = call->request;
  request.quiet = true;
  request.timeout_ms = 0;
  origin *self = add(origins, call, handle, device, td__request__get_packed_size(&request) + call->bytes.size);
  if (!self) return;
  uint8_t *bytes = (uint8_t *)(self->inputs + self->input_count);
  self->request = (td_bytes){bytes, td__request__pack(&request, bytes)};
  self->data = (td_bytes){bytes + self->request.size, call->bytes.size};
  if (call->bytes.size) memcpy(bytes + self->request.size, call->bytes.data, call->bytes.size);
}

static void add_elements(td_origins *origins, const td_client_call *call) {
  const Td__DeconstructTuple *body = call->request.deconstruct_tuple;
  origin *tuple = td_find_origin(origins, body->handle);
  for (size_t i = 0; tuple && i < body->n_elements; i++) {
    origin *self = body->elements[i] ? add(origins, call, body->elements[i], tuple->device, 0) : NULL;
    if (!self) continue;
    self->position = i;
    self->tuple_size = body->n_elements;
    DL_APPEND(tuple->elements, self);
  }
}

void td_origins_note(td_session *session, const td_client_call *call) {
  const Td__Request *request = &call->request;
  td_origins *origins = &session->origins;
  pthread_mutex_lock(&origins->lock);
  switch (request->call_case) {
  case TD__REQUEST__CALL_COMPILE: add_request(origins, call, request->compile->handle, TD_NO_DEVICE); break;
  case TD__REQUEST__CALL_COPY_TO_DEVICE:
    add_request(origins, call, request->copy_to_device->handle, request->copy_to_device->device);
    break;
  case TD__REQUEST__CALL_CONSTRUCT_TUPLE:
    add_request(origins, call, request->construct_tuple->handle, request->construct_tuple->device);
    break;
  case TD__REQUEST__CALL_DECONSTRUCT_TUPLE: add_elements(origins, call); break;
  case TD__REQUEST__CALL_RESET_DEVICE: forget_device(origins, request->reset_device->device); break;
  case TD__REQUEST__CALL_EXECUTE:
    if (request->execute->donate) forget_donated(origins, request->execute);
    break;
  default: break;
  }
  pthread_mutex_unlock(&origins->lock);
}

void td_origins_note_lookup(td_session *session, td_client_call *call, uint64_t version, uint32_t device) {
  if (!session->can_reconnect || !version) return;
  call->request.lookup->version = version;
  pthread_mutex_lock(&session->origins.lock);
  add_request(&session->origins, call, call->request.lookup->handle, device);
  pthread_mutex_unlock(&session->origins.lock);
}

// ---- Making again ----

static td_status send_request(td_session *session, uint64_t connection, const origin *self) {
  td_pieces data = {{&(struct iovec){(void *)self->data.data, self->data.size}, self->data.size != 0}};
  return td_session_send(session, connection, ++session->last_id, self->request, &data);
}

// The other elements that the caller holds come with it, since a model may have thousands.
static td_status send_elements(td_session *session, uint64_t connection, const origin *self) {
  Td__DeconstructTuple body = TD__DECONSTRUCT_TUPLE__INIT;
  body.handle = self->inputs[0]->handle;
  body.n_elements = self->tuple_size;
  if (!(body.elements = calloc(body.n_elements, sizeof *body.elements))) return td_out_of_memory();
  body.elements[self->position] = self->handle;
  size_t count = 1;
  for (const origin *other = self->inputs[0]->elements; other && count < TD_MAX_NEW_PARTS; other = other->next) {
    if (!other->is_held || other->connection == connection || other->tuple_size != self->tuple_size) continue;
    if (body.elements[other->position]) continue;
    body.elements[other->position] = other->handle;
    count++;
  }
  td_status status = td_send_request(
      session, TD_CALL(DECONSTRUCT_TUPLE, deconstruct_tuple, &body, .quiet = true, .connection = connection), NULL);
  for (origin *other = self->inputs[0]->elements; other && !status; other = other->next) {
    if (other->position < body.n_elements && body.elements[other->position] == other->handle) {
      set_connection(other, connection);
    }
  }
  free(body.elements);
  return status;
}

// A failure sticks to the handle, but its cause may pass, as a lack of memory does. So the next use tries again.
static void drop_if_failed(td_session *session, origin *self) {
  if (!self->verdict || !td_future_is_ready(self->verdict, 0)) return;
  bool has_failed = self->verdict->status != NULL;
  if (has_failed) td_release_soon(session, self->handle);
  set_connection(self, has_failed ? NO_CONNECTION : self->connection);
  self->is_in_doubt = false;
}

static td_status ask_for_verdict(td_session *session, origin *self) {
  if (!self->is_in_doubt || self->verdict) return NULL;
  Td__WaitForExecution body = TD__WAIT_FOR_EXECUTION__INIT;
  body.handle = self->handle;
  td_client_call *call = TD_CALL(WAIT_FOR_EXECUTION, wait_for_execution, &body, .connection = self->connection);
  return td_send_request(session, call, &self->verdict);
}

// Those that the caller has freed, and that are made only on the way, are added to `steps`.
static td_status remake(td_session *session, uint64_t connection, origin *self, origin **steps) {
  if (self->connection == connection) drop_if_failed(session, self);
  if (self->connection != connection) {
    for (size_t i = 0; i < self->input_count; i++) TD_TRY(remake(session, connection, self->inputs[i], steps));
    TD_TRY((self->tuple_size ? send_elements : send_request)(session, connection, self));
    set_connection(self, connection);
    if (!self->is_held) LL_PREPEND2(*steps, self, next_step);
  }
  return ask_for_verdict(session, self);
}

static td_status restore(td_session *session, uint64_t connection, td_handles handles) {
  td_status status = NULL;
  origin *steps = NULL;
  for (size_t i = 0; i < handles.count && !status; i++) {
    origin *self = td_find_origin(&session->origins, handles.items[i]);
    if (self) status = remake(session, connection, self, &steps);
  }
  for (; steps; steps = steps->next_step) {
    td_release_soon(session, steps->handle);
    set_connection(steps, NO_CONNECTION);
  }
  return status;
}

td_status td_origins_restore(td_session *session, const td_client_call *call) {
  const Td__Request *request = &call->request;
  pthread_mutex_lock(&session->origins.lock);
  td_status status = restore(session, call->connection, inputs_of(request));
  if (!status && request->call_case == TD__REQUEST__CALL_EXECUTE && session->origins.value_count) {
    status =
        restore(session, call->connection, (td_handles){request->execute->n_arguments, request->execute->arguments});
  }
  pthread_mutex_unlock(&session->origins.lock);
  return status;
}
