#include "devices/host/host.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "core/base/limits.h"
#include "core/base/message.h"
#include "core/base/nibbles.h"
#include "devices/host/image.h"

// ---- Buffers. A td_buffer is the address of its bytes. ----

static td_status allocate_buffer(td_device *device, size_t bytes, td_buffer **buffer) {
  (void)device;
  void *data = NULL;
  TD_TRY(td_host_allocate(bytes, &data));
  *buffer = data;
  return NULL;
}

static void release_buffer(td_device *device, td_buffer *buffer) {
  (void)device;
  td_host_release(buffer);
}

static bool write_buffer(td_device *device, td_buffer *buffer, size_t offset, td_bytes bytes) {
  (void)device;
  memcpy((char *)buffer + offset, bytes.data, bytes.size);
  return true;
}

static void read_buffers(td_device *device, td_read *read) {
  char *destination = read->destination;
  for (size_t i = 0; i < read->range_count; i++) {
    const td_buffer_range *range = &read->ranges[i];
    destination = mempcpy(destination, (const char *)range->buffer + range->offset, range->bytes);
  }
  td_completions_post(((td_host_device *)device)->completions, &read->command, NULL);
}

static void populate(td_device *device, td_populate *command) {
  const td_host_device *host = (td_host_device *)device;
  td_host_populate(host->loader, host->completions, command);
}

static void seal(td_device *device, td_seal *command) {
  const td_host_device *host = (td_host_device *)device;
  td_host_seal(host->loader, host->completions, command);
}

static void trim(td_device *device) {
  (void)device;
  td_host_memory_trim();
}

// ---- Programs ----

typedef struct load_task {
  td_task task;
  td_host_device *device;
  td_load *load;
  td_program *program;
  td_arena arena;
  ProtobufCMessage *executable;
} load_task;

static void unload(td_program *program) {
  td_host_device *host = (td_host_device *)program->device;
  if (host->engine->unload) host->engine->unload(host, program);
  td_arena_free(&program->arena);
  free(program);
}

static td_status unpack(void *context) {
  load_task *job = context;
  return td_message_unpack(&job->arena, &td__executable__descriptor, job->load->executable, &job->executable);
}

static td_status build_program(void *context) {
  load_task *job = context;
  const Td__Executable *executable = (const Td__Executable *)job->executable;
  TD_TRY(td_program_describe(job->program, executable));
  TD_TRY(job->device->engine->load(job->device, executable, job->program));
  job->program->bytes += job->program->arena.bytes;
  return NULL;
}

static bool take_load_turn(td_task *task, td_thread *thread) {
  (void)thread;
  load_task *job = (load_task *)task;
  td_status status = td_arena_guard(&job->arena, unpack, job);
  if (!status) status = td_arena_guard(&job->program->arena, build_program, job);
  if (status) unload(job->program);
  job->load->program = status ? NULL : job->program;
  td_completions_post(job->device->completions, &job->load->command, status);
  td_arena_free(&job->arena);
  free(job);
  return false;
}

static void load(td_device *device, td_load *command) {
  td_host_device *host = (td_host_device *)device;
  load_task *job = malloc(sizeof *job);
  td_program *program = calloc(1, host->engine->program_bytes);
  if (!job || !program) {
    free(job);
    free(program);
    td_completions_post(host->completions, &command->command, td_out_of_memory());
    return;
  }
  *job = (load_task){.task = {take_load_turn}, .device = host, .load = command, .program = program};
  program->device = device;
  program->unload = unload;
  td_threads_submit(host->loader, &job->task);
}

// ---- Streams ----

// Its task is with the threads whenever it has runs and is neither at a feed nor waits at an exchange.
struct td_stream {
  td_task task;
  td_host_device *device;
  td_run *current;
  td_engine_run progress;  // Of `current`.
  td_host_part part;
  td_feed_transfer *transfer;
  size_t moved_bytes;  // Of `transfer`.
  pthread_mutex_t mutex;
  td_run *queued;  // After `current`.
};

static void begin(td_stream *stream, td_run *run) {
  stream->current = run;
  if (!run) return;
  stream->progress = (td_engine_run){.program = run->program,
                                     .arguments = (void *const *)run->arguments,
                                     .results = (void *const *)run->results,
                                     .prepared = (void *const *)run->prepared,
                                     .cancelled = &run->is_cancelled,
                                     .rank = run->rank};
}

