#include "devices/cuda/cuda.h"

#include <stdlib.h>
#include <string.h>

#include "devices/cuda/buffers.h"
#include "devices/cuda/pinned.h"
#include "devices/cuda/programs.h"
#include "devices/cuda/streams.h"
#include "devices/cuda/transfers.h"

// ---- Hearing from the worker ----

typedef struct notice {
  td_command command;
  cuda_device *device;
  char words[TD_CUDA_MOST_REPLY_BYTES + 1];
} notice;

static void give_notice(td_command *command) {
  notice *given = (notice *)command;
  const td_device_options *options = &given->device->options;
  options->on_notice(options->context, &given->device->base, given->words);
  free(given);
}

static void post_notice(cuda_device *self, const td_cuda_message *message, const char *body) {
  notice *added = self->options.on_notice ? malloc(sizeof *added) : NULL;
  if (!added) return;
  *added = (notice){{give_notice}, self};
  memcpy(added->words, body, message->bytes);
  cuda_post(self, &added->command, NULL);
}

static void on_reply(td_cuda_link *link, const td_cuda_message *message, const char *body) {
  cuda_device *self = TD_CONTAINER(link, cuda_device, link);
  switch (message->kind) {
  case TD_CUDA_NOTICE: post_notice(self, message, body); break;
  case TD_CUDA_PINNED: cuda_on_pinned(self, message->subject); break;
  case TD_CUDA_WRITTEN: cuda_finish_writes(self, message->detail); break;
  case TD_CUDA_READ_DONE: cuda_finish_reads(self, message->detail); break;
  case TD_CUDA_READ_FAILED: cuda_fail_read(self, message->detail, cuda_outcome_of(message, body)); break;
  case TD_CUDA_LOADED: cuda_on_loaded(self, message, body); break;
  default: cuda_on_stream_reply(self, message, body);
  }
}

static void on_progress(td_cuda_link *link) {
  cuda_device *self = TD_CONTAINER(link, cuda_device, link);
  cuda_grant_room(self);
  cuda_retry_loads(self);
}

static void announce_loss(td_command *command) {
  td_cuda_life *life = TD_CONTAINER(command, td_cuda_life, obituary);
  cuda_device *self = TD_CONTAINER(life->link, cuda_device, link);
  if (self->options.on_fault) self->options.on_fault(self->options.context, &self->base, life->cause);
  cuda_lock(&self->base);
  td_cuda_life_release(life);
  cuda_unlock(self);
}

static void on_loss(td_cuda_link *link) {
  cuda_device *self = TD_CONTAINER(link, cuda_device, link);
  td_cuda_life *life = td_cuda_life_retain(link->life);
  // First, so that it cannot strike what a client begins after hearing of a failure.
  life->obituary.done = announce_loss;
  cuda_post(self, &life->obituary, NULL);

  cuda_drop_transfers(self, life->cause);
  cuda_drop_pinned(self);
  cuda_interrupt_loads(self, life->cause);
  cuda_fail_streams(self);
  cuda_grant_room(self);
}

// ---- The device ----

static td_status check_health(td_device *device) {
  cuda_device *self = cuda_lock(device);
  td_status trouble = td_status_clone(self->link.trouble);
  cuda_unlock(self);
  return trouble;
}

static void trim(td_device *device) {
  cuda_device *self = cuda_lock(device);
  cuda_tell(self, TD_CUDA_TRIM, NULL, NULL);
  cuda_unlock(self);
}

static void destroy(td_device *device) {
  td_cuda_link_stop(&((cuda_device *)device)->link);
  free(device);
}

static td_cuda_gpu start_gpu(const td_device_options *options, const char *worker_path, uint32_t ordinal) {
  static const td_device_calls calls = {
      .allocate = cuda_allocate,
      .release = cuda_release,
      .write = cuda_write,
      .await_room = cuda_await_room,
      .read = cuda_read_buffers,
      .pin = cuda_pin,
      .unpin = cuda_unpin,
      .write_pinned = cuda_write_pinned,
      .load = cuda_load,
      .unload = cuda_unload,
      .open_stream = cuda_open_stream,
      .close_stream = cuda_close_stream,
      .run = cuda_run,
      .cancel = cuda_cancel,
      .resume = cuda_resume,
      .check_health = check_health,
      .trim = trim,
      .destroy = destroy,
  };
  cuda_device *self = malloc(sizeof *self);
  if (!self) return (td_cuda_gpu){.refusal = td_out_of_memory()};
  *self = (cuda_device){{&calls, "cuda"}, {worker_path, ordinal, on_reply, on_progress, on_loss}, *options};
  td_status refusal = td_cuda_link_start(&self->link);
  if (refusal) {
    destroy(&self->base);
    return (td_cuda_gpu){.refusal = refusal};
  }
  self->base.gpu_counts = (const td_gpu_counts *)(self->link.staging + TD_CUDA_STAGING_BYTES);
  return (td_cuda_gpu){&self->base};
}

// Returns how many GPUs its worker has seen.
static size_t await_gpu(td_cuda_gpu *gpu) {
  if (!gpu->device) return 0;
  td_cuda_link *link = &((cuda_device *)gpu->device)->link;
  td_status refusal = td_cuda_link_await(link);
  size_t count = link->gpu_count;
  const td_cuda_card *card = &link->card;
  if (refusal) destroy(gpu->device);
  *gpu = refusal ? (td_cuda_gpu){.refusal = refusal} : (td_cuda_gpu){gpu->device, NULL, card};
  return count;
}

size_t td_cuda_devices_create(const td_device_options *options, const char *worker_path,
                              td_cuda_gpu gpus[TD_MAX_GPUS]) {
  gpus[0] = start_gpu(options, worker_path, 0);
  size_t seen = await_gpu(&gpus[0]), count = TD_MIN(TD_MAX(seen, 1), TD_MAX_GPUS);
  for (uint32_t i = 1; i < count; i++) gpus[i] = start_gpu(options, worker_path, i);
  for (uint32_t i = 1; i < count; i++) await_gpu(&gpus[i]);
  return count;
}
