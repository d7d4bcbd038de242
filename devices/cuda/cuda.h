// The GPUs of this machine. Each user's work on one is done by an executor, tensord-cuda, and only that links CUDA.
#pragma once

#include "core/base/limits.h"
#include "devices/cuda/card.h"
#include "devices/remote/options.h"

typedef struct td_cuda_gpu {
  td_device *device;  // The server's own. NULL if it cannot be used, and then `refusal` is for the caller to free.
  td_status refusal;
  td_cuda_card card;                // As the first executor found it.
  td_remote_options guest_options;  // Without an owner.

  char name[16], ordinal[16], skipped_probes[16];
  char *arguments[2][TD_CUDA_ARGUMENT_COUNT + 1];
  td_gpu_counts counts;
  uint32_t seen_gpus, probing;
  bool is_known;
} td_cuda_gpu;

// Starts the server's own executors and waits for them. Returns how many entries were filled, which are in CUDA's
// order. If no GPU can be seen, that is one, which says why. `path` is tensord-cuda. It and `gpus` must outlive the
// devices.
size_t td_cuda_devices_create(const td_device_options *options, const char *path, td_cuda_gpu gpus[TD_MAX_GPUS]);
