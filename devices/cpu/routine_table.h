// The routines that the CPU has.
#pragma once

#include "devices/cpu/library/routine.h"

// NULL if there is none of this kind.
const td_cpu_routine *td_find_cpu_routine(Td__LibraryRoutine__Kind kind);
