// The rules of td_use_routines. Each gives NULL for what is better left to generated code.
#pragma once

#include "compiler/routines/routine.h"

typedef hlo_value td_routine_rule(td_rewriter *r, td_instruction *instruction, const td_target *target);
td_routine_rule td_route_cholesky, td_route_eigh, td_route_householder_product, td_route_lu, td_route_qr,
    td_route_triangular_solve;
td_routine_rule td_route_cpu_fft, td_route_fft;
// For the CPU. They take any op, and the second only routes those that have no expansion.
td_routine_rule td_route_to_lapack, td_route_unexpandable;
