// A call on a stack of its own, which can pause and go on later on any thread.
#pragma once

#include "core/base/status.h"

typedef struct td_fiber td_fiber;

// The call begins at the first td_fiber_resume.
TD_MUST_USE td_status td_fiber_create(void (*function)(void *context), void *context, td_fiber **fiber);
// A call that has not returned is dropped where it stands, so it must own nothing while it pauses.
void td_fiber_destroy(td_fiber *fiber);

// Runs the call until it pauses or returns. True once it has returned.
bool td_fiber_resume(td_fiber *fiber);
// From within the call.
void td_fiber_pause(td_fiber *fiber);
