// Noticing Ctrl-C, for which Python's handler only sets a flag.
#pragma once

#include "tensord.h"

// How often a wait looks for it.
#define PJRT_INTERRUPT_SECONDS 0.1

// Whether Python has a Ctrl-C to handle on this thread. It stays pending. Takes Python's lock.
bool pjrt_is_interrupted(void);
// Waits for the request, which Ctrl-C cancels. Frees the future.
TD_MUST_USE td_status pjrt_await_interruptibly(td_future *future);
