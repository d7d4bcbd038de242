#include "server/calls/execution.h"

#include <stdlib.h>

#include "server/arrays/prepared.h"
#include "server/calls/feeds.h"
#include "server/calls/gang.h"
#include "server/calls/pinning.h"
#include "server/state/job.h"
#include "server/state/meter.h"

static const td_device_calls *calls_of(const td_request *request) {
  return td_request_place(request)->device->calls;
}

// The interpreter takes its working memory from malloc, a value at a time.
static bool has_temp_buffer(const td_request *request) {
  return td_request_place(request)->target->kind != TD_TARGET_INTERPRETER;
}

// Tells the device's arbiter, so it must come before the work does.
static void note_work(const td_request *request) {
  td_lane *lane = td_request_lane(request);
  const td_execution *present = td_lane_present_run(lane);
  bool has_work = present && !present->awaited_feed;
  td_seat *seat = &td_request_place(request)->device->seat;
  if (has_work && !lane->has_work) td_seat_begin_job(seat, &request->client->user->share);
  if (!has_work && lane->has_work) td_seat_end_job(seat);
  lane->has_work = has_work;
}

// ---- Feeds ----

static void resume(td_execution *self, td_feed_transfer *transfer) {
  self->awaited_feed = NULL;
  note_work(&self->turn.request);
  calls_of(&self->turn.request)->resume(td_request_lane(&self->turn.request)->stream, transfer);
}

static void release_entry(td_execution *self) {
  td_pins_release(&self->entry_pins);
  td_value_release(self->moved_entry);
  self->moved_entry = NULL;
}

static void on_entry_moved(td_command *command) {
  td_execution *self = TD_CONTAINER(command, td_execution, transfer.command);
  td_request *request = &self->turn.request;
  td_status status = command->status;
  if (!status && !request->is_finished && !self->moved_feed->to_device) {
    status = td_feed_deliver(request, self->moved_feed, self->moved_entry);
  }
  if (status) td_request_finish(request, status);
  release_entry(self);
  td_wake_all(&request->client->service->short_of_memory);
}

td_status td_execution_serve_feed(td_execution *self) {
  td_request *request = &self->turn.request;
  if (!self->moved_entry) TD_TRY(td_feed_claim(request, self->awaited_feed, &self->moved_entry));
  if (!self->moved_entry) return NULL;
  td_value_mark_entry(self->moved_entry);
  bool is_there = false;
  TD_TRY(td_request_pin(request, self->moved_entry, TD_TO_RUN, &self->entry_pins, &is_there));
  if (!is_there) return NULL;
  self->moved_feed = self->awaited_feed;
  self->transfer = (td_feed_transfer){{on_entry_moved}, self->entry_pins.buffers};
  resume(self, &self->transfer);
  return NULL;
}

// ---- Holding memory ----

size_t td_execution_list_arguments(const td_execution *self, td_block **blocks) {
  const td_request *request = &self->turn.request;
  size_t count = 0;
  for (size_t i = 1; i < request->input_count; i++)
    count += td_value_list_blocks(request->inputs[i]->value, blocks + count);
  return count;
}

td_status td_execution_hold(td_execution *self, td_blocks arguments, uint64_t run_bytes) {
  td_request *request = &self->turn.request;
  td_status status = td_pins_take(&self->pins, td_request_place(request), arguments, TD_TO_RUN);
  if (!self->pins.copies) return status;
  self->claim.bytes = self->reserved_bytes = run_bytes;
  td_memory_charge(self->claim.account, TD_LIVE, run_bytes);
  td_claim_begin(&self->claim);
  return status;
}

void td_execution_let_go(td_execution *self) {
  td_memory_refund(self->claim.account, TD_LIVE, self->reserved_bytes);
  self->reserved_bytes = 0;
  td_claim_end(&self->claim);
  td_pins_release(&self->pins);
}

// ---- The end ----

