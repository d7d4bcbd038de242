// The parts of a run on several devices. Each is a request in its own lane, and they finish together.
#pragma once

#include "server/state/run.h"

// Makes the request the first part, and adds the others. They are yet to be bound.
TD_MUST_USE td_status td_gang_create(td_execution *first, const Td__Execute *call);
// Once the parts have their devices: checks those, and writes what the devices are told of the gang.
TD_MUST_USE td_status td_gang_describe(td_gang_run *gang, const Td__Execute *call);
// One part has just failed, and the log has been told.
void td_gang_fail(td_gang_run *gang, td_status cause);
// For a part that is destroyed.
void td_gang_leave(td_execution *part);

// Says which part has failed, if it is one. Accepts NULL for `status`, and takes it.
TD_MUST_USE td_status td_gang_blame(const td_execution *part, td_status status);
