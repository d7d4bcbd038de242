// Between PJRT's errors and ours.
#pragma once

#include "client/pjrt/abi.h"
#include "core/base/status.h"

// Each takes what it is given. Success is NULL on both sides.
pjrt_error *pjrt_error_from(td_status status);
TD_MUST_USE td_status pjrt_status_from(pjrt_error *error);
// The pjrt_error_maker that the caller's own functions are given.
pjrt_error *pjrt_make_error(int code, const char *message, size_t size);