// Runs end in order, so this one has had the lane since the one before ended.
static void count_run(const td_execution *self, bool has_succeeded) {
  const td_request *request = &self->turn.request;
  td_client *client = request->client;
  td_lane *lane = td_request_lane(request);
  uint64_t now = uv_hrtime(), run_ns = now - lane->busy_since, whole_ns = now - request->start_time;
  lane->busy_since = now;
  if (request->is_part) return;
  td_meter_run(client, lane->place->number);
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
                TD_LOG_TEXT("outcome", has_succeeded ? NULL : "stopped"),
                TD_LOG_TEXT("function", td_request_function(request)));
}

static void conclude(td_execution *self) {
  td_request *request = &self->turn.request;
  td_memory *memory = td_request_place(request)->memory;
  bool has_succeeded = !request->is_finished;
  count_run(self, has_succeeded);
  td_prepared_settle(&self->pins, self->run.program, has_succeeded);
  td_request_finish(request, NULL);
  td_turn_move(&self->turn, NULL);
  td_pins_release(&self->pins);
  if (has_temp_buffer(request)) td_memory_refund_buffer(memory, self->temp_bytes);
  if (!has_temp_buffer(request)) td_memory_refund(memory, TD_LIVE, self->temp_bytes);
  request->client->temp_bytes -= self->temp_bytes;
  td_claim_end(&self->claim);
  td_wake_all(&request->client->service->short_of_memory);
  td_request_release(request);
}

// The outcome of a gang is known only once all its parts have ended, and all runs ahead of any of them have one.
static bool conclude_first(td_lane *lane) {
  td_execution *first = (td_execution *)lane->running;
  if (!first || !first->has_ended || (first->gang && first->gang->unended)) return false;
  td_parts parts = td_parts_of(&first);
  size_t count = 0;
  for (size_t i = 0; i < parts.count; i++) {
    const td_execution *part = parts.items[i];
    if (!part || !part->has_ended) continue;
    if (td_request_lane(&part->turn.request)->running != &part->turn) return false;
    count++;
  }
  // The list goes with the last of them.
  for (td_execution *const *part = parts.items; count; part++) {
    if (!*part || !(*part)->has_ended) continue;
    count--;
    conclude(*part);
  }
  return true;
}

static void end_run(td_execution *self, td_status status) {
  td_request *request = &self->turn.request;
  td_client *client = request->client;
  self->has_ended = true;
  note_work(request);
  if (status) td_request_finish(request, td_gang_blame(self, status));
  if (!self->gang) {
    conclude_first(td_request_lane(request));
    return;
  }
  if (--self->gang->unended) return;
  client->references++;
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (size_t i = 0; i < client->device_count; i++) has_changed |= conclude_first(&client->lanes[i]);
  }
  td_client_release(client);
}

static void on_run_stopped(td_command *command) {
  td_execution *self = TD_CONTAINER(command, td_execution, run.command);
  td_request *request = &self->turn.request;
  if (!self->run.feed) {
    end_run(self, command->status);
    return;
  }
  self->awaited_feed = self->run.feed;
  self->feed_wait_start_ms = uv_now(request->client->service->loop);
  note_work(request);
  if (request->is_finished) resume(self, NULL);
  td_request_wake(request);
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
  if (self->launch) td_job_end_launch(self->launch, status);
  self->launch = NULL;
  if (status && self->gang) td_gang_fail(self->gang, status);
  if (!self->turn.list) return;
  if (self->turn.list == &td_request_lane(request)->waiting) {
    if (self->pins.copies) td_execution_let_go(self);
    td_turn_move(&self->turn, NULL);
    return;
  }
  if (!status) return;
  if (!self->has_ended) calls_of(request)->cancel(td_request_lane(request)->stream, &self->run);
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
  release_entry(self);
  free(self->is_offered);
  if (self->executable) td_executable_let_go(self->executable, td_request_place(request)->memory);
  if (self->gang) td_gang_leave(self);
}

// ---- The start ----

bool td_execution_owns_input(const td_execution *self, size_t input) {
  const td_slot *slot = self->turn.request.inputs[input];
  bool has_handle = self->is_offered && self->is_offered[input - 1] && !slot->is_orphan;
  return slot->references == (has_handle ? 2 : 1);
}

