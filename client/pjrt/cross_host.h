// Copying arrays to the devices of other processes, as jax.device_put does.
#pragma once

#include "client/pjrt/abi.h"

pjrt_function pjrt_send_buffers, pjrt_receive_buffers;
