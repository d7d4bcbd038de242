// What a device's fault, or the death of an executor, costs.
#pragma once

#include "server/state/service.h"

// The td_device has lost its buffers. The requests that work through it fail, and so do the handles and names of
// arrays that have no other copy.
void td_service_lose_buffers(td_service *service, const td_device *device, td_status cause);
