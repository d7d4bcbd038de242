// Execute, until the run goes to its device: its checks, donation, and admission to memory.
#include <stdlib.h>
#include <string.h>

#include "core/base/nibbles.h"
#include "core/base/plain_text.h"
#include "server/calls/admission.h"
#include "server/calls/calls.h"
#include "server/calls/execution.h"
#include "server/calls/unobserved.h"
#include "server/state/binding.h"

// A large run that goes ahead holds its memory for longer by that, so only one does, and only while memory is
// plentiful: without it a lone client would lose its turn between any two runs.
enum { MOST_BYTES_AHEAD = 1 << 20, PLENTY = 16 };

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
    if (argument->place->number != place->number) {
      return td_invalid("argument %zu is on the device %s, not %s", i, argument->place->name, place->name);
    }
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

// Writes for each leaf its block if only this request can reach it, and otherwise NULL. Runs ahead of this one may
// still use the block, but they end first.
static size_t find_unshared(const td_value *value, bool is_unshared, td_block **blocks) {
  is_unshared = is_unshared && value->references == 1;
  size_t count = 0;
  if (value->block && value->block->was_published) is_unshared = false;
  if (value->shape.type != TD_TUPLE) blocks[count++] = is_unshared ? value->block : NULL;
  for (size_t i = 0; i < value->shape.tuple_size; i++) {
    count += find_unshared(value->elements[i], is_unshared, blocks + count);
  }
  return count;
}

// For each result leaf, the argument's block that it takes over, or NULL.
static td_block **choose_reused(td_request *request, const td_program *program, uint64_t *saved_bytes) {
  td_arena *scratch = td_request_scratch(request);
  td_block **unshared = TD_NEW(scratch, td_block *, program->parameter_leaf_count);
  for (size_t i = 1, count = 0; i < request->input_count; i++) {
    count +=
        find_unshared(request->inputs[i]->value, td_execution_owns_input((td_execution *)request, i), unshared + count);
  }
  td_block **reused = TD_NEW(scratch, td_block *, program->result_leaf_count);
  for (size_t i = 0; i < program->result_leaf_count; i++) {
    if (program->reusable[i] >= 0) reused[i] = unshared[program->reusable[i]];
    if (reused[i]) *saved_bytes += td_block_cost(reused[i]->bytes);
  }
  return reused;
}

static void wake_for_memory(td_memory_claim *claim) {
  td_request_wake(&TD_CONTAINER(claim, td_execution, claim)->turn.request);
}

static bool may_go_ahead(const td_lane *lane, td_memory *memory, uint64_t bytes) {
  if (bytes <= MOST_BYTES_AHEAD) return td_memory_has_room(memory, bytes);
  return lane->running_count == 1 && bytes <= memory->limit / PLENTY && td_memory_has_room(memory, PLENTY * bytes);
}

// Names the largest few of the arrays.
static void list_largest(td_arena *arena, td_text *text, const char *title, const td_shape *const *shapes,
                         size_t count) {
  enum { LISTED = 3 };
  const td_shape *largest[LISTED + 1] = {0};
  for (size_t i = 0; i < count; i++) {
    size_t place = LISTED, bytes = td_shape_device_bytes(shapes[i]);
    for (; place && (!largest[place - 1] || td_shape_device_bytes(largest[place - 1]) < bytes); place--) {
      largest[place] = largest[place - 1];
    }
    largest[place] = shapes[i];
  }
  for (size_t i = 0; i < LISTED && largest[i]; i++) {
    td_text_printf(arena, text, "%s %s (%s)", i ? "," : title, td_shape_brief(largest[i]).text,
                   td_size(td_shape_device_bytes(largest[i])).text);
  }
}

static const char *describe_arrays(td_arena *arena, const td_program *program, uint64_t temp_bytes) {
  const Td__Signature *signature = program->signature;
  const td_shape **temporaries = TD_NEW(arena, const td_shape *, signature->n_largest_temporaries);
  size_t count = 0;
  for (size_t i = 0; i < signature->n_largest_temporaries; i++) {
    td_status malformed = td_shape_from_proto(arena, signature->largest_temporaries[i], &temporaries[count]);
    count += !malformed;
    td_status_free(malformed);
  }
  td_text text = {0};
  td_text_printf(arena, &text, "; working memory: %s", td_size(temp_bytes).text);
  list_largest(arena, &text, "; largest temporaries:", temporaries, count);
  list_largest(arena, &text, "; largest results:", program->result_leaves, program->result_leaf_count);
  list_largest(arena, &text, "; largest arguments:", program->parameter_leaves, program->parameter_leaf_count);
  return text.items;
}

