// Keeps the members of one process, and so of one user, within that user's share: no more of them work on exchanges at
// a time than it is allotted threads.
#pragma once

#include <stdbool.h>

#include "devices/fair/allotment.h"

// Members go in the order of their calls. It gives up soon, since a member must keep its pulse.
bool td_members_take_turn(td_allotment *allotment);
// After that has returned true.
void td_members_end_turn(void);
