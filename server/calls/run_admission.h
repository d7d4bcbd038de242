// A run's way to its devices: which arguments lend their memory, and the wait for the rest.
//
// A gang goes to all its devices in one step. If they have several memories, it takes its part of each in the order of
// their numbers and holds it, so no two gangs wait for each other.
#pragma once

#include "server/state/run.h"

// Each part is the next in its lane, and has inputs that are ready and fit the program. Unless they go to their
// devices, one of them is woken when it is worth asking again.
TD_MUST_USE td_status td_admit_run(td_parts parts);
