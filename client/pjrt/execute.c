// Dispatching a run.
#include <stdlib.h>

#include "client/pjrt/buffer.h"
#include "client/pjrt/callbacks.h"
#include "client/pjrt/calls.h"

// Besides its uploads, a run weighs this share of what may be ahead.
enum { MOST_RUNS_AHEAD = 4096 };

typedef struct dispatch {
  const pjrt_execute_args *args;
  pjrt_client *client;
  pjrt_buffer *const *buffers, **results;
  // These four are one block.
  td_handle *arguments, *result_handles;
  td_handle *fetched;  // For each argument that lies on the host, its copy on the device. Otherwise 0.
  int64_t *kept;
  size_t kept_count;
  bool has_fetched;
  td_handle token;  // Stands in for the empty arrays that JAX passes as tokens.
  pjrt_outcome *run;
  pjrt_hosted_run *hosted;
} dispatch;

static td_status check_call(const pjrt_execute_args *args) {
  const pjrt_executable *executable = args->executable;
  TD_TRY(pjrt_check_process(executable->device->client));
  if (args->device_count != 1 || (args->device && args->device != executable->device)) {
    return td_invalid("this executable runs only on %s", executable->device->name);
  }
  if (args->argument_count != executable->info->parameter_count) {
    return td_invalid("the program takes %zu arguments, but %zu were given", executable->info->parameter_count,
                      args->argument_count);
  }
  for (size_t i = 0; i < args->argument_count; i++) {
    if (args->arguments[0][i]->device->client == executable->device->client) continue;
    return td_invalid("argument %zu belongs to another connection to tensord", i);
  }
  // On any other device too, the run could queue behind one that needs the callback's result.
  if (pjrt_hosted_device) {
    return td_error(TD_FAILED_PRECONDITION,
                    "a host callback cannot compute on tensord while %s is waiting for the callback: use NumPy, or "
                    "arrays on JAX's CPU device",
                    pjrt_hosted_device->name);
  }
  return executable->handle ? NULL : td_invalid("the executable has been deleted");
}

static bool is_donated(const pjrt_execute_args *args, size_t position) {
  const pjrt_executable *executable = args->executable;
  pjrt_ints spared = args->options->not_donated;
  return executable->is_donated[position] && executable->info->parameters[position].type != TD_TOKEN &&
         !td_ints_contain((td_ints){spared.count, spared.items}, (int64_t)position);
}

static td_status explain_missing(const dispatch *self, size_t position) {
  for (size_t i = 0; i < self->args->argument_count; i++) {
    if (self->buffers[i] != self->buffers[position] || !self->arguments[i]) continue;
    return td_invalid("Attempt to %s: it is both argument %zu and argument %zu",
                      is_donated(self->args, position) ? "donate the same buffer twice in Execute()"
                                                       : "use a buffer that is donated in the same call to Execute()",
                      i, position);
  }
  return td_invalid("Invalid buffer passed to Execute() as argument %zu: Buffer has been deleted or donated.",
                    position);
}

// The donated buffers lose their handles first, so that any second use of one is noticed.
static td_status take_arguments(dispatch *self) {
  const pjrt_execute_args *args = self->args;
  for (size_t i = 0; i < args->argument_count; i++) {
    if (!is_donated(args, i)) {
      self->kept[self->kept_count++] = (int64_t)i;
    } else if (!(self->arguments[i] = atomic_exchange(&self->buffers[i]->handle, 0))) {
      return explain_missing(self, i);
    }
  }
  for (size_t k = 0; k < self->kept_count; k++) {
    size_t i = (size_t)self->kept[k];
    if (!(self->arguments[i] = self->buffers[i]->handle)) return explain_missing(self, i);
    if (args->executable->info->parameters[i].type != TD_TOKEN || self->buffers[i]->shape.type == TD_TOKEN) continue;
    if (!self->token) {
      TD_TRY(td_upload(self->client->session, args->executable->device->number, TD_LITERAL(TD_SCALAR(TD_TOKEN), NULL),
                       &self->token, NULL));
    }
    self->arguments[i] = self->token;
  }
  return NULL;
}

static td_status prepare(dispatch *self) {
  pjrt_executable *executable = self->args->executable;
  if (!(self->run = pjrt_outcome_new(self->client))) return td_out_of_memory();
  for (size_t i = 0; i < executable->result_count; i++) {
    pjrt_memory *memory = &executable->device->memories[executable->result_memories.kinds[i]];
    if (!(self->results[i] = pjrt_buffer_new(memory, executable->results[i], self->run))) return td_out_of_memory();
  }
  TD_TRY(pjrt_hosted_run_new(executable, self->args->options, &self->hosted));
  return take_arguments(self);
}

// ---- Arrays on the host, while the device is another ----

static bool is_offloaded(const pjrt_buffer *buffer) {
  return buffer->memory->number != buffer->device->number;
}

