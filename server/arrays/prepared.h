// Prepared weights: the packed and folded forms that runs make of their weights, kept for the same user's later runs.
#pragma once

#include "server/arrays/fetch.h"

// `pins` has the run's arguments first, and ends with two empty places for each of the program's preparations. This
// fills those as td_run.prepared says, as far as that leaves `spared_bytes` of room. A run needs none of them.
void td_prepared_pin(td_pins *pins, const td_place *place, const td_program *program, uint64_t spared_bytes);
// Once the run has ended, and before its pins are released.
void td_prepared_settle(const td_pins *pins, const td_program *program, bool has_succeeded);
