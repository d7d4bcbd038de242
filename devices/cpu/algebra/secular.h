// The secular equation, whose roots are the eigenvalues of a diagonal matrix plus rho z z^T. Divide and conquer spends
// much of its time there. This is for f32: in 64 bits it needs none of LAPACK's care, and its sums are vectorized.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "devices/cpu/simd/levels.h"

// The poles are `d`, or its squares if `sums` is not NULL. They ascend strictly, no entry of z is 0, and rho is
// positive. Gives the root after pole `number`, or its square root. As LAPACK's laed4 and lasd4, it also gives each
// entry of d minus that result, and plus it. False if there are too few poles for a vector, or the iteration has
// failed.
typedef bool td_secular_solver(int64_t count, int64_t number, const float *d, const float *z, double rho, float *root,
                               float *differences, float *sums);
td_secular_solver TD_OF_ALL_LEVELS(td_solve_secular);
