// A stream has a thread while it has work to queue or to wait for, so whatever it waits for holds up no other.
#include "devices/cuda/worker/stream.h"

#include <string.h>
#include <utlist.h>

#include "devices/cuda/worker/clocks.h"
#include "devices/cuda/worker/copy.h"
#include "devices/cuda/worker/gangs/part.h"
#include "devices/cuda/worker/gangs/pieces.h"
#include "devices/cuda/worker/graph.h"
#include "devices/cuda/worker/loader.h"
#include "devices/cuda/worker/memory.h"

enum {
  MOST_MARKS = 4,
  // A stream queues no more while this much waits behind the batch that the card is at. So a cancel comes soon.
  LEAD_NS = (MOST_MARKS - 1) * TD_GPU_BATCH_NS,
  // Pinned memory for what a branch tests, and then for seeds on their way.
  TESTED_BYTES = 16,
  PINNED_BYTES = 4096,
};

typedef struct buffer_list {
  size_t count;
  td_gpu_buffer **buffers;
  void **addresses;
} buffer_list;

typedef struct run {
  uint64_t name, stream_name;
  struct stream *stream;
  atomic_bool is_cancelled;
  td_status failure;
  buffer_list *leaves;
  td_gpu_launcher launcher;
  bool uses_program;
  bool is_steady;  // Its program has run before.
  void *temp;
  td_gpu_clocks *clocks;  // Once a plan that times itself has begun.
  td_gpu_part *part;      // NULL unless it is in a gang.
  const td_feed *feed;    // While it stands at one.
  struct run *prev, *next;
} run;

// A point in a CUDA stream, and what to tell the server when the card has passed it.
typedef struct mark {
  cudaEvent_t event;
  run *run;  // NULL if it only ends a batch.
  td_remote_kind news;
  int64_t ns;  // Of the work since the mark before.
} mark;

typedef struct stream {
  td_gpu_task task;
  // Its thread's.
  cudaStream_t cuda;
  cudaEvent_t written;
  char *pinned;
  size_t seed_bytes;
  mark marks[MOST_MARKS];
  size_t marks_set, marks_passed, marks_with_news;
  int64_t marked_ns, unmarked_ns;  // Of the work that the card has not been seen to pass.

  pthread_mutex_t mutex;
  run *runs;  // Those that are not yet queued whole.
  bool has_thread, awaits_resume;
  buffer_list *entry;    // That it was resumed with.
  atomic_bool can_work;  // It has a run, and does not await a resume.

  // The reading thread's.
  uint64_t name;
  struct stream *next;
  UT_hash_handle hh;
} stream;

// A closed stream is kept for the next client, because freeing pinned memory makes the whole card wait.
static stream *streams, *spare_streams;

// ---- Marks ----

static void report_end(run *ended) {
  if (ended->part) ended->failure = td_gpu_part_close(ended->part, ended->failure);
  if (ended->is_steady) {
    const td_program *program = &ended->launcher.program->base;
    td_gpu_set_aside(ended->temp, program->signature->temp_bytes);
    td_gpu_set_aside(ended->launcher.workspace, program->workspace_bytes);
  }
  if (ended->uses_program) td_gpu_program_let_go(ended->launcher.program);
  td_parent_send_outcome((td_link_message){TD_REMOTE_ENDED, .subject = ended->stream_name}, ended->failure);
  free(ended->launcher.cursor);
  free((void *)ended->launcher.arguments);
  free(ended->leaves);
  free(ended);
}

static mark *oldest_mark(stream *self) {
  return self->marks_passed < self->marks_set ? &self->marks[self->marks_passed % MOST_MARKS] : NULL;
}

static void pass_oldest_mark(stream *self) {
  const mark *passed = &self->marks[self->marks_passed++ % MOST_MARKS];
  self->marked_ns -= passed->ns;
  if (!passed->run) return;
  self->marks_with_news--;
  if (passed->news == TD_REMOTE_ENDED) {
    report_end(passed->run);
  } else {
    td_parent_send_outcome((td_link_message){passed->news, .subject = passed->run->stream_name}, NULL);
  }
}

static void await_oldest_mark(stream *self) {
  td_gpu_event_await(oldest_mark(self)->event, NULL);
  pass_oldest_mark(self);
}

// Without waiting. False if no more is to come.
static bool report_news(void *context) {
  stream *self = context;
  while (self->marks_with_news && td_gpu_event_has_happened(oldest_mark(self)->event)) pass_oldest_mark(self);
  return self->marks_with_news;
}

