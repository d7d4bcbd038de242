// Finding devices by name. The session gets as many CPU devices as that takes.
#pragma once

#include "core/base/arena.h"

// `names` is KIND, KIND:ORDINAL, or a list such as cpu:0-3,6. Gives at least one.
TD_MUST_USE td_status ctl_find_devices(td_arena *arena, td_session *session, const char *names, td_ints *devices);
// The device `first`, and the next ones of its kind.
TD_MUST_USE td_status ctl_find_series(td_arena *arena, td_session *session, uint32_t first, size_t count,
                                      td_ints *devices);
