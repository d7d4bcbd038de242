// The vector functions of ours that compiled kernels call, beside those of libmvec.
#pragma once

#include "devices/cpu/routines.h"

enum { TD_MATH_FUNCTION_COUNT = 6 };

// For each width of vectors in bytes. A name is as td_lgammaf_64.
extern const td_routine td_math_functions_16[TD_MATH_FUNCTION_COUNT], td_math_functions_32[TD_MATH_FUNCTION_COUNT],
    td_math_functions_64[TD_MATH_FUNCTION_COUNT];
