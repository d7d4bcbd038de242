// A guest's executor can make no socket that reaches anything. So this program defines `socket` and `getifaddrs`, and
// NCCL's calls of them get a socket that the server has tied to one interface, and a list from before the sandbox.
#pragma once

#include "devices/cuda/worker/process.h"

// Before the sandbox is entered.
void td_gpu_sockets_prepare(void);
// Between these two calls, sockets come from the server.
void td_gpu_sockets_start(void);
void td_gpu_sockets_stop(void);

void td_gpu_take_socket(const td_link_message *message, void *body);
