#pragma once

#include "devices/cpu/library/routine.h"

// The routine for all kinds of linear algebra. It deals the matrices of a batch out to the threads.
extern const td_cpu_routine td_algebra_routine;