// Takes `refusal`.
static td_status explain_refusal(td_execution *self, const td_program *program, td_status refusal) {
  td_request *request = &self->turn.request;
  td_arena *scratch = td_request_scratch(request);
  char cause[512];
  snprintf(cause, sizeof cause, "%s", td_status_message(refusal));
  td_status_free(refusal);  // The arena may leave by a jump.
  const char *function = request->inputs[0]->function;
  return td_error(TD_RESOURCE_EXHAUSTED, "%s%s%s%s", function ? function : "", function ? ": " : "", cause,
                  describe_arrays(scratch, program, self->temp_bytes));
}

static td_status ask_for_memory(td_execution *self, uint64_t run_bytes, td_survey survey, bool *is_granted) {
  td_request *request = &self->turn.request;
  const td_lane *lane = td_request_lane(request);
  td_memory *memory = td_request_place(request)->memory;
  uint64_t bytes = td_saturating_add(run_bytes, survey.bytes);
  // The end of a run ahead wakes this one.
  if (lane->running && bytes <= memory->limit && !may_go_ahead(lane, memory, bytes)) return NULL;
  self->claim.account = memory;
  self->claim.bytes = bytes;
  self->claim.others_bytes = survey.others_bytes;
  self->claim.wake = wake_for_memory;
  td_status refusal = td_claim_ask(&self->claim, is_granted);
  if (refusal) return explain_refusal(self, request->inputs[0]->executable->program, refusal);
  if (self->memory_wait_start) {
    self->memory_wait_ns = uv_hrtime() - self->memory_wait_start;
  } else if (!*is_granted) {
    self->memory_wait_start = uv_hrtime();
  }
  // Arrays may become ripe for eviction meanwhile.
  if (!*is_granted && (memory->whole->idle || memory->whole->pinned)) td_request_await_memory(request);
  return NULL;
}

static td_blocks list_arguments(td_request *request, const td_program *program) {
  size_t room = program->parameter_leaf_count + program->result_leaf_count + 2 * program->preparation_count;
  td_blocks blocks = {0, TD_NEW(td_request_scratch(request), td_block *, room)};
  for (size_t i = 1; i < request->input_count; i++) {
    blocks.count += td_value_list_blocks(request->inputs[i]->value, blocks.items + blocks.count);
  }
  return blocks;
}

// `was_fetching` if it has just given back the memory that it was granted, which is then still its to take.
static td_status admit(td_execution *self, bool was_fetching) {
  td_request *request = &self->turn.request;
  request->program = request->inputs[0]->program;
  TD_TRY(check_call(request));
  const td_program *program = request->inputs[0]->executable->program;
  td_memory *memory = td_request_place(request)->memory;
  // A freed tuple must not keep a donated array from being used again when that matters.
  while (memory->whole->litter && !td_memory_has_room(memory, request->inputs[0]->executable->run_bytes)) {
    td_memory_clear_litter(memory->whole);
  }
  uint64_t saved_bytes = 0;
  td_block **reused = choose_reused(request, program, &saved_bytes);
  self->temp_bytes = td_saturating_add(program->signature->temp_bytes, program->workspace_bytes);
  uint64_t bytes = request->inputs[0]->executable->run_bytes - saved_bytes;
  td_blocks arguments = list_arguments(request, program);
  td_survey survey;
  TD_TRY(td_survey_blocks(td_request_place(request), arguments, TD_TO_RUN, &survey));
  if (survey.must_wait) {
    td_claim_withdraw(&self->claim);
    td_request_await_move(request);
    return NULL;
  }
  bool is_granted = was_fetching && survey.is_complete && bytes <= self->claim.bytes;
  if (!is_granted) TD_TRY(ask_for_memory(self, bytes, survey, &is_granted));
  if (!is_granted) return NULL;
  return survey.is_complete ? td_execution_submit(self, arguments, reused) : td_execution_fetch(self, arguments, bytes);
}

