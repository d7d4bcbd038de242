// What all parts of an executor share.
#pragma once

#include <pthread.h>

#include "devices/child/parent.h"
#include "devices/remote/protocol.h"

extern td_device *executor_device;
// A command's `done` is called on the thread that ended it, with this mutex held. No call of the device may be made
// with it, except for `cancel`.
extern pthread_mutex_t executor_mutex;
extern td_completions executor_completions;

// Tells the server why, and ends the process.
_Noreturn void executor_die(td_status reason);
// Zeroed. Dies if there is no memory.
__attribute__((returns_nonnull)) void *executor_new(size_t bytes);
