#include "devices/executor/runs.h"

#include <semaphore.h>
#include <string.h>
#include <uthash.h>
#include <utlist.h>

#include "devices/executor/arrays.h"

// ---- Programs ----

typedef struct program {
  td_load load;
  sem_t is_done;
  uint64_t name;
  UT_hash_handle hh;
} program;

static program *programs;

static program *program_named(uint64_t name) {
  program *found = NULL;
  HASH_FIND(hh, programs, &name, sizeof name, found);
  return found;
}

static void on_loaded(td_command *command) {
  sem_post(&((program *)command)->is_done);
}

// This waits, since the next message may be a run of the program.
void executor_load(td_link_message message, void *body) {
  program *added = executor_new(sizeof *added);
  *added = (program){{{on_loaded}, {body, message.bytes}}, .name = message.subject};
  HASH_ADD(hh, programs, name, sizeof added->name, added);
  sem_init(&added->is_done, 0, 0);
  td_parent_flush();
  executor_device->calls->load(executor_device, &added->load);
  while (sem_wait(&added->is_done) != 0) continue;
  executor_note_turnover(added->load.program ? added->load.program->bytes : 0);
  td_link_message answer = {TD_REMOTE_LOADED, .subject = added->name};
  if (message.number) td_parent_send_outcome(answer, td_status_clone(added->load.command.status));
}

void executor_unload(td_link_message message, void *body) {
  (void)body;
  program *old = program_named(message.subject);
  td_program *loaded = old->load.program;
  size_t bytes = loaded ? loaded->bytes : 0;
  if (loaded) loaded->unload(loaded);
  td_status_free(old->load.command.status);
  HASH_DELETE(hh, programs, old);
  free(old);
  executor_note_turnover(bytes);
}

// ---- Runs ----

typedef struct stream {
  uint64_t name;
  td_stream *own;
  struct run *runs;  // Under the mutex.
  UT_hash_handle hh;
} stream;

typedef struct run {
  td_run own;
  stream *stream;
  td_status failure;  // That kept it from starting, or from going on at a feed.
  struct run *prev, *next;
  td_buffer *buffers[];
} run;

typedef struct entry {
  td_feed_transfer transfer;
  uint64_t stream_name;
  td_buffer *buffers[];
} entry;

static stream *streams;

static stream *stream_named(uint64_t name) {
  stream *found = NULL;
  HASH_FIND(hh, streams, &name, sizeof name, found);
  if (found) return found;
  found = executor_new(sizeof *found);
  found->name = name;
  td_status status = executor_device->calls->open_stream(executor_device, &found->own);
  if (status) executor_die(status);
  HASH_ADD(hh, streams, name, sizeof name, found);
  return found;
}

static void on_run_stopped(td_command *command) {
  run *self = (run *)command;
  td_link_message news = {TD_REMOTE_AT_FEED, .subject = self->stream->name};
  if (self->own.feed) {
    news.number = (uint32_t)(self->own.feed - self->own.program->feeds);
    td_parent_send(news, NULL);
    return;
  }
  DL_DELETE(self->stream->runs, self);
  news.kind = TD_REMOTE_ENDED;
  if (self->failure) td_status_free(command->status);
  td_parent_send_outcome(news, self->failure ? self->failure : command->status);
  free(self);
}

static td_status prepare_run(run *self, const td_remote_run *wanted, size_t leaf_count) {
  const td_load *load = &program_named(wanted->program)->load;
  TD_TRY(td_status_clone(load->command.status));
  self->own.program = load->program;
  self->own.arguments = self->buffers;
  self->own.results = self->buffers + load->program->parameter_leaf_count;
  td_buffer *const *rest = self->own.results + load->program->result_leaf_count;
  if (rest < self->buffers + leaf_count) self->own.prepared = rest;
  return executor_find_buffers(wanted->leaves, leaf_count, self->buffers);
}

// A run that cannot start still takes its place in the stream, so that runs end in order.
void executor_run(td_link_message message, void *body) {
  const td_remote_run *wanted = message.bytes ? body : NULL;
  size_t leaf_count = wanted ? td_remote_run_leaf_count(wanted, message.bytes) : 0;
  size_t gang_bytes = wanted ? wanted->gang_bytes : 0;
  run *added = executor_new(sizeof *added + leaf_count * sizeof(td_buffer *) + gang_bytes);
  if (gang_bytes) {
    added->own.gang =
        memcpy((void *)(added->buffers + leaf_count), td_remote_run_gang(wanted, message.bytes), gang_bytes);
  }
  added->own.command.done = on_run_stopped;
  added->own.name = message.detail;
  added->stream = stream_named(message.subject);
  if (wanted) {
    added->own.rank = wanted->rank;
    added->own.team = wanted->team;
    added->failure = prepare_run(added, wanted, leaf_count);
  }
  added->own.is_cancelled = !wanted || added->failure;
  pthread_mutex_lock(&executor_mutex);
  DL_APPEND(added->stream->runs, added);
  pthread_mutex_unlock(&executor_mutex);
  executor_device->calls->run(added->stream->own, &added->own);
}

void executor_cancel(td_link_message message, void *body) {
  (void)body;
  stream *owner = stream_named(message.subject);
  run *found = NULL;
  pthread_mutex_lock(&executor_mutex);
  DL_SEARCH_SCALAR(owner->runs, found, own.name, message.detail);
  if (found) executor_device->calls->cancel(owner->own, &found->own);
  pthread_mutex_unlock(&executor_mutex);
}

static void on_entry_moved(td_command *command) {
  td_parent_send_outcome((td_link_message){TD_REMOTE_MOVED, .subject = ((entry *)command)->stream_name},
                         command->status);
  free(command);
}

// NULL if it has found no memory, and then the run is bound to fail.
static td_feed_transfer *prepare_entry(run *waiting, const td_remote_range *leaves, size_t count) {
  entry *added = executor_new(sizeof *added + count * sizeof(td_buffer *));
  added->transfer = (td_feed_transfer){{on_entry_moved}, added->buffers};
  added->stream_name = waiting->stream->name;
  if (!(waiting->failure = executor_find_buffers(leaves, count, added->buffers))) return &added->transfer;
  added->transfer.command.status = td_status_clone(waiting->failure);
  on_entry_moved(&added->transfer.command);
  return NULL;
}

void executor_resume(td_link_message message, void *body) {
  stream *owner = stream_named(message.subject);
  pthread_mutex_lock(&executor_mutex);
  run *waiting = owner->runs;
  pthread_mutex_unlock(&executor_mutex);
  size_t count = message.bytes / sizeof(td_remote_range);
  td_feed_transfer *transfer = message.number ? prepare_entry(waiting, body, count) : NULL;
  if (!transfer) executor_device->calls->cancel(owner->own, &waiting->own);
  executor_device->calls->resume(owner->own, transfer);
}

void executor_close(td_link_message message, void *body) {
  (void)body;
  stream *old = stream_named(message.subject);
  executor_device->calls->close_stream(old->own);
  HASH_DELETE(hh, streams, old);
  free(old);
}