static void set_mark(stream *self, run *subject, td_remote_kind news) {
  report_news(self);
  if (self->marks_set - self->marks_passed == MOST_MARKS) await_oldest_mark(self);
  mark *added = &self->marks[self->marks_set++ % MOST_MARKS];
  *added = (mark){added->event, subject, news, self->unmarked_ns};
  self->marked_ns += self->unmarked_ns;
  self->marks_with_news += subject != NULL;
  self->unmarked_ns = 0;
  td_gpu_require(cudaEventRecord(added->event, self->cuda), "a fault");
}

static void end_batch(stream *self) {
  set_mark(self, NULL, TD_REMOTE_ENDED);
}

static void keep_pace(stream *self) {
  while (oldest_mark(self) && self->marked_ns - oldest_mark(self)->ns >= LEAD_NS) await_oldest_mark(self);
}

static void await_all(stream *self) {
  end_batch(self);
  while (oldest_mark(self)) await_oldest_mark(self);
  self->seed_bytes = 0;
}

// ---- The plan runner's back end ----

// The server pauses a user who is far ahead of its share.
static void take_turn(run *self) {
  static const struct timespec look_for_cancel = {.tv_nsec = 5000000};
  if (td_gpu_allotment->threads) return;
  await_all(self->stream);
  while (!td_gpu_allotment->threads && !self->is_cancelled && !self->failure)
    td_allotment_await(td_gpu_allotment, 0, &look_for_cancel);
}

static bool must_stop(const run *self) {
  return self->failure || (self->is_cancelled && !(self->part && td_gpu_part_is_bound(self->part)));
}

static bool should_stop(void *context) {
  run *self = context;
  if (self->stream->unmarked_ns >= TD_GPU_BATCH_NS) end_batch(self->stream);
  keep_pace(self->stream);
  take_turn(self);
  return must_stop(self);
}

static void queue_seed(stream *self, char *destination, size_t bytes) {
  for (size_t done = 0, size = 0; done < bytes; done += size) {
    if (self->seed_bytes == PINNED_BYTES - TESTED_BYTES) await_all(self);
    char *seed = self->pinned + TESTED_BYTES + self->seed_bytes;
    size = TD_MIN(bytes - done, PINNED_BYTES - TESTED_BYTES - self->seed_bytes);
    arc4random_buf(seed, size);
    td_gpu_require(cudaMemcpyAsync(destination + done, seed, size, cudaMemcpyHostToDevice, self->cuda), "a fault");
    self->seed_bytes += size;
    self->unmarked_ns += td_gpu_copy_ns(size);
  }
}

static td_plan_state run_steps(run *self);

// For a routine that has failed in the middle of a segment, which then goes on. False if the run has stopped.
static bool run_fallback(run *self, const td_plan_step *routine) {
  td_plan_cursor *cursor = self->launcher.cursor, before = *cursor;
  self->launcher.needs_fallback = false;
  cursor->step = routine->targets[1];
  cursor->end = routine->targets[0];
  td_plan_state state = run_steps(self);
  *cursor = before;
  return state == TD_PLAN_DONE;
}

static bool launch_singly(run *self, const td_stretch *stretch) {
  for (size_t i = 0; i < stretch->count; i++) {
    if (i && should_stop(self)) return false;
    self->failure = td_gpu_launch(&self->launcher, stretch->launches[i]);
    self->stream->unmarked_ns += stretch->launches[i].ns;
    const td_plan_step *step = &self->launcher.program->plan.steps[stretch->launches[i].step];
    if (self->launcher.needs_fallback && !run_fallback(self, step)) return false;
  }
  return !self->failure;
}

// Of the cursor's step. Moves the cursor to its last.
static bool launch_segment(run *self) {
  td_plan_cursor *cursor = self->launcher.cursor;
  const td_segment *segment = self->launcher.program->segments[cursor->step];
  if (!segment) self->failure = td_error(TD_INTERNAL, "the plan jumps into a loop");
  for (size_t i = 0; segment && i < segment->stretches.count; i++) {
    const td_stretch *stretch = &segment->stretches.items[i];
    if (i && should_stop(self)) return false;
    if (!self->clocks && !stretch->waits && td_gpu_launch_graph(&self->launcher, i)) {
      self->stream->unmarked_ns += stretch->ns;
    } else if (!launch_singly(self, stretch)) {
      return false;
    }
  }
  if (segment) cursor->step = segment->end - 1;
  return segment != NULL;
}

static bool launch_timed(run *self) {
  uint64_t earlier_calls = self->launcher.library_calls;
  td_gpu_clocks_start(self->clocks);
  bool is_queued = launch_segment(self);
  td_gpu_clocks_stop(self->clocks, self->launcher.library_calls > earlier_calls);
  return is_queued;
}

