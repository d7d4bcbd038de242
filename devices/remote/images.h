// Images that an executor makes, and those that it has mapped.
#pragma once

#include "devices/remote/proxy.h"

// The device's calls.
td_status remote_allocate_image(td_device *device, size_t bytes, td_buffer **draft);
void remote_seal(td_device *device, td_seal *seal);
td_status remote_borrow(td_device *device, td_image *image, size_t offset, size_t bytes, td_buffer **buffer);
void remote_give_back(td_device *device, td_image *image, td_buffer *buffer);

TD_MUST_USE td_status remote_on_sealed(remote_device *self, td_link_message message, const char *body);
// The executor is gone.
void remote_fail_seals(remote_device *self, td_status cause);