static void take_offered(td_execution *self) {
  td_request *request = &self->turn.request;
  td_status taken = td_error(TD_FAILED_PRECONDITION, "this array is lost: a run had begun to update it in place");
  for (size_t i = 1; i < request->input_count; i++) {
    if (td_execution_owns_input(self, i)) td_slot_fail(request->inputs[i], taken);
  }
  td_status_free(taken);
}

// Makes the result, promises it to the outputs, and trades the inputs for pins.
static td_status gather_buffers(td_execution *self, td_block *const *reused, uint64_t later_bytes) {
  td_request *request = &self->turn.request;
  const td_program *program = self->executable->program;
  td_value **leaves = TD_NEW(td_request_scratch(request), td_value *, program->result_leaf_count), *result = NULL;
  size_t room = program->parameter_leaf_count + program->result_leaf_count + 2 * program->preparation_count;
  td_blocks blocks = {0, TD_NEW(td_request_scratch(request), td_block *, room)};
  blocks.count = td_execution_list_arguments(self, blocks.items);
  TD_TRY(td_value_create(td_request_place(request), program->result, reused, &result));
  blocks.count += td_value_list_blocks(result, blocks.items + blocks.count);
  size_t leaf_count = blocks.count;
  blocks.count += 2 * program->preparation_count;
  td_status status = td_pins_take(&self->pins, td_request_place(request), blocks, TD_TO_RUN);
  if (status) {
    td_pins_release(&self->pins);
    td_value_release(result);
    return status;
  }

  td_prepared_pin(&self->pins, td_request_place(request), program, self->temp_bytes + later_bytes);
  for (size_t i = 0; i < program->result_leaf_count; i++) {
    if (reused[i]) td_block_overwrite(reused[i]);
  }
  for (size_t i = 1; i < request->input_count; i++) {
    const td_slot *input = request->inputs[i];
    if (input->maker) self->needs |= ((const td_execution *)input->maker)->bit;
  }
  td_value_leaves(result, leaves);
  for (size_t i = 0; i < request->output_count; i++) td_slot_set_value(request->outputs[i], i ? leaves[i - 1] : result);
  td_value_release(result);
  if (self->is_offered) take_offered(self);
  td_request_drop_inputs(request);
  td_buffer **buffers = self->pins.buffers;
  self->run = (td_run){{on_run_stopped},
                       program,
                       buffers,
                       buffers + program->parameter_leaf_count,
                       program->preparation_count ? buffers + leaf_count : NULL,
                       self->gang ? self->gang->description : NULL,
                       self->rank};
  const td_client *client = request->client;
  if (client->device_count > client->service->device_count) self->run.team = client->number;
  return NULL;
}

td_status td_execution_submit(td_execution *self, td_block *const *reused, uint64_t later_bytes) {
  td_request *request = &self->turn.request;
  const td_program *program = request->inputs[0]->executable->program;
  const td_place *place = td_request_place(request);
  td_lane *lane = td_request_lane(request);
  td_request_stop_waiting(request);
  if (!lane->stream) TD_TRY(place->device->calls->open_stream(place->device, &lane->stream));
  TD_TRY(td_executable_hold(request->inputs[0]->executable, place->memory));
  self->executable = request->inputs[0]->executable;
  TD_TRY(gather_buffers(self, reused, later_bytes));

  if (has_temp_buffer(request)) td_memory_charge_buffer(place->memory, self->temp_bytes);
  if (!has_temp_buffer(request)) td_memory_charge(place->memory, TD_LIVE, self->temp_bytes);
  request->client->temp_bytes += self->temp_bytes;
  self->claim.account = place->memory;
  td_claim_begin(&self->claim);
  if (self->gang) self->gang->unended++;
  self->bit = UINT64_C(1) << (lane->runs_submitted++ % (2 * TD_MOST_RUNS_AHEAD));
  request->references++;
  if (program->signature->n_feeds && !self->is_only_for_results) request->is_droppable = false;
  td_turn_move(&self->turn, &lane->running);
  note_work(request);
  place->device->calls->run(lane->stream, &self->run);
  return NULL;
}