static bool work(void *context, const td_plan_step *step, void *const *slices) {
  run *self = context;
  if (step->kind == TD__STEP__KIND__RANDOM_SEED) {
    queue_seed(self->stream, slices[0], step->slices[0].bytes);
    return true;
  }
  if (step->kind == TD__STEP__KIND__AWAIT) {
    if (self->part) td_gpu_part_await(self->part, step->count);
    return true;
  }
  if (step->kind == TD__STEP__KIND__CLOCK) {
    self->failure = td_gpu_clocks_book(&self->clocks, step, slices, self->stream->cuda);
    return !self->failure;
  }
  const td_gpu_library_step *library_step = td_gpu_library_step_of(self->launcher.program, step);
  if (step->kind == TD__STEP__KIND__ROUTINE && !library_step->call) {
    if (library_step->source) td_gpu_count_call(library_step);
    return true;
  }
  return (self->clocks ? launch_timed : launch_segment)(self);
}

static void fetch(void *context, void *value, const void *slice, size_t bytes) {
  stream *self = ((run *)context)->stream;
  td_gpu_require(cudaMemcpyAsync(self->pinned, slice, bytes, cudaMemcpyDeviceToHost, self->cuda), "a fault");
  await_all(self);
  memcpy(value, self->pinned, bytes);
}

// Of the step before the cursor. A program for one device only copies.
static bool exchange(run *self) {
  const td_plan_cursor *cursor = self->launcher.cursor;
  const td_plan_step *step = &cursor->plan->steps[cursor->step - 1];
  if (self->clocks) td_gpu_clocks_start(self->clocks);
  self->failure = self->part
                      ? td_gpu_part_exchange(self->part)
                      : td_gpu_exchange_with_self(td_plan_exchange(cursor), 0, cursor->slices, self->stream->cuda);
  if (self->part && !step->count) td_gpu_part_await(self->part, 0);
  if (self->clocks) td_gpu_clocks_stop(self->clocks, false);
  self->stream->unmarked_ns += td_gpu_exchange_step_ns(step);
  return !self->failure;
}

static td_plan_state run_steps(run *self) {
  static const td_plan_backend backend = {work, fetch, should_stop};
  for (;;) {
    td_plan_state state = td_plan_advance(self->launcher.cursor, &backend, self, &self->feed);
    if (state != TD_PLAN_AT_EXCHANGE) return state;
    if (!exchange(self)) return TD_PLAN_STOPPED;
  }
}

// ---- Runs ----

static td_status equip(stream *self) {
  if (self->pinned) return NULL;
  if (!self->cuda) {
    TD_TRY(td_gpu_check(cudaStreamCreateWithFlags(&self->cuda, cudaStreamNonBlocking), "cannot create a stream"));
  }
  if (!self->written) TD_TRY(td_gpu_event_create(&self->written));
  for (size_t i = 0; i < MOST_MARKS; i++) {
    if (!self->marks[i].event) TD_TRY(td_gpu_event_create(&self->marks[i].event));
  }
  void *pinned = NULL;
  pthread_rwlock_rdlock(&td_gpu_capture_lock);
  cudaError_t error = cudaMallocHost(&pinned, PINNED_BYTES);
  pthread_rwlock_unlock(&td_gpu_capture_lock);
  TD_TRY(td_gpu_check(error, "cannot pin memory"));
  self->pinned = pinned;
  return NULL;
}

// From a run of the same program that is queued whole, and so is done with it by the time that this one begins.
static void inherit_working_memory(run *self) {
  const stream *owner = self->stream;
  for (size_t i = owner->marks_passed; i < owner->marks_set; i++) {
    const mark *queued = &owner->marks[i % MOST_MARKS];
    run *earlier = queued->news == TD_REMOTE_ENDED ? queued->run : NULL;
    if (!earlier || earlier->launcher.program != self->launcher.program) continue;
    if (earlier->temp) self->temp = earlier->temp;
    if (earlier->launcher.workspace) self->launcher.workspace = earlier->launcher.workspace;
    earlier->temp = earlier->launcher.workspace = NULL;
  }
}

