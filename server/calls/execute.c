// Execute, until it is the run's turn: its handles, its checks, and its place in its lanes.
#include <stdlib.h>
#include <string.h>

#include "core/wire/rows.h"
#include "server/calls/calls.h"
#include "server/calls/execution.h"
#include "server/calls/gang.h"
#include "server/calls/run_admission.h"
#include "server/calls/unobserved.h"
#include "server/state/binding.h"
#include "server/state/job.h"

// ---- Checks ----

static td_status check_device_count(const td_execution *self) {
  const Td__Signature *signature = self->turn.request.inputs[0]->executable->program->signature;
  uint32_t replicas = TD_MAX(signature->replica_count, 1), partitions = TD_MAX(signature->partition_count, 1);
  uint32_t given = self->gang ? self->gang->description->rank_count : 1;
  if ((uint64_t)replicas * partitions == given) return NULL;
  return td_invalid("the program is for %u replicas of %u partitions, so it cannot run on %u device%s", replicas,
                    partitions, given, given == 1 ? "" : "s");
}

static td_status check_call(const td_request *request) {
  const td_executable *executable = request->inputs[0]->executable;
  const td_program *program = executable->program;
  const td_place *place = td_request_place(request);
  if (executable->place->target->kind != place->target->kind ||
      executable->place->target->compute_capability != place->target->compute_capability) {
    return td_invalid("the executable was compiled for %s, not %s", executable->place->name, place->name);
  }
  size_t count = request->input_count - 1, leaf_handles = request->output_count - 1;
  if (count != program->parameters->tuple_size) {
    return td_invalid("the program takes %zu arguments, but %zu were given", program->parameters->tuple_size, count);
  }
  for (size_t i = 0; i < count; i++) {
    const td_value *argument = request->inputs[1 + i]->value;
    const td_shape *parameter = &program->parameters->elements[i];
    TD_TRY(td_request_check_device(request, request->inputs[1 + i], "argument", i));
    if (!td_shape_equal(&argument->shape, parameter)) {
      return td_invalid("argument %zu is %s, but the parameter is %s", i, td_shape_brief(&argument->shape).text,
                        td_shape_brief(parameter).text);
    }
  }
  if (leaf_handles && leaf_handles != program->result_leaf_count) {
    return td_invalid("the result has %zu leaves, but %zu handles were given for them", program->result_leaf_count,
                      leaf_handles);
  }
  return NULL;
}

// ---- Waiting ----

static bool is_next(const td_execution *part) {
  const td_lane *lane = td_request_lane(&part->turn.request);
  return lane->waiting == &part->turn && lane->running_count < TD_MOST_RUNS_AHEAD;
}

static td_status advance_execution(td_request *request) {
  td_execution *self = (td_execution *)request;
  if (self->awaited_feed) return td_gang_blame(self, td_execution_serve_feed(self));
  if (!is_next(self)) return NULL;
  td_parts parts = td_parts_of(&self);
  if (request->is_part) {
    td_request_wake(&parts.items[0]->turn.request);
    return NULL;
  }
  for (size_t i = 1; i < parts.count; i++) {
    if (!is_next(parts.items[i])) return NULL;
  }
  for (size_t i = 0; i < parts.count; i++) {
    if (!td_request_await_inputs(&parts.items[i]->turn.request, true)) return NULL;
  }
  request->program = request->inputs[0]->program;
  TD_TRY(check_device_count(self));
  for (size_t i = 0; i < parts.count; i++)
    TD_TRY(td_gang_blame(parts.items[i], check_call(&parts.items[i]->turn.request)));
  return td_admit_run(parts);
}

// In the order in which they say more about a gang.
typedef enum progress {
  WAITS_FOR_INPUTS,
  QUEUED,
  WAITS_FOR_MOVES,
  WAITS_FOR_MEMORY,
  RUNNING,
  WAITS_FOR_READER,
  WAITS_FOR_INFEED
} progress;

static progress progress_of(const td_execution *self) {
  const td_request *request = &self->turn.request;
  const td_lane *lane = td_request_lane(request);
  if (self->awaited_feed) return self->awaited_feed->to_device ? WAITS_FOR_INFEED : WAITS_FOR_READER;
  if (td_lane_present_run(lane) == self) return RUNNING;
  if (self->claim.waits_for) return WAITS_FOR_MEMORY;
  if (request->waiting_in == &request->client->service->awaiting_moves) return WAITS_FOR_MOVES;
  return lane->waiting == &self->turn && !lane->running ? WAITS_FOR_INPUTS : QUEUED;
}

static const char *describe_execution(const td_request *request) {
  static const char *const words[] = {"waits for inputs", "queued",  "waits for arrays to move",
                                      "waits for memory", "running", "waits for a reader",
                                      "waits for infeed"};
  td_execution *self = (td_execution *)request;
  td_parts parts = td_parts_of(&self);
  progress most = WAITS_FOR_INPUTS;
  for (size_t i = 0; i < parts.count; i++) most = TD_MAX(most, progress_of(parts.items[i]));
  return words[most];
}

// ---- Starting ----

static td_handles prepend(td_arena *arena, uint64_t first, size_t count, const uint64_t *rows, size_t row) {
  uint64_t *handles = TD_NEW(arena, uint64_t, 1 + count);
  handles[0] = first;
  if (count) memcpy(handles + 1, rows + row * count, count * sizeof *rows);
  return (td_handles){1 + count, handles};
}

