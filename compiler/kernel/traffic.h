// What a kernel reads and writes of the device's memory.
#pragma once

#include "compiler/kernel/ir.h"

// Each buffer counts once, and for no more than the kernel can touch of it.
double td_kernel_bytes(td_arena *arena, kir_kernel kernel);
