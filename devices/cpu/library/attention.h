// Forward attention as a routine.
#pragma once

#include "devices/cpu/library/routine.h"

extern const td_cpu_routine td_attention_routine;
