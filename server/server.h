// Starting, running and stopping the server.
#pragma once

#include "server/base/options.h"

// The client that has started this process as its private server, or 0. Call it before any thread is started.
pid_t td_find_owner(void);

// Serves until SIGTERM or SIGINT, or its owner's word, and then lets the work in hand go on for a while.
TD_MUST_USE td_status td_serve(const td_options *options);