typedef struct entry_move {
  td_stream *stream;
  td_thread *thread;
  void *const *to, *const *from;  // The present leaf's.
  size_t position;                // In the entry's data, of the present leaf.
} entry_move;

// Goes on from the stream's `moved_bytes`. False if it stopped early.
static bool move_entry(entry_move *move, const td_shape *shape) {
  enum { PIECE_BYTES = 1 << 20, BYTES_PER_NS = 8 };
  td_stream *stream = move->stream;
  for (size_t i = 0; i < shape->tuple_size; i++) {
    if (!move_entry(move, &shape->elements[i])) return false;
  }
  if (shape->type == TD_TUPLE) return true;
  size_t end = move->position + td_shape_device_bytes(shape);
  while (stream->moved_bytes < end) {
    size_t offset = stream->moved_bytes - move->position, bytes = TD_MIN(end - stream->moved_bytes, PIECE_BYTES);
    memcpy((char *)*move->to + offset, (const char *)*move->from + offset, bytes);
    stream->moved_bytes += bytes;
    if (*stream->progress.cancelled || td_thread_turn_is_over(move->thread, (int64_t)bytes / BYTES_PER_NS))
      return false;
  }
  move->position = end;
  move->to++;
  move->from++;
  return true;
}

// False if the turn ended first.
static bool finish_transfer(td_stream *stream, td_thread *thread) {
  const td_feed *feed = stream->progress.feed;
  void *const *inside = stream->progress.feed_leaves, *const *outside = (void *const *)stream->transfer->leaves;
  entry_move move = {stream, thread, feed->to_device ? inside : outside, feed->to_device ? outside : inside};
  bool is_whole = move_entry(&move, feed->shape);
  if (!is_whole && !*stream->progress.cancelled) return false;
  td_completions_post(stream->device->completions, &stream->transfer->command,
                      is_whole ? NULL : td_error(TD_CANCELLED, "the run was cancelled"));
  stream->transfer = NULL;
  stream->moved_bytes = 0;
  return true;
}

// False if no run follows, and then the stream may be gone already.
static bool end_run(td_stream *stream, td_status status) {
  td_run *run = stream->current;
  stream->device->engine->finish(stream->device, &stream->progress);
  if (run->gang) status = td_host_part_leave(&stream->part, run, status);
  run->feed = NULL;
  pthread_mutex_lock(&stream->mutex);
  td_run *next = stream->queued;
  if (next) DL_DELETE(stream->queued, next);
  begin(stream, next);
  // Under the lock, so that no later run is reported first, and the stream is not closed yet.
  td_completions_post(stream->device->completions, &run->command, status);
  pthread_mutex_unlock(&stream->mutex);
  return next != NULL;
}

static td_status advance_run(td_stream *stream, td_thread *thread) {
  td_engine_run *progress = &stream->progress;
  if (*progress->cancelled) return td_error(TD_CANCELLED, "the run was cancelled");
  return stream->part.leads ? td_host_part_lead(&stream->part, thread)
                            : stream->device->engine->advance(stream->device, progress, thread);
}

static bool take_stream_turn(td_task *task, td_thread *thread) {
  td_stream *stream = (td_stream *)task;
  td_engine_run *progress = &stream->progress;
  if (stream->transfer && !finish_transfer(stream, thread)) return true;
  do {
    bool was_leading = stream->part.leads, waits = false;
    td_status status = advance_run(stream, thread);
    if (!status && !was_leading && progress->state == TD_ENGINE_AT_EXCHANGE) {
      td_thread_charge(thread, task);
      status =
          td_host_part_arrive(&stream->part, stream->current, progress->exchange, progress->exchange_slices, &waits);
      if (waits) return false;
    }
    if (status || progress->state == TD_ENGINE_DONE) {
      td_thread_charge(thread, task);
      if (!end_run(stream, status)) return false;
    } else if (progress->state == TD_ENGINE_AT_FEED) {
      td_thread_charge(thread, task);
      stream->current->feed = progress->feed;
      td_completions_post(stream->device->completions, &stream->current->command, NULL);
      return false;
    }
  } while (!td_thread_turn_is_over(thread, 0));
  return true;
}

static td_status open_stream(td_device *device, td_stream **stream) {
  if (!(*stream = malloc(sizeof **stream))) return td_out_of_memory();
  **stream =
      (td_stream){.task = {take_stream_turn}, .device = (td_host_device *)device, .mutex = PTHREAD_MUTEX_INITIALIZER};
  (*stream)->part = (td_host_part){&((td_host_device *)device)->gangs, &(*stream)->task};
  return NULL;
}

