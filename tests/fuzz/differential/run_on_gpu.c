// Running an executable on the first GPU, through the device that the server uses.
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "core/base/message.h"
#include "core/base/nibbles.h"
#include "devices/cuda/cuda.h"
#include "tests/fuzz/differential/fuzzer.h"

static td_completions completions;
static td_device *gpu;

// All posts come from this thread.
static void note_post(td_completions *unused) {
  (void)unused;
}

td_status open_gpu(td_target *target) {
  static char worker[2 * PATH_MAX];
  static td_cuda_gpu gpus[TD_MAX_GPUS];
  if (!gpu) {
    if (!realpath("/proc/self/exe", worker)) abort();
    strcpy(strrchr(worker, '/'), "/../../server/tensord-cuda");  // NOLINT(clang-analyzer-security.insecureAPI.strcpy)
    completions.notify = note_post;
    td_cuda_devices_create(&(td_device_options){&completions, .loop = uv_default_loop()}, worker, gpus);
    gpu = gpus[0].device;
  }
  if (gpu) *target = td_typical_gpu(gpus[0].card.compute_capability);
  return gpus[0].refusal;
}

static void mark_done(td_command *command) {
  command->done = NULL;
}

static td_status await(td_command *command) {
  while (command->done) {
    if (!td_completions_deliver(&completions)) uv_run(uv_default_loop(), UV_RUN_ONCE);
  }
  return command->status;
}

typedef struct job {
  trial *t;
  const td_program *loaded;
  TD_VECTOR(td_buffer *) buffers;
  const char *fault;
} job;

// False if there is a fault, now or from before.
static bool succeeds(job *j, td_status status) {
  if (status && !j->fault) j->fault = td_arena_printf(j->t->arena, "%s", td_status_message(status));
  td_status_free(status);
  return !j->fault;
}

// With `data` as their contents, unless that is NULL.
static td_buffer **new_buffers(job *j, const td_shape *const *leaves, size_t count, void *const *data) {
  td_buffer **made = TD_NEW(j->t->arena, td_buffer *, count);
  for (size_t i = 0; i < count; i++) {
    size_t bytes = td_shape_device_bytes(leaves[i]);
    if (leaves[i]->type == TD_TOKEN || !succeeds(j, gpu->calls->allocate(gpu, bytes, &made[i]))) continue;
    TD_PUSH(j->t->arena, &j->buffers, made[i]);
    if (data) gpu->calls->write(gpu, made[i], 0, (td_bytes){data[i], bytes});
  }
  return made;
}

static void **new_arrays(job *j, const td_shape *const *leaves, size_t count) {
  void **data = TD_NEW(j->t->arena, void *, count);
  for (size_t i = 0; i < count; i++) data[i] = blank_datum(j->t->arena, leaves[i])->data;
  return data;
}

static void **download(job *j, const td_shape *const *leaves, size_t count, td_buffer *const *buffers) {
  void **data = new_arrays(j, leaves, count);
  for (size_t i = 0; i < count; i++) {
    if (!buffers[i]) continue;
    td_read read = {{mark_done}, 1, &(td_buffer_range){buffers[i], 0, td_shape_device_bytes(leaves[i])}, data[i]};
    gpu->calls->read(gpu, &read);
    succeeds(j, await(&read.command));
  }
  return data;
}

static void resume(job *j, td_stream *stream, td_run *run) {
  const td_feed *feed = run->feed;
  size_t count = td_shape_leaf_count(feed->shape);
  const td_shape **leaves = TD_NEW(j->t->arena, const td_shape *, count);
  td_shape_leaves(feed->shape, leaves);
  void **data = feed->to_device ? new_arrays(j, leaves, count) : NULL;
  if (data && !j->fault) j->fault = serve_feed(j->t, feed->shape, true, data);
  td_feed_transfer transfer = {{mark_done}, new_buffers(j, leaves, count, data)};
  run->command = (td_command){mark_done};
  gpu->calls->resume(stream, j->fault ? NULL : &transfer);
  if (j->fault || !succeeds(j, await(&transfer.command)) || feed->to_device) return;
  data = download(j, leaves, count, transfer.leaves);
  if (!j->fault) j->fault = serve_feed(j->t, feed->shape, false, data);
}

static void run_program(job *j, td_stream *stream) {
  const td_program *loaded = j->loaded;
  size_t count = loaded->result_leaf_count;
  void **inputs = new_arrays(j, loaded->parameter_leaves, loaded->parameter_leaf_count);
  for (size_t i = 0; i < loaded->parameter_leaf_count; i++) put_array(j->t, j->t->arguments.items[i], inputs[i]);
  td_buffer **arguments = new_buffers(j, loaded->parameter_leaves, loaded->parameter_leaf_count, inputs);
  td_buffer **results = new_buffers(j, loaded->result_leaves, count, NULL);
  for (size_t i = 0; i < count; i++) {
    if (loaded->reusable[i] >= 0 && chance(&j->t->choices, 80)) results[i] = arguments[loaded->reusable[i]];
  }
  if (j->fault) return;
  td_run run = {{mark_done}, loaded, arguments, results};
  gpu->calls->run(stream, &run);
  for (succeeds(j, await(&run.command)); run.feed; succeeds(j, await(&run.command))) resume(j, stream, &run);
  void **data = download(j, loaded->result_leaves, count, results);
  if (!j->fault) j->fault = check_results(j->t, data);
}

const char *run_on_gpu(trial *t, const Td__Executable *executable) {
  job j = {t};
  if (!succeeds(&j, open_gpu(&(td_target){0}))) return j.fault;
  td_load load = {{mark_done}, td_message_pack(t->arena, &executable->base)};
  gpu->calls->load(gpu, &load);
  if (!succeeds(&j, await(&load.command))) return j.fault;
  j.loaded = load.program;
  td_stream *stream = NULL;
  if (succeeds(&j, gpu->calls->open_stream(gpu, &stream))) {
    run_program(&j, stream);
    gpu->calls->close_stream(stream);
  }
  for (size_t i = 0; i < j.buffers.count; i++) gpu->calls->release(gpu, j.buffers.items[i]);
  load.program->unload(load.program);
  return j.fault;
}