static void swap_fetched(dispatch *self) {
  for (size_t i = 0; self->has_fetched && i < self->args->argument_count; i++) {
    td_handle fetched = self->fetched[i];
    if (!fetched) continue;
    self->fetched[i] = self->arguments[i];
    self->arguments[i] = fetched;
  }
}

static td_status fetch_arguments(dispatch *self) {
  for (size_t i = 0; i < self->args->argument_count; i++) {
    if (!is_offloaded(self->buffers[i])) continue;
    self->has_fetched = true;
    TD_TRY(td_copy_to_device(self->client->session, self->arguments[i], self->buffers[i]->device->number,
                             &self->fetched[i], NULL));
  }
  return NULL;
}

// A run takes the copy of a donated argument, and then the argument itself is left to free.
static void release_fetched(const dispatch *self, bool was_sent) {
  for (size_t i = 0; self->has_fetched && i < self->args->argument_count; i++) {
    if (!self->fetched[i]) continue;
    td_release(self->client->session, was_sent && is_donated(self->args, i) ? self->arguments[i] : self->fetched[i]);
  }
}

// If the copy cannot be sent the result stays where it is, and whatever uses it fails.
static td_handle offload_result(const dispatch *self, const pjrt_buffer *result, td_handle made) {
  td_handle copy = 0;
  td_status_free(td_copy_to_device(self->client->session, made, result->memory->number, &copy, NULL));
  if (copy) td_release(self->client->session, made);
  return copy ? copy : made;
}

// ---- Sending ----

static td_status send_run(dispatch *self) {
  const pjrt_executable *executable = self->args->executable;
  size_t count = self->args->argument_count;
  bool donates = self->kept_count < count;
  td_execute_options options = {
      executable->device->number, donates, {donates ? self->kept_count : 0, self->kept}, executable->result_count};
  self->run->run.calls_back = self->hosted != NULL;
  self->run->run.has_effects = self->hosted && executable->has_effects;
  self->run->run.ending = executable->ending;
  td_status status = fetch_arguments(self);
  swap_fetched(self);
  if (!status) {
    status = (self->run->run.has_effects ? td_execute : td_execute_for_results)(
        self->client->session, executable->handle, (td_handles){count, self->arguments}, &options,
        executable->result_count ? self->result_handles : NULL, &self->run->future);
  }
  swap_fetched(self);
  release_fetched(self, !status);
  return status;
}

static void hand_over(dispatch *self) {
  const pjrt_execute_args *args = self->args;
  pjrt_client *client = self->client;
  self->run->weight = atomic_exchange(&client->uploaded_since_run, 0) + client->most_ahead / MOST_RUNS_AHEAD;
  self->run->ledger = &client->runs;
  self->run->run.thread = pthread_self();
  for (size_t i = 0; i < args->argument_count; i++) {
    if (is_donated(args, i)) pjrt_buffer_count_freed(self->buffers[i]);
  }
  for (size_t i = 0; i < args->executable->result_count; i++) {
    pjrt_buffer *result = self->results[i];
    td_handle made = self->result_handles[i];
    pjrt_buffer_fill(result, is_offloaded(result) ? offload_result(self, result, made) : made);
  }
  pjrt_outcome_follow(self->run);
  pjrt_outcome *done = self->hosted ? pjrt_hosted_run_start(self->hosted, self->run) : pjrt_outcome_retain(self->run);
  if (args->done) {
    args->done[0] = &done->leisurely;
  } else {
    pjrt_outcome_release(done);
  }
}

static void take_back(dispatch *self) {
  const pjrt_execute_args *args = self->args;
  for (size_t i = 0; i < args->argument_count; i++) {
    if (is_donated(args, i) && self->arguments[i]) self->buffers[i]->handle = self->arguments[i];
  }
  for (size_t i = 0; i < args->executable->result_count; i++) {
    pjrt_buffer_free(self->results[i]);
    self->results[i] = NULL;
  }
  pjrt_hosted_run_free(self->hosted);
}

td_status pjrt_execute(pjrt_execute_args *args) {
  TD_TRY(check_call(args));
  size_t count = args->argument_count, result_count = args->executable->result_count;
  dispatch self = {args, args->executable->device->client, args->arguments[0], args->results[0]};
  pjrt_await_room(self.client);
  if (!(self.arguments = calloc(3 * count + result_count + 1, sizeof(td_handle)))) return td_out_of_memory();
  self.fetched = self.arguments + count;
  self.result_handles = self.fetched + count;
  self.kept = (int64_t *)self.result_handles + result_count;
  for (size_t i = 0; i < result_count; i++) self.results[i] = NULL;

  // Runs that call back must reach their host thread in the order in which the server has them.
  bool calls_back = args->executable->info->feed_count > 0;
  td_status status = prepare(&self);
  if (calls_back) pthread_mutex_lock(&self.client->hosted_order);
  if (!status) status = send_run(&self);
  (status ? take_back : hand_over)(&self);
  if (calls_back) pthread_mutex_unlock(&self.client->hosted_order);
  td_release(self.client->session, self.token);
  pjrt_outcome_release(self.run);
  free(self.arguments);
  return status;
}
