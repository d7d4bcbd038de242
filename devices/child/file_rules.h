// The files that a guest's executor on a GPU can open. NVIDIA's driver and libraries open some at any time.
#pragma once

#include "core/base/status.h"

// By Landlock, which also keeps the process from looking into any other. It binds this thread and those that it starts.
// With `has_peers` it may make files in /dev/shm, but not list them, and use only the TCP ports that the system hands
// out.
TD_MUST_USE td_status td_restrict_files(const char *runtime_folder, bool has_peers);
// Whether this system allows `has_peers`.
bool td_can_restrict_ports(void);
