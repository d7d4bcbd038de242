#include "server/state/binding.h"

#include <stdlib.h>

// A request that names this many handles takes the memory of one more.
enum { HANDLES_PER_LOAD = 32 };

static void leave_maker(td_slot *slot) {
  *slot->output = NULL;
  slot->maker->outputs_in_use--;
  td_request_reconsider(slot->maker);
}

static td_status make_output(td_request *request, uint64_t handle, td_slot **output) {
  TD_TRY(td_slot_create(request->client, handle, output));
  td_slot *slot = *output;
  slot->is_executable = request->call->makes_executable;
  slot->device = request->device;
  slot->maker = request;
  slot->output = output;
  slot->leave_maker = leave_maker;
  request->outputs_in_use++;
  return NULL;
}

// All or none.
static td_status make_outputs(td_request *request, td_handles outputs) {
  td_status status = NULL;
  for (size_t i = 0; i < outputs.count && !status; i++) {
    if (outputs.items[i]) status = make_output(request, outputs.items[i], &request->outputs[i]);
  }
  for (size_t i = 0; i < outputs.count && status; i++) {
    if (request->outputs[i]) td_client_unregister(request->client, outputs.items[i]);
  }
  return status;
}

static td_status refuse_outputs(td_request *request, td_handles outputs, td_status status) {
  if (td_status_code(status) == TD_RESOURCE_EXHAUSTED) td_refused_add(&request->client->refused, outputs, status);
  return status;
}

static td_status check_counts(td_handles inputs, td_handles outputs) {
  if (TD_MAX(inputs.count, outputs.count) > TD_MAX_TUPLE_PARTS) {
    return td_error(TD_RESOURCE_EXHAUSTED, "a request can list at most %d handles", TD_MAX_TUPLE_PARTS);
  }
  size_t made = 0;
  for (size_t i = 0; i < outputs.count; i++) made += outputs.items[i] != 0;
  // Execute names a whole result besides.
  if (made <= TD_MAX_NEW_PARTS + 1) return NULL;
  return td_error(TD_RESOURCE_EXHAUSTED, "a request can make at most %d handles", TD_MAX_NEW_PARTS);
}

td_status td_request_bind(td_request *request, td_handles inputs, td_handles outputs) {
  TD_TRY(refuse_outputs(request, outputs, check_counts(inputs, outputs)));
  request->inputs = (td_slot **)calloc(inputs.count + outputs.count, sizeof(td_slot *));
  if (!request->inputs) return refuse_outputs(request, outputs, td_out_of_memory());
  request->outputs = request->inputs + inputs.count;
  request->input_count = inputs.count;
  request->output_count = outputs.count;
  request->extra_load = (inputs.count + outputs.count) / HANDLES_PER_LOAD;
  request->client->request_load += request->extra_load;
  td_request_charge(request, (inputs.count + outputs.count) * sizeof(td_slot *));

  const uint64_t *unknown = NULL;
  for (size_t i = 0; i < inputs.count; i++) {
    request->inputs[i] = td_slot_find(request->client, inputs.items[i]);
    if (request->inputs[i]) request->inputs[i]->references++;
    if (!request->inputs[i] && !unknown) unknown = &inputs.items[i];
  }
  if (inputs.count && request->inputs[0]) td_request_name_function(request, request->inputs[0]->function);
  if (request->device == TD_NO_DEVICE && inputs.count && !unknown) request->device = request->inputs[0]->device;
  TD_TRY(refuse_outputs(request, outputs, make_outputs(request, outputs)));
  request->is_droppable = request->is_quiet && request->call->only_makes_values && request->outputs_in_use;
  return unknown ? td_unknown_handle(request->client, *unknown) : td_request_check_load(request);
}

td_status td_request_bind_one(td_request *request, td_handles inputs, uint64_t output, uint32_t device) {
  if (!output) return td_invalid("0 cannot be a handle");
  if (device < request->client->device_count) request->device = device;
  TD_TRY(td_request_bind(request, inputs, (td_handles){1, &output}));
  return td_request_set_device(request, device);
}

td_status td_request_check_input(const td_request *request, size_t input, bool is_executable) {
  const td_slot *slot = request->inputs[input];
  if (slot->is_executable == is_executable) return NULL;
  return td_invalid("handle %" PRIu64 " is %s", slot->handle,
                    is_executable ? "a value, not an executable" : "an executable, not a value");
}

td_status td_request_check_device(const td_request *request, const td_slot *value, const char *what, size_t number) {
  const td_lane *lanes = request->client->lanes;
  // A handle that was made from a lookup may have been given its device before that was known.
  uint32_t place = value->value->place->number,
           device = lanes[value->device].place->number == place ? value->device : place;
  if (device == request->device) return NULL;
  return td_invalid("%s %zu is on the device %s, not %s", what, number, lanes[device].name,
                    lanes[request->device].name);
}

bool td_request_await_inputs(td_request *request, bool promises_do) {
  for (; request->inputs_ready < request->input_count; request->inputs_ready++) {
    td_slot *input = request->inputs[request->inputs_ready];
    if (input->maker && !(promises_do && input->value && input->device == request->device)) {
      td_request_wait(request, &input->waiters);
      return false;
    }
    if (input->error) break;
  }
  // A promise may have been broken since it was looked at.
  for (size_t i = 0; i < request->input_count; i++) {
    if (!request->inputs[i]->error) continue;
    request->is_failure_told = true;
    td_request_finish(request, td_status_clone(request->inputs[i]->error));
    return false;
  }
  return true;
}
