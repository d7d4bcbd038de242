#include "devices/remote/streams.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "devices/remote/buffers.h"
#include "devices/remote/programs.h"
#include "devices/remote/turns.h"

// Until a run is posted, its command's status holds why it is bound to fail, if that is known here.
struct td_stream {
  remote_device *device;
  uint64_t name;
  remote_life *life;  // That of its runs.
  td_run *runs;
  bool is_at_feed;  // The oldest run is then in the server's hands.
  td_feed_transfer *transfer;
  uint64_t resume_number;  // Of the last such message.
  uint32_t defiant_seconds;
  td_stream *prev, *next;
};

td_status remote_open_stream(td_device *device, td_stream **stream) {
  *stream = malloc(sizeof **stream);
  if (!*stream) return td_out_of_memory();
  **stream = (td_stream){(remote_device *)device, remote_new_name()};
  return NULL;
}

void remote_close_stream(td_stream *stream) {
  if (stream->life) remote_tell(stream->life, (td_link_message){TD_REMOTE_CLOSE, .subject = stream->name});
  if (stream->device->options.gpu_counts) remote_leave_job(stream->name);
  remote_life_release(stream->life);
  free(stream);
}

static void end_transfer(td_stream *stream, td_status status) {
  remote_post(stream->device, &stream->transfer->command, status);
  stream->transfer = NULL;
}

static void end_oldest_run(td_stream *stream, td_status status) {
  td_run *run = stream->runs;
  DL_DELETE(stream->runs, run);
  if (!stream->runs) DL_DELETE(stream->device->busy_streams, stream);
  stream->defiant_seconds = 0;
  stream->resume_number = 0;
  run->feed = NULL;
  if (run->command.status) td_status_free(status);
  if (run->command.status) status = run->command.status;
  remote_end_part(run, status);
  remote_post(stream->device, &run->command, status);
}

static void fail_lost_runs(td_stream *stream) {
  td_status cause = stream->life->cause;
  if (!cause || stream->is_at_feed) return;
  if (stream->transfer) end_transfer(stream, td_status_clone(cause));
  while (stream->runs) end_oldest_run(stream, td_status_clone(cause));
}

// A run's name is the number of its message.
static void send_run(remote_device *self, const td_stream *stream, td_run *run) {
  const td_program *program = run->program;
  td_child *child = self->life->child;
  td_buffer *const *lists[] = {run->arguments, run->results, run->prepared};
  size_t counts[] = {program->parameter_leaf_count, program->result_leaf_count,
                     run->prepared ? 2 * program->preparation_count : 0};
  run->command.status = remote_add_part(self, stream->name, run);
  for (size_t i = 0; i < TD_COUNT(lists) && !run->command.status; i++)
    run->command.status = remote_find_loss(lists[i], counts[i]);
  uint64_t program_name = run->command.status ? 0 : remote_supply_program(self, program);
  run->name = td_child_last_number(child) + 1;
  td_link_message message = {TD_REMOTE_RUN, .subject = stream->name, .detail = run->name};
  size_t gang_bytes = run->gang ? td_gang_bytes(run->gang->rank_count) : 0;
  if (program_name)
    message.bytes = sizeof(td_remote_run) + (counts[0] + counts[1] + counts[2]) * sizeof(td_remote_range) + gang_bytes;
  td_remote_run *body = td_child_append(child, message);
  if (body && program_name) {
    *body = (td_remote_run){program_name, run->team, run->rank, (uint32_t)gang_bytes};
    td_remote_range *next = body->leaves;
    for (size_t i = 0; i < TD_COUNT(lists); i++) next = remote_list_buffers(next, lists[i], counts[i]);
    if (run->gang) memcpy(next, run->gang, gang_bytes);
  }
  td_child_flush(child);
}

void remote_run(td_stream *stream, td_run *run) {
  remote_device *self = stream->device;
  self->rouse(self);
  if (!stream->runs) {
    remote_life_release(stream->life);
    stream->life = remote_life_retain(self->life);
    DL_APPEND(self->busy_streams, stream);
  }
  DL_APPEND(stream->runs, run);
  if (!stream->life->cause) send_run(self, stream, run);
  fail_lost_runs(stream);
}

void remote_cancel(td_stream *stream, td_run *run) {
  run->is_cancelled = true;
  remote_cancel_part(run);
  remote_tell(stream->life, (td_link_message){TD_REMOTE_CANCEL, .subject = stream->name, .detail = run->name});
}

static void send_resume(td_stream *stream) {
  td_run *run = stream->runs;
  td_child *child = stream->life->child;
  size_t count = stream->transfer ? td_shape_leaf_count(run->feed->shape) : 0;
  if (count) run->command.status = remote_find_loss(stream->transfer->leaves, count);
  if (run->command.status) end_transfer(stream, td_status_clone(run->command.status));
  td_link_message message = {TD_REMOTE_RESUME, stream->transfer != NULL, stream->name};
  if (stream->transfer) message.bytes = count * sizeof(td_remote_range);
  td_remote_range *ranges = td_child_append(child, message);
  if (ranges && stream->transfer) remote_list_buffers(ranges, stream->transfer->leaves, count);
  stream->resume_number = td_child_last_number(child);
  td_child_flush(child);
}

void remote_resume(td_stream *stream, td_feed_transfer *transfer) {
  stream->is_at_feed = false;
  stream->transfer = transfer;
  if (!stream->life->cause) send_resume(stream);
  fail_lost_runs(stream);
}

static bool is_expected(const remote_device *self, const td_stream *stream, td_link_message message) {
  if (!stream || stream->life != self->life || stream->is_at_feed) return false;
  const td_run *run = stream->runs;
  if (!td_child_has_sent(self->life->child, TD_MAX(run->name, stream->resume_number))) return false;
  if ((message.kind == TD_REMOTE_MOVED) != (stream->transfer != NULL)) return false;
  return message.kind != TD_REMOTE_AT_FEED ||
         (!run->command.status && message.number < run->program->signature->n_feeds);
}

td_status remote_on_stream_reply(remote_device *self, td_link_message message, const char *body) {
  td_stream *stream = NULL;
  DL_SEARCH_SCALAR(self->busy_streams, stream, name, message.subject);
  if (!is_expected(self, stream, message)) return remote_breach();
  if (message.kind == TD_REMOTE_AT_FEED) {
    stream->is_at_feed = true;
    stream->runs->feed = &stream->runs->program->feeds[message.number];
    remote_post(self, &stream->runs->command, NULL);
  } else {
    (message.kind == TD_REMOTE_MOVED ? end_transfer : end_oldest_run)(stream, td_link_outcome(message, body));
  }
  return NULL;
}

uint32_t remote_count_defiance(remote_device *self) {
  uint32_t longest = 0;
  for (td_stream *stream = self->busy_streams; stream; stream = stream->next) {
    stream->defiant_seconds += stream->runs->is_cancelled;
    longest = TD_MAX(longest, stream->defiant_seconds);
  }
  return longest;
}

void remote_fail_streams(remote_device *self) {
  td_stream *stream = NULL, *next = NULL;
  DL_FOREACH_SAFE(self->busy_streams, stream, next) fail_lost_runs(stream);
}
