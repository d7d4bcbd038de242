#include "client/pjrt/callbacks.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "client/pjrt/error.h"
#include "client/pjrt/package.h"
#include "client/pjrt/stream.h"
#include "client/session/call.h"
#include "client/session/threads.h"

_Thread_local const pjrt_device *pjrt_hosted_device;

typedef struct channel {
  pjrt_host_call call;
  bool is_send;
  const td_shape *shape;  // NULL if the program no longer has the instruction.
  pjrt_hosted_run *run;
  struct channel *first;  // Of its callback.
  size_t operands_sent;   // In the first.
  bool has_ended;
  td_literal *entry;
  td_future *put;
} channel;

struct pjrt_hosted_run {
  pjrt_executable *executable;
  pjrt_device *device;
  pjrt_outcome *run, *served;
  td_status failure;
  td_future **takes;  // For each channel, the one that is under way or NULL.
  size_t take_count;
  pjrt_hosted_run *prev, *next;
  size_t count;
  channel channels[];  // In the order of their numbers.
};

static td_feed_queue queue_of(const channel *one) {
  return (td_feed_queue){one->run->device->number, one->call.channel, one->run->run->future, .for_run_only = true};
}

// Takes `status`. The first failure becomes that of the run, and so of all that depends on it.
static void note_failure(pjrt_hosted_run *self, td_status status) {
  if (!status || self->failure) {
    td_status_free(status);
    return;
  }
  self->failure = status;
  td_future_fail(self->run->future, td_status_code(status), td_status_message(status));
}

// ---- Results ----

static td_status put_result(channel *result) {
  pjrt_device *device = result->run->device;
  size_t bytes = result->shape ? td_shape_total_bytes(result->shape) : 0;
  pjrt_chunk chunk = pjrt_stream_collect(device, &result->call, bytes);
  td_status status = NULL;
  if (result->shape && chunk.size != bytes) {
    status = td_invalid("a callback gave %zu bytes for %s", chunk.size, td_shape_brief(result->shape).text);
  } else if (result->shape) {
    status =
        td_infeed_put(device->client->session, queue_of(result), TD_LITERAL(*result->shape, chunk.data), &result->put);
  }
  if (chunk.free) chunk.free(chunk.data, chunk.owner);
  return status;
}

// ---- Operands ----

static td_status begin_take(channel *operand) {
  pjrt_hosted_run *self = operand->run;
  TD_TRY(td_outfeed_take(self->device->client->session, queue_of(operand), &operand->entry,
                         &self->takes[operand - self->channels]));
  self->take_count++;
  return NULL;
}

static channel *await_operand(pjrt_hosted_run *self) {
  pjrt_client *client = self->device->client;
  size_t place = td_await_any(client->session, self->takes, self->count);
  note_failure(self, td_future_wait(self->takes[place]));
  td_future_free(self->takes[place]);
  self->takes[place] = NULL;
  self->take_count--;
  pjrt_finish_answered(client);
  return &self->channels[place];
}

static void free_entry(void *data, void *entry) {
  (void)data;
  td_literal_free(entry);
}

// Held for reading while a callback runs.
static pthread_rwlock_t calling = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool are_stopped;

void td_pjrt_stop_callbacks(void) {
  pjrt_client *client = pjrt_newest_client;
  are_stopped = true;
  if (client && pjrt_is_inherited(client)) return;
  pthread_rwlock_wrlock(&calling);
  pthread_rwlock_unlock(&calling);
}

static td_status hand_to_callback(channel *operand) {
  td_literal *entry = operand->entry;
  pjrt_chunk chunk = {entry->leaves[0], td_shape_total_bytes(&entry->shape), free_entry, entry};
  pthread_rwlock_rdlock(&calling);
  td_status status = are_stopped ? td_error(TD_CANCELLED, "Python is exiting, so it runs no more callbacks") : NULL;
  if (status) {
    td_literal_free(entry);
  } else {
    pjrt_client *client = operand->run->device->client;
    client->operands_handed++;
    client->activity++;
    client->callbacks_running++;
    pjrt_error_maker maker = pjrt_make_error;
    status = pjrt_status_from(operand->call.send(&chunk, &maker, chunk.size, true, operand->call.user));
    client->callbacks_running--;
  }
  pthread_rwlock_unlock(&calling);
  return status;
}

// ---- Serving a run ----

// The next operands are asked for only now, so that those of two calls never mix.
static void answer_if_called(pjrt_hosted_run *self, channel *first) {
  channel *results = first + first->operands_sent, *end = results;
  if (results->is_send) return;
  first->operands_sent = 0;
  for (; end < self->channels + self->count && end->first == first && !self->failure; end++) {
    note_failure(self, put_result(end));
  }
  for (channel *operand = first; operand < results && !self->failure; operand++)
    note_failure(self, begin_take(operand));
  for (channel *result = results; result < end; result++) {
    if (result->put) note_failure(self, td_future_wait(result->put));
    td_future_free(result->put);
    result->put = NULL;
  }
}

// What a failed run has left in a queue would otherwise reach the next one.
static void drain(channel *operand) {
  while (!operand->has_ended) {
    td_literal *entry = NULL;
    td_status_free(td_outfeed_take(operand->run->device->client->session, queue_of(operand), &entry, NULL));
    operand->has_ended = !entry;
    td_literal_free(entry);
  }
}

