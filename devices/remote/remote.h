// A device whose work is done by an executor: a child process, which may fail or lie at any time.
#pragma once

#include "devices/remote/options.h"

// No process starts yet.
TD_MUST_USE td_status td_remote_create(const td_remote_options *options, td_device **device);
// For the server's own, while the server starts. The second blocks until the executor is ready, or has failed for good.
void td_remote_start(td_device *device);
TD_MUST_USE td_status td_remote_await(td_device *device);
// For one whose executor cannot make them.
void td_remote_forgo_images(td_device *device);

// Whether it has a process or is about to have one. A guest's device is destroyed only when it has none.
bool td_remote_is_in_use(const td_device *device);

// What another host of the launch has given to td_device_options.broadcast.
void td_remote_hear_hosts(uint64_t launch, td_bytes bytes);

typedef struct td_remote_memory {
  uint64_t small_bytes;     // Of its arrays that are no pieces.
  uint64_t stranded_bytes;  // By its own word.
  bool keeps_spares;        // It has worked in the last few seconds.
} td_remote_memory;
// For one that computes in the host's memory.
td_remote_memory td_remote_measure(const td_device *device);
void td_remote_limit_spares(td_device *device, uint64_t bytes);
