// Counts what each user uses, until the ledger takes the figures.
#pragma once

#include "server/state/client.h"

// For a run that has ended, and still holds its memory.
void td_meter_run(td_client *client, uint32_t device);
void td_meter_compile(td_user *user, uint64_t nanoseconds);

// Brings the runs' time up to now, and counts the memory that was held for the `seconds` since the last reading.
// Returns whether any run is going on.
bool td_meters_read(td_service *service, double seconds);
