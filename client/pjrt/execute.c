// Dispatching a run. It has a row of arguments and a row of results for each of this process's devices that it uses.
#include <stdlib.h>

#include "client/pjrt/buffer.h"
#include "client/pjrt/callbacks.h"
#include "client/pjrt/calls.h"

// Besides its uploads, a run weighs this share of what may be ahead.
enum { MOST_RUNS_AHEAD = 4096 };

typedef struct row {
  pjrt_device *device;
  pjrt_buffer *const *buffers, **results;
  td_handle *arguments, *result_handles;
  td_handle *fetched;  // For each argument that lies on the host, its copy on the device. Otherwise 0.
  td_handle token;     // Stands in for the empty arrays that JAX passes as tokens.
  pjrt_hosted_run *hosted;
} row;

typedef struct dispatch {
  const pjrt_execute_args *args;
  pjrt_client *client;
  // These lists are one block. In each list of handles, the rows follow one another.
  row *rows, *end;
  int64_t *kept;
  size_t kept_count;
  bool has_fetched;
  pjrt_outcome *run;
} dispatch;

static td_status check_devices(const pjrt_execute_args *args) {
  const pjrt_assignment *assignment = &args->executable->assignment;
  if (args->device_count == assignment->local_count && (!args->device || args->device == assignment->local[0]))
    return NULL;
  if (assignment->count == 1) return td_invalid("this executable runs only on %s", assignment->devices[0]->name);
  return td_invalid("this executable runs on %zu of this process's devices at once", assignment->local_count);
}