static td_status check_rows(const Td__Execute *call, size_t rows) {
  if (!rows) return td_invalid("malformed Execute: none of its ranks is on this host");
  if (call->n_arguments % rows || call->n_result_leaves % rows || (call->n_results && call->n_results != rows) ||
      (call->result && (rows > 1 || call->n_results))) {
    return td_invalid("malformed Execute: its arguments and results are not a row for each of %zu devices", rows);
  }
  return NULL;
}

static uint32_t device_of(const td_execution *part, const Td__Execute *call) {
  return call->n_devices ? call->devices[part->rank] : 0;
}

static td_status bind_row(td_parts parts, size_t row, const Td__Execute *call) {
  td_request *request = &parts.items[row]->turn.request;
  td_arena *scratch = td_request_scratch(request);
  uint32_t device = device_of(parts.items[row], call);
  if (device < request->client->device_count) request->device = device;
  return td_request_bind(request,
                         prepend(scratch, call->executable, call->n_arguments / parts.count, call->arguments, row),
                         prepend(scratch, call->n_results ? call->results[row] : call->result,
                                 call->n_result_leaves / parts.count, call->result_leaves, row));
}

static td_status check_row(td_execution *part, const Td__Execute *call) {
  td_request *request = &part->turn.request;
  size_t count = request->input_count - 1;
  TD_TRY(td_request_set_device(request, device_of(part, call)));
  for (size_t i = 0; i < call->n_kept_arguments; i++) {
    if (call->kept_arguments[i] < count) continue;
    return td_invalid("argument %u cannot be kept, as there are only %zu", call->kept_arguments[i], count);
  }
  for (size_t i = 0; i < request->input_count; i++) {
    TD_TRY(td_request_check_input(request, i, i == 0));
    const td_request *maker = request->inputs[i]->maker;
    if (maker && maker->id == request->id) return td_invalid("argument %zu is a result of the same run", i - 1);
  }
  return NULL;
}

static td_status offer_arguments(td_execution *self, const bool *is_kept, size_t count) {
  if (!(self->is_offered = malloc(count))) return td_out_of_memory();
  td_request_charge(&self->turn.request, count);
  for (size_t i = 0; i < count; i++) self->is_offered[i] = !is_kept[i];
  return NULL;
}

static td_status enqueue(td_execution *part, const Td__Execute *call, const bool *is_kept) {
  td_request *request = &part->turn.request;
  size_t count = request->input_count - 1;
  if (call->donate && call->donate_on_start && count) TD_TRY(offer_arguments(part, is_kept, count));
  request->program = request->inputs[0]->program;
  part->is_only_for_results = call->only_for_results;
  request->is_droppable |= call->only_for_results && request->outputs_in_use;
  // Other hosts may want their results.
  if (call->launch && call->launch->number) request->is_droppable = false;
  td_turn_move(&part->turn, &td_request_lane(request)->waiting);
  return NULL;
}

// The handles are made, and the donated ones freed, even if it fails.
static td_status bind_rows(td_execution *self, const Td__Execute *call, size_t rows, const bool *is_kept) {
  td_client *client = self->turn.request.client;
  td_status status = call->n_devices > 1 || call->launch ? td_gang_create(self, call) : NULL;
  if (status) {
    td_refused_add(&client->refused, (td_handles){call->n_results, call->results}, status);
    td_refused_add(&client->refused, (td_handles){call->n_result_leaves, call->result_leaves}, status);
  }
  td_parts parts = status ? (td_parts){0} : td_parts_of(&self);
  for (size_t row = 0; row < parts.count; row++) {
    td_status failure = bind_row(parts, row, call);
    if (status) td_status_free(failure);
    if (!status) status = failure;
  }
  for (size_t i = 0; call->donate && !call->donate_on_start && i < call->n_arguments; i++) {
    if (!is_kept[i % (call->n_arguments / rows)]) td_client_unregister(client, call->arguments[i]);
  }
  return status;
}

static td_status start_execution(td_request *request, const void *message) {
  const Td__Execute *call = message;
  td_execution *self = (td_execution *)request;
  size_t rows = td_execute_row_count(call);
  TD_TRY(check_rows(call, rows));
  bool *is_kept = TD_NEW(td_request_scratch(request), bool, call->n_arguments / rows);
  for (size_t i = 0; i < call->n_kept_arguments; i++) {
    if (call->kept_arguments[i] < call->n_arguments / rows) is_kept[call->kept_arguments[i]] = true;
  }
  td_status unbound = bind_rows(self, call, rows, is_kept);
  td_status unlaunched = call->launch ? td_job_begin_launch(request, call, &self->launch) : NULL;
  if (unlaunched) td_status_free(unbound);
  TD_TRY(unlaunched ? unlaunched : unbound);
  td_parts parts = td_parts_of(&self);
  for (size_t i = 0; i < parts.count; i++) TD_TRY(check_row(parts.items[i], call));
  if (self->gang) TD_TRY(td_gang_describe(self->gang, call));
  for (size_t i = 0; i < parts.count; i++) TD_TRY(enqueue(parts.items[i], call, is_kept));
  return NULL;
}

const td_call td_execute_call = {.bytes = sizeof(td_execution),
                                 .only_makes_values = true,
                                 .may_drop_now = td_unobserved_may_drop_now,
                                 .start = start_execution,
                                 .advance = advance_execution,
                                 .finished = td_execution_finished,
                                 .destroy = td_execution_destroy,
                                 .describe = describe_execution};