// All of its memory is taken here, so that it cannot run short half way.
static td_status begin(run *self) {
  td_gpu_launcher *launcher = &self->launcher;
  td_gpu_program *program = launcher->program;
  TD_TRY(equip(self->stream));
  cudaStream_t cuda = launcher->stream = self->stream->cuda;
  bool has_run_before = false;
  TD_TRY(td_gpu_program_use(program, cuda, &has_run_before));
  self->uses_program = true;
  self->is_steady = has_run_before;
  size_t count = program->base.parameter_leaf_count;
  td_gpu_buffer **buffers = self->leaves->buffers;
  void **addresses = self->leaves->addresses;
  TD_TRY(td_gpu_buffers_to_read(buffers, count, cuda, self->stream->written, addresses));
  if (self->is_steady) td_gpu_mark_steady(buffers, self->leaves->count);
  inherit_working_memory(self);
  if (!self->temp) TD_TRY(td_gpu_allocate(program->base.signature->temp_bytes, cuda, &self->temp));
  if (!launcher->workspace) TD_TRY(td_gpu_allocate(program->base.workspace_bytes, cuda, &launcher->workspace));
  TD_TRY(td_gpu_buffers_to_fill(buffers + count, program->base.result_leaf_count, cuda, addresses + count));
  launcher->arguments = (void **)td_gpu_new((program->plan.most_slices + 1) * sizeof(void *));
  TD_TRY(
      td_plan_start(&program->plan, self->temp, program->constants, addresses, addresses + count, &launcher->cursor));
  return self->part ? td_gpu_part_open(self->part, launcher, (td_gpu_chore){report_news, self->stream}) : NULL;
}

static td_status queue_entry(run *self, const buffer_list *entry) {
  cudaStream_t cuda = self->stream->cuda;
  const td_plan_cursor *cursor = self->launcher.cursor;
  const td_plan_step *step = &cursor->plan->steps[cursor->step - 1];
  bool is_in = self->feed->to_device;
  TD_TRY(is_in ? td_gpu_buffers_to_read(entry->buffers, entry->count, cuda, self->stream->written, entry->addresses)
               : td_gpu_buffers_to_fill(entry->buffers, entry->count, cuda, entry->addresses));
  for (size_t i = 0; i < entry->count; i++) {
    void *inside = cursor->slices[i], *outside = entry->addresses[i];
    TD_TRY(td_gpu_copy(is_in ? inside : outside, is_in ? outside : inside, step->slices[i].bytes, cuda));
  }
  return NULL;
}

// Takes the entry. Without one the run has been cancelled.
static void leave_feed(run *self, buffer_list *entry) {
  self->failure = entry ? queue_entry(self, entry) : NULL;
  if (!entry) {
    self->is_cancelled = true;
  } else if (self->failure) {
    await_all(self->stream);
    td_parent_send_outcome((td_link_message){TD_REMOTE_MOVED, .subject = self->stream_name},
                           td_status_clone(self->failure));
  } else {
    set_mark(self->stream, self, TD_REMOTE_MOVED);
  }
  self->feed = NULL;
  free(entry);
}

// Needs the mutex.
static void update(stream *self) {
  self->can_work = self->runs && !self->awaits_resume;
  if (!self->can_work || self->has_thread) return;
  self->has_thread = true;
  td_gpu_start(&self->task);
}

// The server hears of it while the card is still at the steps before, so that the entry is there in time.
static void stop_at_feed(run *self) {
  stream *owner = self->stream;
  end_batch(owner);
  while (owner->marks_with_news) await_oldest_mark(owner);
  pthread_mutex_lock(&owner->mutex);
  owner->awaits_resume = true;
  update(owner);
  pthread_mutex_unlock(&owner->mutex);
  uint32_t feed = (uint32_t)(self->feed - self->launcher.program->base.feeds);
  td_parent_send((td_link_message){TD_REMOTE_AT_FEED, feed, self->stream_name}, NULL);
}

static void free_working_memory(run *self) {
  const td_program *program = &self->launcher.program->base;
  td_gpu_free(self->launcher.workspace, program->workspace_bytes, self->stream->cuda);
  td_gpu_free(self->temp, program->signature->temp_bytes, self->stream->cuda);
  self->temp = self->launcher.workspace = NULL;
}

static void end(run *self) {
  stream *owner = self->stream;
  if (self->part) td_gpu_part_leave(self->part, self->failure);
  td_gpu_clocks_close(self->clocks);
  if (self->uses_program && !self->is_steady) free_working_memory(self);
  pthread_mutex_lock(&owner->mutex);
  DL_DELETE(owner->runs, self);
  update(owner);
  pthread_mutex_unlock(&owner->mutex);
  if (owner->pinned) {
    set_mark(owner, self, TD_REMOTE_ENDED);
  } else {
    report_end(self);  // The stream has never had work.
  }
}

