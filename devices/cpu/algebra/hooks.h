#pragma once

#include "core/base/status.h"

// Loads OpenBLAS and connects the hooks, once. A process that enters a sandbox must call this before.
TD_MUST_USE td_status td_load_lapack(void);