static void close_stream(td_stream *stream) {
  // The thread that reported the last run may still hold the lock.
  pthread_mutex_lock(&stream->mutex);
  pthread_mutex_unlock(&stream->mutex);
  pthread_mutex_destroy(&stream->mutex);
  free(stream);
}

// The stream has work and no thread. The caller serves all clients, so it takes a short run only from one that is alone
// and has heard of its last.
static void set_going(td_stream *stream) {
  td_host_device *host = stream->device;
  const td_run *run = stream->current;
  bool is_alone = host->last_stream == stream && !host->completions->newest;
  host->last_stream = stream;
  stream->task.team_name = run->team;
  td_run_length length = TD_RUN_LONG;
  if (!stream->queued && run->is_cancelled) length = TD_RUN_BRIEF;
  if (!stream->queued && !run->is_cancelled && host->engine->length) length = host->engine->length(run->program);
  if (length == TD_RUN_BRIEF) {
    take_stream_turn(&stream->task, td_threads_caller(host->threads));
  } else if (length == TD_RUN_SHORT && is_alone) {
    td_threads_begin_here(host->threads, &stream->task);
  } else {
    td_threads_submit(host->threads, &stream->task);
  }
}

static void submit_run(td_stream *stream, td_run *run) {
  if (run->gang) td_host_gangs_enrol(&stream->device->gangs, run);
  pthread_mutex_lock(&stream->mutex);
  bool was_idle = !stream->current;
  if (was_idle) {
    begin(stream, run);
  } else {
    DL_APPEND(stream->queued, run);
  }
  pthread_mutex_unlock(&stream->mutex);
  if (was_idle) set_going(stream);
}

static void cancel_run(td_stream *stream, td_run *run) {
  run->is_cancelled = true;
  if (run->gang) td_host_part_cancel(&stream->part, run);
}

static void resume_run(td_stream *stream, td_feed_transfer *transfer) {
  stream->transfer = transfer;
  set_going(stream);
}

// ---- The device ----

static td_status tell_member(td_device *device, td_link_message message, const void *body, int file) {
  td_host_members_tell(&((td_host_device *)device)->members, message, body, file);
  return NULL;
}

static void destroy(td_device *device) {
  td_host_device *host = (td_host_device *)device;
  if (host->threads) td_threads_destroy(host->threads);
  if (host->loader) td_threads_destroy(host->loader);
  td_host_gangs_destroy(&host->gangs);
  if (host->engine->destroy) host->engine->destroy(host);
  trim(device);
  free(host);
}

td_status td_host_device_create(const td_engine *engine, const td_device_options *options, td_device **device) {
  static const td_device_calls calls = {
      .allocate = allocate_buffer,
      .release = release_buffer,
      .write = write_buffer,
      .read = read_buffers,
      .allocate_image = td_host_allocate_image,
      .populate = populate,
      .seal = seal,
      .borrow = td_host_borrow,
      .give_back = td_host_give_back,
      .load = load,
      .open_stream = open_stream,
      .close_stream = close_stream,
      .run = submit_run,
      .cancel = cancel_run,
      .resume = resume_run,
      .tell_member = tell_member,
      .trim = trim,
      .destroy = destroy,
  };
  td_host_device *host = aligned_alloc(_Alignof(td_host_device), sizeof *host);
  if (!host) return td_out_of_memory();
  *host = (td_host_device){.base = {&calls, engine->kind},
                           .engine = engine,
                           .completions = options->completions,
                           .gangs.mutex = PTHREAD_MUTEX_INITIALIZER};
  host->members = (td_host_members){&host->base, options->completions, options->on_member, options->context};
  td_host_memory_keep(options->pooled_bytes);
  host->base.seat = (td_seat){.allotment = &host->allotment, .threads = (uint32_t)options->threads};
  host->allotment.threads = host->base.seat.threads;
  td_allotment *allotment = options->allotment ? options->allotment : &host->allotment;
  host->members.allotment = allotment;
  td_status status = td_threads_create(options->threads, TD_MAX_KERNEL_SCRATCH_BYTES, allotment, &host->threads);
  if (!status) status = td_threads_create(1, 64, NULL, &host->loader);
  if (status) {
    destroy(&host->base);
    return status;
  }
  host->gangs.threads = host->threads;
  *device = &host->base;
  return NULL;
}
