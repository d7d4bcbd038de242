#pragma once

#include "compiler/llvm/builder.h"

// Of one f64.
ll_value gpu_digamma(ll_function *f, ll_value x);
