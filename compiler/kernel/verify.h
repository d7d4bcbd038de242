// The rules of the kernel IR, as a check.
#pragma once

#include "compiler/kernel/ir.h"

// Fails with INTERNAL, and says which rule is broken.
TD_MUST_USE td_status kir_verify(const kir_kernel *kernel);
