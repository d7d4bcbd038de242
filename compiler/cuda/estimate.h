// How long a kernel will take on the card.
#pragma once

#include "compiler/kernel/ir.h"
#include "compiler/target/target.h"
#include "proto/executable.pb-c.h"

// `description` has its grid and passes already.
void gpu_estimate_time(const td_target *target, const kir_kernel *kernel, Td__Kernel *description);
