#include "server/calls/execution.h"

#include <stdlib.h>

#include "server/calls/feeds.h"

static const td_device_calls *calls_of(const td_request *request) {
  return td_request_place(request)->device->calls;
}

// The interpreter takes its working memory from malloc, a value at a time.
static bool has_temp_buffer(const td_request *request) {
  return td_request_place(request)->target->kind != TD_TARGET_INTERPRETER;
}

// ---- Feeds ----

static void resume(td_execution *self, td_feed_transfer *transfer) {
  self->awaited_feed = NULL;
  calls_of(&self->turn.request)->resume(td_request_lane(&self->turn.request)->stream, transfer);
}

static void on_entry_moved(td_command *command) {
  td_execution *self = TD_CONTAINER(command, td_execution, transfer.command);
  td_request *request = &self->turn.request;
  td_status status = command->status;
  if (!status && !request->is_finished && !self->moved_feed->to_device) {
    status = td_feed_deliver(request, self->moved_feed, self->moved_entry);
  }
  if (status) td_request_finish(request, status);
  td_value_release(self->moved_entry);
  self->moved_entry = NULL;
  td_wake_all(&request->client->service->short_of_memory);
  free((void *)self->transfer.leaves);
}

td_status td_execution_serve_feed(td_execution *self) {
  td_request *request = &self->turn.request;
  size_t count = td_shape_leaf_count(self->awaited_feed->shape);
  td_value **leaves = TD_NEW(td_request_scratch(request), td_value *, count), *entry = NULL;
  TD_TRY(td_feed_claim(request, self->awaited_feed, &entry));
  if (!entry) return NULL;
  td_buffer **buffers = (td_buffer **)calloc(count + 1, sizeof *buffers);
  if (!buffers) {
    td_value_release(entry);
    return td_out_of_memory();
  }
  td_value_leaves(entry, leaves);
  for (size_t i = 0; i < count; i++) buffers[i] = leaves[i]->block ? leaves[i]->block->buffer : NULL;
  self->moved_feed = self->awaited_feed;
  self->moved_entry = entry;
  self->transfer = (td_feed_transfer){{on_entry_moved}, buffers};
  resume(self, &self->transfer);
  return NULL;
}

// ---- The end ----

static void release_blocks(td_execution *self) {
  for (size_t i = 0; i < self->block_count; i++) td_block_release(self->blocks[i]);
  free((void *)self->blocks);
  self->blocks = NULL;
  self->block_count = 0;
}

// Runs end in order, so this one has had the lane since the one before ended.
static void count_run(const td_execution *self, bool has_succeeded) {
  const td_request *request = &self->turn.request;
  td_client *client = request->client;
  td_lane *lane = td_request_lane(request);
  uint64_t now = uv_hrtime(), run_ns = now - lane->busy_since, whole_ns = now - request->start_time;
  lane->busy_since = now;
  if (has_succeeded) self->executable->longest_run_ns = TD_MAX(self->executable->longest_run_ns, run_ns);
  client->runs++;
  client->busy_ns += run_ns;
  td_histogram_add(&client->service->counters.runs, run_ns);
  bool is_slow = (run_ns + self->memory_wait_ns) / 1000000 >= client->service->options->slow_run_ms;
  if (!is_slow && !td_log_shows(TD_DEBUG)) return;
  TD_LOG_CLIENT(client, TD_TOPIC_WORK, is_slow ? TD_INFO : TD_DEBUG, is_slow ? "slow-run" : "run",
                TD_LOG_COUNT("request", request->id), TD_LOG_TEXT("program", request->program.text),
                TD_LOG_TEXT("device", td_request_device_name(request)), TD_LOG_COUNT("bytes", self->claim.bytes),
                TD_LOG_NS("waited_ms", whole_ns - run_ns), TD_LOG_NS("ms", run_ns),
                TD_LOG_TEXT("outcome", has_succeeded ? NULL : "stopped"));
}

static void on_run_stopped(td_command *command) {
  td_execution *self = TD_CONTAINER(command, td_execution, run.command);
  td_request *request = &self->turn.request;
  if (self->run.feed) {
    self->awaited_feed = self->run.feed;
    self->feed_wait_start_ms = uv_now(request->client->service->loop);
    if (request->is_finished) resume(self, NULL);
    td_request_wake(request);
    return;
  }
  count_run(self, !command->status && !request->is_finished);
  td_request_finish(request, command->status);
  td_turn_move(&self->turn, NULL);
  release_blocks(self);
  if (has_temp_buffer(request)) td_memory_refund_buffer(self->claim.account, self->temp_bytes);
  if (!has_temp_buffer(request)) td_memory_refund(self->claim.account, TD_LIVE, self->temp_bytes);
  request->client->temp_bytes -= self->temp_bytes;
  td_claim_end(&self->claim);
  td_wake_all(&request->client->service->short_of_memory);
  td_request_release(request);
}

