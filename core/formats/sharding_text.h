// Shardings in HLO text.
#pragma once

#include "core/formats/scanner.h"
#include "core/hlo/sharding.h"

// Checks only the syntax. The rest is left to the reader of the message.
Td__OpSharding *td_scan_sharding(td_scanner *s);
void td_print_shardings(td_arena *arena, td_text *text, const td_sharding *shardings, const td_shape *shape);