static void serve(pjrt_hosted_run *self) {
  channel *end = self->channels + self->count;
  for (channel *one = self->channels; one < end && !self->failure; one++) {
    if (one->is_send) note_failure(self, begin_take(one));
  }
  while (self->take_count) {
    channel *operand = await_operand(self);
    if (!operand->entry || self->failure) {
      operand->has_ended = !operand->entry && !self->failure;
      td_literal_free(operand->entry);
      continue;
    }
    note_failure(self, hand_to_callback(operand));
    operand->first->operands_sent++;
    answer_if_called(self, operand->first);
  }
  for (channel *one = self->channels; one < end; one++) {
    if (one->is_send) drain(one);
  }
  pjrt_outcome_finish(self->served, pjrt_outcome_await(self->run));
}

static void *serve_device(void *context) {
  pjrt_device *device = context;
  pjrt_client *client = device->client;
  pjrt_hosted_device = device;
  pthread_detach(pthread_self());
  pthread_mutex_lock(&client->lock);
  while (device->hosted_runs || !client->is_closing) {
    pjrt_hosted_run *next = device->hosted_runs;
    if (!next) {
      td_wait_on(&device->host_work, &client->lock, INFINITY);
      continue;
    }
    DL_DELETE(device->hosted_runs, next);
    pthread_mutex_unlock(&client->lock);
    serve(next);
    pjrt_hosted_run_free(next);
    pthread_mutex_lock(&client->lock);
    if (!--client->hosted && client->awaited) pthread_cond_signal(&client->wake_follower);
  }
  pthread_mutex_unlock(&client->lock);
  pjrt_client_release(client);
  return NULL;
}

// ---- Beginning and ending ----

static td_status start_host_thread(pjrt_device *device) {
  pthread_mutex_lock(&device->client->lock);
  int error = device->has_host_thread ? 0 : td_start_thread(&(pthread_t){0}, serve_device, device);
  if (!error && !device->has_host_thread) pjrt_client_retain(device->client);
  device->has_host_thread = !error;
  pthread_mutex_unlock(&device->client->lock);
  return error ? td_error(TD_RESOURCE_EXHAUSTED, "no thread: %s", strerror(error)) : NULL;
}

static int compare_channels(const void *a, const void *b) {
  int64_t x = ((const channel *)a)->call.channel, y = ((const channel *)b)->call.channel;
  return (x > y) - (x < y);
}

static td_status link_channels(pjrt_hosted_run *self) {
  channel *channels = self->channels;
  qsort(channels, self->count, sizeof *channels, compare_channels);
  if (self->count && (!channels[0].is_send || channels[self->count - 1].is_send)) {
    return td_error(TD_UNIMPLEMENTED, "a host callback must have an operand and a result");
  }
  for (size_t i = 0; i < self->count; i++) {
    bool is_first = !i || (channels[i].is_send && !channels[i - 1].is_send);
    channels[i].first = is_first ? &channels[i] : channels[i - 1].first;
    channels[i].run = self;
  }
  const td_program_info *info = self->executable->info;
  for (const td_program_feed *feed = info->feeds; feed < info->feeds + info->feed_count; feed++) {
    channel *found =
        bsearch(&(channel){.call.channel = feed->channel}, channels, self->count, sizeof *channels, compare_channels);
    if (!found || found->is_send == feed->to_device || td_shape_leaf_count(&feed->shape) != 1) {
      return td_invalid("the program uses the channel %" PRId64 ", for which no callback was given", feed->channel);
    }
    found->shape = &feed->shape;
  }
  return NULL;
}

td_status pjrt_hosted_run_new(pjrt_executable *executable, const pjrt_execute_options *options, size_t row,
                              pjrt_hosted_run **hosted) {
  *hosted = NULL;
  if (!executable->info->feed_count) return NULL;
  size_t count = options->send_count + options->receive_count;
  pjrt_hosted_run *self = *hosted = calloc(1, sizeof *self + count * sizeof(channel));
  if (!self) return td_out_of_memory();
  executable->references++;
  self->executable = executable;
  self->device = executable->assignment.local[row];
  self->count = count;
  for (size_t i = 0; i < count; i++) {
    bool is_send = self->channels[i].is_send = i < options->send_count;
    self->channels[i].call = is_send ? options->sends[row][i] : options->receives[row][i - options->send_count];
  }
  if (!(self->takes = calloc(count + 1, sizeof(td_future *)))) return td_out_of_memory();
  if (!(self->served = pjrt_outcome_new(executable->client))) return td_out_of_memory();
  TD_TRY(link_channels(self));
  return start_host_thread(self->device);
}

pjrt_outcome *pjrt_hosted_run_start(pjrt_hosted_run *hosted, pjrt_outcome *run) {
  pjrt_device *device = hosted->device;
  pjrt_outcome *served = pjrt_outcome_retain(hosted->served);
  hosted->run = pjrt_outcome_retain(run);
  pthread_mutex_lock(&device->client->lock);
  DL_APPEND(device->hosted_runs, hosted);
  device->client->hosted++;
  pthread_cond_signal(&device->host_work);
  pthread_mutex_unlock(&device->client->lock);
  return served;
}

void pjrt_hosted_run_free(pjrt_hosted_run *hosted) {
  if (!hosted) return;
  pjrt_outcome_release(hosted->run);
  pjrt_outcome_release(hosted->served);
  pjrt_executable_release(hosted->executable);
  td_status_free(hosted->failure);
  free((void *)hosted->takes);
  free(hosted);
}
