// Making an Exchange message, for the compiler and for the interpreter.
#pragma once

#include "core/base/shape.h"
#include "proto/executable.pb-c.h"

// It has only its groups.
Td__Exchange *td_exchange_among(td_arena *arena, td_groups groups);
