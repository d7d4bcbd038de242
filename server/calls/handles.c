// The calls on handles and tuples that move no data.
#include <stdlib.h>
#include <string.h>

#include "server/arrays/shape_message.h"
#include "server/calls/calls.h"
#include "server/state/binding.h"

enum { FREES_PER_STEP = 2048 };

// A long list is freed in steps. The connection's later requests are not read while one of its requests is woken.
typedef struct unregistering {
  td_request request;
  uint64_t *handles;  // Those that are left.
  size_t count;
  td_status status;
} unregistering;

// From the end. Returns how many are left.
static size_t unregister_some(unregistering *self, const uint64_t *handles, size_t count, size_t most) {
  td_client *client = self->request.client;
  for (; count && most; most--) {
    uint64_t handle = handles[--count];
    if (td_client_unregister(client, handle) || self->status || td_refused_covers(&client->refused, handle)) continue;
    if (!td_client_has_lost(client, handle)) self->status = td_unknown_handle(client, handle);
  }
  return count;
}

static td_status start_unregister(td_request *request, const void *message) {
  const Td__Unregister *call = message;
  unregistering *self = (unregistering *)request;
  size_t bytes = call->n_handles * sizeof *call->handles;
  if (call->n_handles > FREES_PER_STEP && (self->handles = malloc(bytes))) {
    memcpy(self->handles, call->handles, bytes);
    self->count = call->n_handles;
    td_request_charge(request, bytes);
  } else {
    unregister_some(self, call->handles, call->n_handles, SIZE_MAX);
  }
  return NULL;
}

static td_status advance_unregister(td_request *request) {
  unregistering *self = (unregistering *)request;
  self->count = unregister_some(self, self->handles, self->count, FREES_PER_STEP);
  if (self->count) td_request_wake(request);
  if (!self->count) td_request_finish(request, td_status_clone(self->status));
  return NULL;
}

// Even one that is stopped frees them all.
static void unregister_finished(td_request *request, td_status status) {
  (void)status;
  unregistering *self = (unregistering *)request;
  unregister_some(self, self->handles, self->count, SIZE_MAX);
  free(self->handles);
  td_status_free(self->status);
}

static td_status start_wait(td_request *request, const void *message) {
  return td_request_bind(request, (td_handles){1, &((const Td__WaitForExecution *)message)->handle}, (td_handles){0});
}

static td_status advance_wait(td_request *request) {
  if (td_request_await_inputs(request, false)) td_request_finish(request, NULL);
  return NULL;
}

static td_status start_get_shape(td_request *request, const void *message) {
  TD_TRY(td_request_bind(request, (td_handles){1, &((const Td__GetShape *)message)->handle}, (td_handles){0}));
  return td_request_check_input(request, 0, false);
}

static td_status advance_get_shape(td_request *request) {
  if (!td_request_await_inputs(request, false)) return NULL;
  Td__ShapeProto *shape = NULL;
  TD_TRY(td_value_shape_message(td_request_scratch(request), request->inputs[0]->value, &shape));
  td_request_finish(request, td_request_respond(request, TD_RESPONSE(SHAPE, shape, shape)));
  return NULL;
}

static td_status start_construct(td_request *request, const void *message) {
  const Td__ConstructTuple *call = message;
  TD_TRY(td_request_bind_one(request, (td_handles){call->n_elements, call->elements}, call->handle, call->device));
  for (size_t i = 0; i < call->n_elements; i++) TD_TRY(td_request_check_input(request, i, false));
  return NULL;
}

static td_status advance_construct(td_request *request) {
  if (!td_request_await_inputs(request, false)) return NULL;
  const td_place *place = td_request_place(request);
  td_value **elements = TD_NEW(td_request_scratch(request), td_value *, request->input_count);
  for (size_t i = 0; i < request->input_count; i++) {
    elements[i] = request->inputs[i]->value;
    TD_TRY(td_request_check_device(request, request->inputs[i], "element", i));
  }
  td_value *tuple = NULL;
  td_status status = request->outputs[0] ? td_value_create_tuple(place, request->input_count, elements, &tuple) : NULL;
  if (td_status_code(status) == TD_RESOURCE_EXHAUSTED && place->memory->whole->leaving) {
    td_status_free(status);
    td_request_await_move(request);
    return NULL;
  }
  TD_TRY(status);
  td_slot_set_value(request->outputs[0], tuple);
  td_value_release(tuple);
  td_request_finish(request, NULL);
  return NULL;
}

static td_status start_deconstruct(td_request *request, const void *message) {
  const Td__DeconstructTuple *call = message;
  TD_TRY(td_request_bind(request, (td_handles){1, &call->handle}, (td_handles){call->n_elements, call->elements}));
  return td_request_check_input(request, 0, false);
}

static td_status advance_deconstruct(td_request *request) {
  if (!td_request_await_inputs(request, false)) return NULL;
  const td_value *tuple = request->inputs[0]->value;
  if (tuple->shape.type != TD_TUPLE || tuple->shape.tuple_size != request->output_count) {
    return td_invalid("%s is not a tuple of %zu elements", td_shape_brief(&tuple->shape).text, request->output_count);
  }
  for (size_t i = 0; i < request->output_count; i++) {
    td_slot_set_value(request->outputs[i], tuple->elements[i]);
  }
  td_request_finish(request, NULL);
  return NULL;
}

const td_call td_unregister_call = {.bytes = sizeof(unregistering),
                                    .start = start_unregister,
                                    .advance = advance_unregister,
                                    .finished = unregister_finished};
const td_call td_wait_for_execution_call = {.bytes = sizeof(td_request), .start = start_wait, .advance = advance_wait};
const td_call td_get_shape_call = {.bytes = sizeof(td_request), .start = start_get_shape, .advance = advance_get_shape};
const td_call td_construct_tuple_call = {
    .bytes = sizeof(td_request), .only_makes_values = true, .start = start_construct, .advance = advance_construct};
const td_call td_deconstruct_tuple_call = {
    .bytes = sizeof(td_request), .only_makes_values = true, .start = start_deconstruct, .advance = advance_deconstruct};
