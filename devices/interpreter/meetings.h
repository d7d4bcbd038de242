// The evaluator does a collective's work itself, so each is an exchange that only gathers the operands.
#pragma once

#include "core/base/map.h"
#include "core/hlo/graph.h"
#include "devices/exchange.h"

// Enters each collective's td_exchange under the instruction's address, in the module's arena.
TD_MUST_USE td_status td_plan_meetings(const td_module *module, td_map *exchanges);
