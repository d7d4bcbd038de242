// The members of jobs that live beside a host device.
#pragma once

#include "devices/device.h"

// Where their messages go.
typedef struct td_host_members {
  td_device *device;
  td_completions *completions;
  td_status (*on_member)(void *context, td_device *device, td_link_message message, const char *body);
  void *context;
  td_allotment *allotment;
} td_host_members;

// As td_device_calls.tell_member.
void td_host_members_tell(td_host_members *members, td_link_message message, const void *body, int file);
