// Programs, which outlast an executor and even its device: the next one is sent them again.
#pragma once

#include "devices/remote/proxy.h"

// The device's call.
void remote_load(td_device *device, td_load *command);

// Sends the program, unless the present executor has it. Returns its name.
uint64_t remote_supply_program(remote_device *self, const td_program *program);
TD_MUST_USE td_status remote_on_loaded(remote_device *self, td_link_message message, const char *body);
// The executor is gone. If `may_retry`, a load gets one more try with the next.
void remote_interrupt_loads(remote_device *self, td_status cause, bool may_retry);
void remote_retry_loads(remote_device *self);
