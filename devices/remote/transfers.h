// Writing and reading an executor's buffers, through two rings of memory that it shares.
#pragma once

#include "devices/remote/proxy.h"

// The device's calls.
bool remote_write(td_device *device, td_buffer *buffer, size_t offset, td_bytes bytes);
void remote_write_pinned(td_device *device, td_write *write);
void remote_await_room(td_device *device, td_command *command);
void remote_read_buffers(td_device *device, td_read *read);

// Ends the waits for room, if there is some.
void remote_grant_room(remote_device *self);
// WRITTEN, READ_FAILED and READ_DONE.
TD_MUST_USE td_status remote_on_transfer_reply(remote_device *self, td_link_message message, const char *body);
bool remote_has_transfers(const remote_device *self);
// The executor is gone.
void remote_drop_transfers(remote_device *self, td_status cause);
