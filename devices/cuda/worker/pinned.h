// Clients' rings, mapped and pinned. Their bytes are only ever copied by the card, and never looked at.
#pragma once

#include "devices/cuda/worker/process.h"

// These are for the thread that reads the socket. The first takes `file`, which is -1 if it did not arrive.
void td_gpu_pin(const td_link_message *message, int file);
void td_gpu_unpin(const td_link_message *message, void *body);
// Of one that the server has heard to be pinned.
char *td_gpu_pinned_start(uint64_t name);
