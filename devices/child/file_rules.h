// The files that a guest's executor on a GPU can open. NVIDIA's driver and libraries open some at any time.
#pragma once

#include "core/base/status.h"

// By Landlock, which also keeps the process from looking into any other. It binds this thread and those that it starts.
TD_MUST_USE td_status td_restrict_files(const char *runtime_folder);
