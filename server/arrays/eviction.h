// Makes room in a memory. What was used longest ago is dropped if it has another copy, and otherwise parked.
#pragma once

#include "server/arrays/arrays.h"

// Serves as the `evict` of a td_arrays.
void td_evict(td_evictor *evictor, const td_memory *part, td_shortage shortage, bool spares_recent);