static td_status check_call(const pjrt_execute_args *args) {
  const pjrt_executable *executable = args->executable;
  TD_TRY(pjrt_check_process(executable->client));
  TD_TRY(check_devices(args));
  if (!args->device_count) return NULL;
  if (args->argument_count != executable->info->parameter_count) {
    return td_invalid("the program takes %zu arguments, but %zu were given", executable->info->parameter_count,
                      args->argument_count);
  }
  for (size_t r = 0; r < args->device_count; r++) {
    for (size_t i = 0; i < args->argument_count; i++) {
      if (args->arguments[r][i]->device->client == executable->client) continue;
      return td_invalid("argument %zu belongs to another connection to tensord", i);
    }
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

static bool make_rows(dispatch *self) {
  const pjrt_execute_args *args = self->args;
  size_t rows = args->device_count, count = args->argument_count, result_count = args->executable->result_count;
  self->rows = calloc(1, rows * sizeof(row) + (rows * (2 * count + result_count) + count) * sizeof(td_handle));
  if (!self->rows) return false;
  self->end = self->rows + rows;
  td_handle *arguments = (td_handle *)self->end, *fetched = arguments + rows * count, *made = fetched + rows * count;
  self->kept = (int64_t *)made + rows * result_count;
  for (size_t r = 0; r < rows; r++) {
    self->rows[r] = (row){.device = args->executable->assignment.local[r],
                          .buffers = args->arguments[r],
                          .results = args->results[r],
                          .arguments = arguments + r * count,
                          .result_handles = made + r * result_count,
                          .fetched = fetched + r * count};
    for (size_t i = 0; i < result_count; i++) args->results[r][i] = NULL;
  }
  for (size_t i = 0; i < count; i++) {
    if (!is_donated(args, i)) self->kept[self->kept_count++] = (int64_t)i;
  }
  return true;
}

static td_status explain_missing(const dispatch *self, const row *one, size_t position) {
  for (size_t i = 0; i < self->args->argument_count; i++) {
    if (one->buffers[i] != one->buffers[position] || !one->arguments[i]) continue;
    return td_invalid("Attempt to %s: it is both argument %zu and argument %zu",
                      is_donated(self->args, position) ? "donate the same buffer twice in Execute()"
                                                       : "use a buffer that is donated in the same call to Execute()",
                      i, position);
  }
  return td_invalid("Invalid buffer passed to Execute() as argument %zu: Buffer has been deleted or donated.",
                    position);
}

// The donated buffers lose their handles first, so that any second use of one is noticed.
static td_status take_arguments(const dispatch *self, row *one) {
  const pjrt_execute_args *args = self->args;
  for (size_t i = 0; i < args->argument_count; i++) {
    if (is_donated(args, i) && !(one->arguments[i] = atomic_exchange(&one->buffers[i]->handle, 0)))
      return explain_missing(self, one, i);
  }
  for (size_t k = 0; k < self->kept_count; k++) {
    size_t i = (size_t)self->kept[k];
    if (!(one->arguments[i] = one->buffers[i]->handle)) return explain_missing(self, one, i);
    if (args->executable->info->parameters[i].type != TD_TOKEN || one->buffers[i]->shape.type == TD_TOKEN) continue;
    if (!one->token) {
      TD_TRY(td_upload(self->client->session, one->device->number, TD_LITERAL(TD_SCALAR(TD_TOKEN), NULL), &one->token,
                       NULL));
    }
    one->arguments[i] = one->token;
  }
  return NULL;
}

static td_status prepare(dispatch *self) {
  pjrt_executable *executable = self->args->executable;
  if (!(self->run = pjrt_run_outcome_new(self->client, self->args->device_count))) return td_out_of_memory();
  for (size_t r = 0; r < self->args->device_count; r++) {
    row *one = &self->rows[r];
    for (size_t i = 0; i < executable->result_count; i++) {
      pjrt_memory *memory = &one->device->memories[executable->result_memories.kinds[i]];
      if (!(one->results[i] = pjrt_buffer_new(memory, executable->results[i], self->run, r))) return td_out_of_memory();
    }
    TD_TRY(pjrt_hosted_run_new(executable, self->args->options, r, &one->hosted));
    TD_TRY(take_arguments(self, one));
  }
  return NULL;
}

// ---- Arrays on the host, while the device is another ----

static bool is_offloaded(const pjrt_buffer *buffer) {
  return buffer->memory->number != buffer->device->number;
}

static void swap_fetched(dispatch *self) {
  row *all = self->rows;
  for (size_t i = 0; self->has_fetched && i < self->args->device_count * self->args->argument_count; i++) {
    td_handle fetched = all->fetched[i];
    if (!fetched) continue;
    all->fetched[i] = all->arguments[i];
    all->arguments[i] = fetched;
  }
}

static td_status fetch_arguments(dispatch *self) {
  for (row *one = self->rows; one < self->end; one++) {
    for (size_t i = 0; i < self->args->argument_count; i++) {
      if (!is_offloaded(one->buffers[i])) continue;
      self->has_fetched = true;
      TD_TRY(td_copy_to_device(self->client->session, one->arguments[i], one->buffers[i]->device->number,
                               &one->fetched[i], NULL));
    }
  }
  return NULL;
}

// A run takes the copy of a donated argument, and then the argument itself is left to free.
static void release_fetched(const dispatch *self, bool was_sent) {
  for (const row *one = self->rows; self->has_fetched && one < self->end; one++) {
    for (size_t i = 0; i < self->args->argument_count; i++) {
      if (!one->fetched[i]) continue;
      td_release(self->client->session, was_sent && is_donated(self->args, i) ? one->arguments[i] : one->fetched[i]);
    }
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

static td_status send_gang(const dispatch *self) {
  const pjrt_executable *executable = self->args->executable;
  const pjrt_assignment *assignment = &executable->assignment;
  bool donates = self->kept_count < self->args->argument_count;
  td_execute_options options = {.donate = donates,
                                .kept_arguments = {donates ? self->kept_count : 0, self->kept},
                                .result_leaves = executable->result_count};
  td_gang_options gang = {{assignment->count, assignment->numbers}, !self->run->run.has_effects};
  if (assignment->local_count < assignment->count) {
    gang.members = (td_ints){assignment->count, assignment->processes};
    gang.member = (uint32_t)self->client->process;
    gang.launch = executable->launch;
  }
  if (gang.launch) TD_TRY(td_status_clone(self->client->job_refusal));
  td_handles arguments = {self->args->device_count * self->args->argument_count, self->rows->arguments};
  return td_execute_gang(self->client->session, executable->handle, arguments, &gang, &options,
                         executable->result_count ? self->rows->result_handles : NULL, &self->run->future);
}

static td_status send_run(dispatch *self) {
  const pjrt_executable *executable = self->args->executable;
  self->run->run.calls_back = self->rows->hosted != NULL;
  self->run->run.has_effects = self->rows->hosted && executable->has_effects;
  self->run->run.ending = executable->ending;
  td_status status = fetch_arguments(self);
  swap_fetched(self);
  if (!status) status = send_gang(self);
  swap_fetched(self);
  release_fetched(self, !status);
  return status;
}

static void fill_results(const dispatch *self, const row *one) {
  for (size_t i = 0; i < self->args->argument_count; i++) {
    if (is_donated(self->args, i)) pjrt_buffer_count_freed(one->buffers[i]);
  }
  for (size_t i = 0; i < self->args->executable->result_count; i++) {
    pjrt_buffer *result = one->results[i];
    td_handle made = one->result_handles[i];
    pjrt_buffer_fill(result, is_offloaded(result) ? offload_result(self, result, made) : made);
  }
}

static void hand_over(dispatch *self) {
  pjrt_client *client = self->client;
  self->run->weight = atomic_exchange(&client->uploaded_since_run, 0) + client->most_ahead / MOST_RUNS_AHEAD;
  self->run->ledger = &client->runs;
  self->run->run.thread = pthread_self();
  for (const row *one = self->rows; one < self->end; one++) fill_results(self, one);
  pjrt_outcome_follow(self->run);
  for (const row *one = self->rows; one < self->end; one++) {
    pjrt_outcome *done = one->hosted ? pjrt_hosted_run_start(one->hosted, self->run) : pjrt_outcome_retain(self->run);
    if (self->args->done) {
      self->args->done[one - self->rows] = &done->leisurely;
    } else {
      pjrt_outcome_release(done);
    }
  }
}

static void take_back(dispatch *self) {
  const pjrt_execute_args *args = self->args;
  for (const row *one = self->rows; one < self->end; one++) {
    for (size_t i = 0; i < args->argument_count; i++) {
      if (is_donated(args, i) && one->arguments[i]) one->buffers[i]->handle = one->arguments[i];
    }
    for (size_t i = 0; i < args->executable->result_count; i++) {
      pjrt_buffer_free(one->results[i]);
      one->results[i] = NULL;
    }
    pjrt_hosted_run_free(one->hosted);
  }
}

td_status pjrt_execute(pjrt_execute_args *args) {
  TD_TRY(check_call(args));
  if (!args->device_count) return NULL;
  dispatch self = {args, args->executable->client};
  pjrt_await_room(self.client);
  if (!make_rows(&self)) return td_out_of_memory();

  // Runs that call back must reach their host threads in the order in which the server has them.
  bool calls_back = args->executable->info->feed_count > 0;
  td_status status = prepare(&self);
  if (calls_back) pthread_mutex_lock(&self.client->hosted_order);
  if (!status) status = send_run(&self);
  (status ? take_back : hand_over)(&self);
  if (calls_back) pthread_mutex_unlock(&self.client->hosted_order);
  for (const row *one = self.rows; one < self.end; one++) td_release(self.client->session, one->token);
  pjrt_outcome_release(self.run);
  free(self.rows);
  return status;
}
