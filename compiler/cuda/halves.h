// The instructions for f16 and bf16, most of which take two at a time. These are the hooks of an ll_function.
#pragma once

#include "compiler/llvm/builder.h"

ll_value gpu_convert_narrow(ll_function *f, td_type to, td_type from, ll_value value);
ll_value gpu_narrow_arithmetic(ll_function *f, td_opcode opcode, td_type type, ll_value a, ll_value b);
