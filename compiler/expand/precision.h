// What the default precision stands for.
#pragma once

#include "core/hlo/graph.h"

// Gives the precision `high` to each f32 product of which no operand asks for `highest`. It comes before all passes, so
// the products that expansions make stay exact.
void td_default_to_tf32(td_module *module);
