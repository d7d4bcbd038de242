// Finding the devices, and what a fault in one means for clients.
#pragma once

#include "server/state/service.h"

// The fastest first. The arena must be under a guard, and outlive the devices. Those that have been counted must be
// destroyed even after a failure.
TD_MUST_USE td_status td_places_open(td_service *service, td_arena *arena, td_completions *completions,
                                     const td_options *options, const td_target *cpu);
