// Each client's runs, in a CUDA stream of its own. These are for the thread that reads the socket.
#pragma once

#include "devices/remote/protocol.h"

void td_gpu_run(const td_link_message *message, void *body);
void td_gpu_cancel(const td_link_message *message, void *body);
void td_gpu_resume(const td_link_message *message, void *body);
void td_gpu_close(const td_link_message *message, void *body);
void td_gpu_cancel_all(void);
