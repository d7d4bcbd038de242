// The structure of a kernel as bytes. Two kernels have equal keys only if they differ in nothing but their buffers.
#pragma once

#include "compiler/kernel/loop_nest.h"

// These append to `key`. A kernel's buffers must have been listed.
void kir_add_kernel_key(td_arena *arena, td_text *key, const kir_kernel *kernel);
void kir_add_loop_nest_key(td_arena *arena, td_text *key, const kir_loop_nest *nest);