bool td_execution_has_heir(const td_execution *self) {
  const td_turn *later = self->turn.next;
  while (later && (later->request.is_finished || !(((const td_execution *)later)->needs & self->bit))) {
    later = later->next;
  }
  return later != NULL;
}

void td_execution_finished(td_request *request, td_status status) {
  td_execution *self = (td_execution *)request;
  td_claim_withdraw(&self->claim);
  if (!self->turn.list) return;
  if (self->turn.list == &td_request_lane(request)->waiting) {
    td_turn_move(&self->turn, NULL);
    return;
  }
  if (!status) return;
  calls_of(request)->cancel(td_request_lane(request)->stream, &self->run);
  if (self->awaited_feed) resume(self, NULL);
  for (td_turn *earlier = *self->turn.list; earlier != &self->turn; earlier = earlier->next) {
    if (self->needs & ((td_execution *)earlier)->bit) td_request_reconsider(&earlier->request);
  }
  for (td_turn *later = self->turn.next; later; later = later->next) {
    if (!(((td_execution *)later)->needs & self->bit)) continue;
    later->request.is_failure_told = true;
    td_request_finish(&later->request, td_status_clone(status));
  }
}

void td_execution_destroy(td_request *request) {
  td_execution *self = (td_execution *)request;
  release_blocks(self);
  if (self->executable) td_executable_let_go(self->executable, self->claim.account);
}

// ---- The start ----

// Makes the result, promises it to the outputs, and trades the inputs for references to their blocks.
static td_status gather_buffers(td_execution *self, const td_program *program, td_block *const *reused) {
  td_request *request = &self->turn.request;
  size_t argument_count = 0, count = program->parameter_leaf_count + program->result_leaf_count;
  td_value **leaves = TD_NEW(td_request_scratch(request), td_value *, count), *result = NULL;
  self->blocks = (td_block **)malloc(2 * count * sizeof(void *) + 1);
  if (!self->blocks) return td_out_of_memory();
  TD_TRY(td_value_create(td_request_place(request), program->result, reused, &result));

  for (size_t i = 1; i < request->input_count; i++) {
    const td_slot *input = request->inputs[i];
    argument_count += td_value_leaves(input->value, leaves + argument_count);
    if (input->maker) self->needs |= ((const td_execution *)input->maker)->bit;
  }
  td_value_leaves(result, leaves + argument_count);
  td_buffer **buffers = (td_buffer **)(self->blocks + count);
  for (size_t i = 0; i < count; i++) {
    td_block *block = self->blocks[self->block_count++] = leaves[i]->block;
    if (block) block->references++;
    buffers[i] = block ? block->buffer : NULL;
  }
  for (size_t i = 0; i < request->output_count; i++) {
    td_slot_set_value(request->outputs[i], i ? leaves[argument_count + i - 1] : result);
  }
  td_value_release(result);
  td_request_drop_inputs(request);
  self->run = (td_run){{on_run_stopped}, program, buffers, buffers + argument_count};
  return NULL;
}

td_status td_execution_submit(td_execution *self, const td_program *program, td_block *const *reused) {
  td_request *request = &self->turn.request;
  const td_place *place = td_request_place(request);
  td_lane *lane = td_request_lane(request);
  if (!lane->stream) {
    TD_TRY(place->device->calls->open_stream(place->device, request->client->user->number, &lane->stream));
  }
  TD_TRY(td_executable_hold(request->inputs[0]->executable, place->memory));
  self->executable = request->inputs[0]->executable;
  TD_TRY(gather_buffers(self, program, reused));

  if (has_temp_buffer(request)) td_memory_charge_buffer(place->memory, self->temp_bytes);
  if (!has_temp_buffer(request)) td_memory_charge(place->memory, TD_LIVE, self->temp_bytes);
  request->client->temp_bytes += self->temp_bytes;
  td_claim_begin(&self->claim);
  self->bit = UINT64_C(1) << (lane->runs_submitted++ % (2 * TD_MOST_RUNS_AHEAD));
  request->references++;
  if (program->signature->n_feeds && !self->is_only_for_results) request->is_droppable = false;
  td_turn_move(&self->turn, &lane->running);
  place->device->calls->run(lane->stream, &self->run);
  return NULL;
}