static void advance(run *self, buffer_list *entry) {
  if (self->feed) {
    leave_feed(self, entry);
  } else if (!self->is_cancelled) {
    self->failure = begin(self);
  }
  td_plan_state state = TD_PLAN_STOPPED;
  if (!must_stop(self)) state = run_steps(self);
  if (state == TD_PLAN_DONE && self->part && td_gpu_part_spans_hosts(self->part)) {
    await_all(self->stream);
    self->failure = td_gpu_part_confirm(self->part);
  }
  if (state == TD_PLAN_STOPPED && !self->failure) self->failure = td_error(TD_CANCELLED, "the run was cancelled");
  (state == TD_PLAN_AT_FEED ? stop_at_feed : end)(self);
}

static void drive(td_gpu_task *task) {
  stream *self = (stream *)task;
  for (;;) {
    while (!self->can_work && oldest_mark(self) && td_gpu_event_await(oldest_mark(self)->event, &self->can_work)) {
      pass_oldest_mark(self);
    }
    for (td_spin spin = {TD_SPIN_NS}; !self->can_work && td_spin_on(&spin);) continue;
    pthread_mutex_lock(&self->mutex);
    run *next = self->can_work ? self->runs : NULL;
    buffer_list *entry = self->entry;
    self->entry = NULL;
    self->has_thread = next != NULL;
    pthread_mutex_unlock(&self->mutex);
    if (!next) return;
    advance(next, entry);
  }
}

// ---- Messages ----

static buffer_list *list_buffers(const td_remote_range *ranges, size_t bytes) {
  size_t count = bytes / sizeof *ranges;
  buffer_list *list = td_gpu_new(sizeof *list + 2 * count * sizeof(void *));
  *list = (buffer_list){count, (td_gpu_buffer **)(list + 1), (void **)(list + 1) + count};
  for (size_t i = 0; i < count; i++) list->buffers[i] = td_gpu_buffer_named(&ranges[i]);
  return list;
}

static stream *stream_named(uint64_t name) {
  stream *found = NULL;
  HASH_FIND(hh, streams, &name, sizeof name, found);
  if (found) return found;
  found = spare_streams;
  if (found) {
    LL_DELETE(spare_streams, found);
  } else {
    found = td_gpu_new(sizeof *found);
    *found = (stream){.task = {drive}, .mutex = PTHREAD_MUTEX_INITIALIZER};
  }
  found->name = name;
  HASH_ADD(hh, streams, name, sizeof name, found);
  return found;
}

void td_gpu_run(const td_link_message *message, void *body) {
  stream *self = stream_named(message->subject);
  run *added = td_gpu_new(sizeof *added);
  *added = (run){message->detail, self->name, self, .is_cancelled = !message->bytes};
  if (message->bytes) {
    const td_remote_run *head = body;
    added->launcher.program = td_gpu_program_named(head->program);
    added->leaves = list_buffers(head->leaves, message->bytes - sizeof *head - head->gang_bytes);
    const td_gang *gang = td_remote_run_gang(head, message->bytes);
    if (gang && gang->rank_count > 1) added->part = td_gpu_part_create(gang, head->rank, added->name);
  }
  pthread_mutex_lock(&self->mutex);
  DL_APPEND(self->runs, added);
  update(self);
  pthread_mutex_unlock(&self->mutex);
}

void td_gpu_cancel(const td_link_message *message, void *body) {
  (void)body;
  stream *self = stream_named(message->subject);
  run *found = NULL;
  pthread_mutex_lock(&self->mutex);
  DL_SEARCH_SCALAR(self->runs, found, name, message->detail);
  if (found) found->is_cancelled = true;
  pthread_mutex_unlock(&self->mutex);
  td_gpu_part_hurry(message->detail);
}

void td_gpu_cancel_all(void) {
  for (stream *self = streams; self; self = self->hh.next) {
    pthread_mutex_lock(&self->mutex);
    for (run *queued = self->runs; queued; queued = queued->next) queued->is_cancelled = true;
    pthread_mutex_unlock(&self->mutex);
  }
}

void td_gpu_resume(const td_link_message *message, void *body) {
  stream *self = stream_named(message->subject);
  buffer_list *entry = message->number ? list_buffers(body, message->bytes) : NULL;
  pthread_mutex_lock(&self->mutex);
  self->entry = entry;
  self->awaits_resume = false;
  update(self);
  pthread_mutex_unlock(&self->mutex);
}

void td_gpu_close(const td_link_message *message, void *body) {
  (void)body;
  stream *self = stream_named(message->subject);
  HASH_DELETE(hh, streams, self);
  LL_PREPEND(spare_streams, self);
}
