// A guest's executor can make no socket that reaches anything. So this program defines `socket` and `getifaddrs`, and
// NCCL's calls of them get a socket that the server has tied to one interface, and a list from before the sandbox.
#pragma once

#include "devices/cuda/worker/process.h"

// Before the sandbox is entered. From then on, the interface seems to have no other IPv4 address.
void td_gpu_sockets_prepare(const char *interface, const char *address);
// Between these two calls, sockets come from the server.
void td_gpu_sockets_start(void);
void td_gpu_sockets_stop(void);

void td_gpu_take_socket(const td_link_message *message, void *body);