static td_status advance_execution(td_request *request) {
  td_execution *self = (td_execution *)request;
  const td_lane *lane = td_request_lane(request);
  if (self->awaited_feed) return td_execution_serve_feed(self);
  if (lane->waiting != &self->turn || lane->running_count == TD_MOST_RUNS_AHEAD) return NULL;
  bool was_fetching = self->pins.copies, have_arrived = true;
  if (was_fetching) TD_TRY(td_execution_end_fetch(self, &have_arrived));
  return have_arrived && td_request_await_inputs(request, true) ? admit(self, was_fetching) : NULL;
}

static const char *describe_execution(const td_request *request) {
  const td_execution *self = (const td_execution *)request;
  const td_lane *lane = td_request_lane(request);
  if (self->awaited_feed) return self->awaited_feed->to_device ? "waits for infeed" : "waits for a reader";
  if (lane->running == &self->turn) return "running";
  if (self->claim.waits_for) return "waits for memory";
  if (request->waiting_in == &request->client->service->awaiting_moves) return "waits for arrays to move";
  return lane->waiting == &self->turn && !lane->running ? "waits for inputs" : "queued";
}

static td_handles prepend(td_arena *arena, uint64_t first, size_t count, const uint64_t *rest) {
  uint64_t *handles = TD_NEW(arena, uint64_t, 1 + count);
  handles[0] = first;
  if (count) memcpy(handles + 1, rest, count * sizeof *rest);
  return (td_handles){1 + count, handles};
}

static td_status check_request(td_request *request, const Td__Execute *call, uint32_t device) {
  TD_TRY(td_request_set_device(request, device));
  if (call->n_devices > 1) return td_error(TD_UNIMPLEMENTED, "a program runs on one device, not %zu", call->n_devices);
  for (size_t i = 0; i < call->n_kept_arguments; i++) {
    if (call->kept_arguments[i] < call->n_arguments) continue;
    return td_invalid("argument %u cannot be kept, as there are only %zu", call->kept_arguments[i], call->n_arguments);
  }
  for (size_t i = 0; i < request->input_count; i++) TD_TRY(td_request_check_input(request, i, i == 0));
  return NULL;
}

static td_status offer_arguments(td_execution *self, const bool *is_kept, size_t count) {
  if (!(self->is_offered = malloc(count))) return td_out_of_memory();
  td_request_charge(&self->turn.request, count);
  for (size_t i = 0; i < count; i++) self->is_offered[i] = !is_kept[i];
  return NULL;
}

static td_status start_execution(td_request *request, const void *message) {
  const Td__Execute *call = message;
  td_arena *scratch = td_request_scratch(request);
  uint32_t device = call->n_devices ? call->devices[0] : 0;
  bool *is_kept = TD_NEW(scratch, bool, call->n_arguments);
  for (size_t i = 0; i < call->n_kept_arguments; i++) {
    if (call->kept_arguments[i] < call->n_arguments) is_kept[call->kept_arguments[i]] = true;
  }
  if (device < request->client->service->device_count) request->device = device;
  td_status status = td_request_bind(request, prepend(scratch, call->executable, call->n_arguments, call->arguments),
                                     prepend(scratch, call->result, call->n_result_leaves, call->result_leaves));
  for (size_t i = 0; call->donate && !call->donate_on_start && i < call->n_arguments; i++) {
    if (!is_kept[i]) td_client_unregister(request->client, call->arguments[i]);
  }
  TD_TRY(status);
  TD_TRY(check_request(request, call, device));
  if (call->donate && call->donate_on_start && call->n_arguments) {
    TD_TRY(offer_arguments((td_execution *)request, is_kept, call->n_arguments));
  }
  request->program = request->inputs[0]->program;
  ((td_execution *)request)->is_only_for_results = call->only_for_results;
  request->is_droppable |= call->only_for_results && request->outputs_in_use;
  td_turn_move((td_turn *)request, &td_request_lane(request)->waiting);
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
