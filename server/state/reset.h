// Taking away what a client has on a device.
#pragma once

#include "server/state/request.h"

// Also stands for what is on no device.
#define TD_EVERY_DEVICE (TD_NO_DEVICE - 1)

// Cancels the client's requests on a device, and frees its values and queues there. `spared` may be NULL.
void td_client_reset_device(td_client *client, uint32_t device, const td_request *spared, td_status reason);
// Only ends the requests.
void td_client_fail_requests(td_client *client, uint32_t device, const td_request *spared, td_status reason);
