// What cuSOLVER's stand-in computes, with LAPACK's conventions. The arrays of a job are its matrix and its `info`, and
// then its list, if it has one. That of sim_multiply_reflectors comes first instead, as it is only read.
#pragma once

#include "tests/simulator/libraries/routine.h"

// Of the lower triangle.
sim_method sim_cholesky, sim_eigh;
sim_method sim_lu, sim_qr, sim_multiply_reflectors;
