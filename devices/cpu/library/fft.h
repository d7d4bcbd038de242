#pragma once

#include "devices/cpu/library/routine.h"

// For both directions.
extern const td_cpu_routine td_fft_routine;
