// Images in the host's memory: memory files, which are sealed against writing once they are filled.
#pragma once

#include "devices/device.h"
#include "devices/host/threads.h"

// The calls of td_device_calls, for the host's devices.
TD_MUST_USE td_status td_host_allocate_image(td_device *device, size_t bytes, td_buffer **draft);
void td_host_populate(td_threads *threads, td_completions *completions, td_populate *populate);
void td_host_seal(td_threads *threads, td_completions *completions, td_seal *seal);
TD_MUST_USE td_status td_host_borrow(td_device *device, td_image *image, size_t offset, size_t bytes,
                                     td_buffer **buffer);
void td_host_give_back(td_device *device, td_image *image, td_buffer *buffer);
