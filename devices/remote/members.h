// The members of jobs that live in an executor.
#pragma once

#include "devices/remote/proxy.h"

TD_MUST_USE td_status remote_tell_member(td_device *device, td_link_message message, const void *body, int file);
TD_MUST_USE td_status remote_on_member_message(remote_device *self, td_link_message message, const char *body);
