#include "devices/cuda/cuda.h"

#include <stdio.h>
#include <string.h>

#include "devices/remote/protocol.h"
#include "devices/remote/remote.h"

static void skip_failed_probes(td_cuda_gpu *gpu) {
  snprintf(gpu->skipped_probes, sizeof gpu->skipped_probes, "%u", td_cuda_failed_probes(&gpu->card));
}

// Programs have been compiled for the card as the first executor found it, so no other probe may fail later.
static td_status learn_card(td_cuda_gpu *gpu, const char *body) {
  td_cuda_card card;
  memcpy(&card, body, sizeof card);
  for (td_cuda_probe probe = 0; probe < TD_PROBE_COUNT; probe++) {
    char *failure = card.probe_failures[probe];
    if (*failure && gpu->is_known)
      return td_error(TD_UNAVAILABLE, "its %s now fail their check: %s", td_cuda_probe_name(probe), failure);
    if (!*failure) memcpy(failure, gpu->card.probe_failures[probe], TD_PROBE_FAILURE_BYTES);
  }
  if (!gpu->is_known) gpu->card = card;
  if (*card.sharing_failure) td_remote_forgo_images(gpu->device);
  gpu->is_known = true;
  skip_failed_probes(gpu);
  return NULL;
}

static td_status on_greeting(void *owner, td_link_message message, const char *body) {
  td_cuda_gpu *gpu = owner;
  if (message.kind == TD_REMOTE_COUNTED) gpu->seen_gpus = message.number;
  if (message.kind == TD_REMOTE_PROBING) gpu->probing = message.number;
  return message.kind == TD_REMOTE_READY ? learn_card(gpu, body) : NULL;
}

static void start_gpu(td_cuda_gpu *gpu, const td_device_options *options, const char *path, uint32_t ordinal) {
  char *network = (char *)(options->network ? options->network : TD_CUDA_LOOPBACK);
  char *address = (char *)(options->address ? options->address : TD_CUDA_LOOPBACK_ADDRESS);
  *gpu = (td_cuda_gpu){.skipped_probes = "0",
                       .arguments = {{(char *)path, TD_VERSION, gpu->ordinal, gpu->skipped_probes, address, network},
                                     {(char *)path, TD_VERSION, gpu->ordinal, TD_CUDA_FOR_GUEST, address, network}}};
  snprintf(gpu->name, sizeof gpu->name, "cuda:%u", ordinal);
  snprintf(gpu->ordinal, sizeof gpu->ordinal, "%u", ordinal);
  gpu->guest_options = (td_remote_options){*options, "cuda", gpu->name, path, gpu->arguments[1], ordinal, &gpu->counts};
  gpu->guest_options.device.network = network;
  td_remote_options own = gpu->guest_options;
  own.arguments = gpu->arguments[0];
  own.is_servers = true;
  own.owner = gpu;
  own.on_greeting = on_greeting;
  gpu->refusal = td_remote_create(&own, &gpu->device);
  if (gpu->device) td_remote_start(gpu->device);
}

// If a probe ends the executor, the next one leaves that probe out.
static void await_gpu(td_cuda_gpu *gpu) {
  while (gpu->device && (gpu->refusal = td_remote_await(gpu->device))) {
    if (!gpu->probing) {
      gpu->device->calls->destroy(gpu->device);
      gpu->device = NULL;
      return;
    }
    snprintf(gpu->card.probe_failures[__builtin_ctz(gpu->probing)], TD_PROBE_FAILURE_BYTES, "%s",
             td_status_message(gpu->refusal));
    td_status_free(gpu->refusal);
    gpu->probing = 0;
    skip_failed_probes(gpu);
    td_remote_start(gpu->device);
  }
}

size_t td_cuda_devices_create(const td_device_options *options, const char *path, td_cuda_gpu gpus[TD_MAX_GPUS]) {
  start_gpu(&gpus[0], options, path, 0);
  await_gpu(&gpus[0]);
  size_t count = TD_MIN(TD_MAX(gpus[0].seen_gpus, 1), TD_MAX_GPUS);
  for (uint32_t i = 1; i < count; i++) start_gpu(&gpus[i], options, path, i);
  for (uint32_t i = 1; i < count; i++) await_gpu(&gpus[i]);
  if (count == 1 && !options->network) gpus[0].arguments[1][TD_CUDA_ARGUMENT_COUNT - 1] = "";
  return count;
}
