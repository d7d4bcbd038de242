// The GPUs of this machine. Each is driven by a worker process, and only that links CUDA.
#pragma once

#include "core/base/limits.h"
#include "devices/cuda/card.h"
#include "devices/device.h"

typedef struct td_cuda_gpu {
  td_device *device;  // NULL if it cannot be used, and then `refusal` is for the caller to free.
  td_status refusal;
  const td_cuda_card *card;  // The device's.
} td_cuda_gpu;

// Starts the workers and waits for them. Returns how many entries were filled, which are in CUDA's order. If no GPU
// can be seen, that is one, which says why. `worker_path` is tensord-cuda, and must outlive the devices.
size_t td_cuda_devices_create(const td_device_options *options, const char *worker_path, td_cuda_gpu gpus[TD_MAX_GPUS]);
