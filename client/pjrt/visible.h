// Which of the server's devices JAX sees.
#pragma once

#include "client/pjrt/client.h"
#include "core/base/status.h"

typedef TD_VECTOR(uint32_t) pjrt_device_numbers;

// Gives at least one. Needs the guard of the client's arena.
TD_MUST_USE td_status pjrt_choose_devices(pjrt_client *client, pjrt_device_numbers *chosen);
